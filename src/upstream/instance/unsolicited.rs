//! Handles unsolicited messages, which a server sends outside any call.

use tokio::time::Instant;
use tracing::Level;

use super::Instance;
use crate::{
    config::Scope,
    identity::{Requester, SessionId},
    upstream::{ServerEvent, rpc::LogKind},
    wire::{Era, ListKind, Method, Notification},
};

impl Instance {
    /// Records a client for which the server's unsolicited messages may be meant.
    pub(crate) fn add_requester(&self, requester: Requester) {
        if self.backend.scope != Scope::Shared {
            self.status.lock().requesters.insert(requester);
        }
    }

    pub(super) fn remove_requester(&self, session: SessionId) {
        let mut status = self.status.lock();
        status.hosts.remove_session(session);
        for era in [Era::Legacy, Era::Modern] {
            status.requesters.remove(&Requester { session: Some(session), era });
        }
    }

    /// The one legacy session that uses this instance, if no other client does.
    pub(crate) fn sole_session(&self) -> Option<SessionId> {
        let status = self.status.lock();
        let requester = status.requesters.iter().next().filter(|_| status.requesters.len() == 1)?;
        requester
            .session
            .filter(|_| requester.era == Era::Legacy && !status.hosts.has_former_session)
    }

    /// Handles list changes and subscription updates. Any other message goes to the sole session if
    /// there is one, and is otherwise logged or dropped.
    pub(super) fn handle_unsolicited(&self, event: ServerEvent) {
        if let ServerEvent::Notification(notification) = &event {
            if let Some(kind) = ListKind::changed_by(&notification.method) {
                let mut status = self.status.lock();
                if !status.announced.contains(&kind) {
                    status.announced.push(kind);
                }
                if kind == ListKind::Tools {
                    status.tools_announced_at = Some(Instant::now());
                }
                status.wants_listing = true;
                return self.changed.notify_waiters();
            }
            if matches!(notification.method, Method::ResourceUpdated | Method::TaskUpdated) {
                return self.subscriptions.publish(notification);
            }
        }
        match (self.sole_session(), self.pool.observer.upgrade(), event) {
            (Some(session), Some(observer), event) => observer.unsolicited(session, event),
            (.., ServerEvent::Notification(Notification { method: Method::Log, params }))
                if tracing::enabled!(Level::INFO) && self.context.log.allows(LogKind::Output) =>
            {
                let log = self.context.secrets.excerpt(params.to_json().as_bytes(), 1000);
                tracing::info!(server = %self.backend.name, "{log}");
            }
            _ => {}
        }
    }
}
