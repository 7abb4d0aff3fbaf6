//! The part of an instance that changes, under one lock.

use std::{collections::HashSet, sync::Arc};

use tokio::time::Instant;

use super::state_loss::Callers;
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
    /// `None` until the server has started or has been asked to.
    pub last_used: Option<Instant>,
    /// It has been used, and not only listed.
    pub has_served: bool,
    pub is_retired: bool,
    /// It was stopped to make room. Its subscriptions wait until it is started again.
    pub is_evicted: bool,
    pub callers: Callers,
    /// Counts the starts, so that a supervisor can tell when it has a successor.
    pub starts: u32,
    pub failures_in_a_row: u32,
    pub restarts: u32,
    pub last_error: Option<Failure>,
    pub last_era: Option<Era>,
    pub listing: Option<(Arc<Listing>, Instant)>,
    pub wants_listing: bool,
    /// A client is waiting for the next listing, so it is not put off.
    pub is_listing_awaited: bool,
    pub announced: Vec<ListKind>,
    pub tools_announced_at: Option<Instant>,
    pub requesters: HashSet<Requester>,
}

impl Status {
    pub fn has_calls(&self) -> bool {
        self.leases > self.subscriptions
    }

    pub fn connection(&self) -> Option<&Arc<Connection>> {
        match &self.run_state {
            RunState::Running(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn failure(&self) -> Failure {
        self.last_error.clone().unwrap_or(Failure::Stopped)
    }
}

/// The state of an instance, as it is reported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerState {
    Stopped,
    Starting,
    Running,
    Failed,
}

impl ServerState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Failed => "failed",
        }
    }
}
