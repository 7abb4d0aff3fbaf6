//! Which of the attached hosts an instance serves, so that it stops when they have left.

use std::{collections::HashSet, sync::Arc};

use super::{Instance, RunState, Status};
use crate::{
    config::Scope,
    identity::{Access, SessionId, User, ViewSelector},
    workspace::Workspace,
};

#[derive(Default)]
pub(super) struct Hosts {
    /// The workspaces whose views have the instance. It is empty for a client over HTTP.
    bound: Vec<Arc<Workspace>>,
    /// The sessions that have called the instance or subscribed to it, and are still open.
    sessions: HashSet<SessionId>,
    /// Whether one of those sessions has ended.
    pub has_former_session: bool,
}

impl Hosts {
    pub(super) fn bind(&mut self, workspace: &Arc<Workspace>) {
        self.bound.retain(|it| it != workspace && !it.detached.is_cancelled());
        self.bound.push(workspace.clone());
    }

    pub(super) fn add_session(&mut self, session: Option<SessionId>) {
        if let Some(session) = session.filter(|_| !self.bound.is_empty()) {
            self.sessions.insert(session);
        }
    }

    pub(super) fn remove_session(&mut self, session: SessionId) {
        self.has_former_session |= self.sessions.remove(&session);
    }
}

impl Instance {
    /// Whether every host that has used the instance has left, or every host that could use it.
    pub(crate) fn is_abandoned(&self) -> bool {
        let Hosts { bound, sessions, has_former_session } = &self.status.lock().hosts;
        !bound.is_empty()
            && (*has_former_session && sessions.is_empty()
                || bound.iter().all(|it| it.detached.is_cancelled()))
    }

    /// Makes the server's next start use the variables of this host.
    pub(crate) fn start_for(&self, access: &Access) {
        if *self.context.workspace.load() != access.workspace && access.workspace.is_some() {
            self.context.workspace.store(access.workspace.clone());
        }
    }

    /// The user whose instance this is. A shared instance has none.
    pub(crate) fn user(&self) -> Option<&User> {
        (self.backend.scope != Scope::Shared).then_some(&self.selector.access.user)
    }

    /// Returns a selector, without a session, whose view has this instance or its replacement. There
    /// is none once all of its hosts have left.
    pub(crate) fn current_selector(&self) -> Option<ViewSelector> {
        let mut selector = ViewSelector { session: None, ..self.selector.clone() };
        if let Some(workspace) = &mut selector.access.workspace {
            let Hosts { bound, .. } = &self.status.lock().hosts;
            *workspace = bound.iter().find(|it| !it.detached.is_cancelled())?.clone();
        }
        Some(selector)
    }

    /// How many of the attached hosts have used the instance.
    pub(crate) fn host_count(&self) -> usize {
        self.status.lock().hosts.sessions.len()
    }

    /// Whether the server is being started for a host. The host's departure then decides its end.
    pub(super) fn is_starting_for_host(&self) -> bool {
        let status = self.status.lock();
        matches!(status.run_state, RunState::Starting) && !status.hosts.bound.is_empty()
    }

    /// Waits until the server has started, has failed to, or is not being started.
    pub(crate) async fn wait_until_started(&self) {
        self.wait_until(|status| !matches!(status.run_state, RunState::Starting)).await;
    }

    /// Waits until the server and its descendants have ended.
    pub(crate) async fn wait_until_stopped(&self) {
        self.wait_until(Status::is_stopped).await;
    }
}
