//! The settings and resources that a link gets from its instance.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use bytesize::ByteSize;
use tokio_util::task::TaskTracker;

use super::{LogKind, ServerEvent, ServerLog};
use crate::{
    config::{Backend, Scope},
    credentials::ServerSecrets,
    live_config::LiveConfig,
    quota::Share,
    upstream::Failure,
    wire::Object,
    workspace::Workspace,
};

const STDERR_LINES_IN_FAILURE: usize = 8;

/// Each instance has one context, which is shared by all the links that it opens.
pub(crate) struct LinkContext {
    pub backend: Arc<Backend>,
    pub config: Arc<LiveConfig>,
    pub secrets: Arc<ServerSecrets>,
    pub log: Arc<ServerLog>,
    /// The quota that the server's messages count against, unless they belong to a call.
    pub share: Share,
    /// The answer to `roots/list` that names the host's project, if the server may have one.
    pub project_roots: Option<Object>,
    /// The host that has last needed the server, whose variables a child starts with. Clients over
    /// HTTP have none.
    pub workspace: ArcSwapOption<Workspace>,
    /// The tasks that the gateway waits for when it stops.
    pub tasks: TaskTracker,
    /// Receives the server's messages that belong to no call.
    pub on_unsolicited: Box<dyn Fn(ServerEvent) + Send + Sync>,
}

impl LinkContext {
    /// Whether the server's callers are hosts on this desktop, and not clients over HTTP.
    pub(crate) fn serves_hosts(&self) -> bool {
        self.workspace.load().is_some()
    }

    pub(crate) fn message_limit(&self) -> ByteSize {
        self.config.get().limits.message
    }

    /// Creates a server failure that includes the last lines of `stderr`.
    pub(crate) fn failure(&self, mut reason: String, stderr: &[String]) -> Failure {
        let last = stderr[stderr.len().saturating_sub(STDERR_LINES_IN_FAILURE)..].join("\n  ");
        let mut stderr = String::new();
        if !last.is_empty() && self.backend.scope != Scope::Shared {
            stderr = format!(". The end of its stderr:\n  {last}");
        } else if !last.is_empty() {
            // Every user sees a shared server's failure, and its stderr may be about any of them.
            reason += ". Its stderr is in the gateway's log";
            if self.log.allows(LogKind::Failures) {
                let server = &self.backend.name;
                tracing::warn!("the end of the stderr of server `{server}`:\n  {last}");
            }
        }
        Failure::Server { reason, stderr }
    }
}
