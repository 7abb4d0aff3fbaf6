//! The mutable state of an instance, which is kept under one lock.

use std::{collections::HashSet, sync::Arc};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    hosts::Hosts,
    state_loss::{StateLoss, UsersWithState},
};
use crate::{
    identity::Requester,
    upstream::{Failure, Listing, rpc::Connection},
    wire::{Era, ListKind},
};

#[derive(Default)]
pub(super) enum RunState {
    #[default]
    Stopped,
    Starting,
    Running(Arc<Connection>),
    /// The server has failed. A caller may start it again from `retry_at` on.
    Down {
        retry_at: Instant,
    },
}

#[derive(Default)]
pub(super) struct Status {
    pub run_state: RunState,
    pub leases: usize,
    /// How many of the leases are for subscriptions, and not for calls.
    pub subscriptions: usize,
    /// When the server last finished starting, or a lease last ended.
    pub last_used: Option<Instant>,
    /// Whether this run has had a lease, as opposed to only being listed.
    pub has_served: bool,
    /// Whether this run was started to check the cached listing.
    pub is_check: bool,
    pub is_retired: bool,
    /// Whether the child was stopped to make room. Its subscriptions wait until it is started
    /// again.
    pub is_evicted: bool,
    pub users: UsersWithState,
    /// The number of starts. A supervisor uses it to detect that a newer one has started.
    pub starts: u32,
    pub consecutive_failures: u32,
    pub restarts: u32,
    pub last_error: Option<Failure>,
    pub last_era: Option<Era>,
    /// The latest listing, and when it was requested.
    pub listing: Option<(Arc<Listing>, Instant)>,
    pub wants_listing: bool,
    /// Whether a client is waiting for the next listing, which must then not be delayed.
    pub is_listing_awaited: bool,
    /// The lists whose change the server has announced since the last listing began.
    pub announced: Vec<ListKind>,
    pub tools_announced_at: Option<Instant>,
    /// The clients that use the instance. Unsolicited messages may be meant for any of them.
    pub requesters: HashSet<Requester>,
    pub hosts: Hosts,
}

impl Status {
    pub(crate) fn has_calls(&self) -> bool {
        self.leases > self.subscriptions
    }

    pub(crate) fn connection(&self) -> Option<&Arc<Connection>> {
        match &self.run_state {
            RunState::Running(connection) => Some(connection),
            _ => None,
        }
    }

    pub(crate) fn failure(&self) -> Failure {
        self.last_error.clone().unwrap_or(Failure::Stopped)
    }

    /// Whether stopping the child would lose a user's state or interrupt a subscription.
    pub(crate) fn has_state(&self) -> bool {
        !self.users.served.is_empty() || self.subscriptions > 0
    }

    /// Stops the server. This runs under the status lock, so no caller can get a connection that is
    /// about to close.
    pub(crate) fn stop(&mut self, cause: StateLoss) {
        if let Some(connection) = self.connection() {
            connection.link.close(Failure::Stopped);
        }
        self.is_evicted = matches!(cause, StateLoss::Evicted(_));
        self.users.unrecorded = self.has_state().then_some(cause);
        self.users.lose_state(cause);
    }
}

/// The state of an instance, as it is reported.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ServerState {
    Stopped,
    Starting,
    Running,
    Failed,
}

impl ServerState {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Failed => "failed",
        }
    }
}
