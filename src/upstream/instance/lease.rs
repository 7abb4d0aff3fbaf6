//! Leases, through which callers start and use an instance.

use std::{ops::Deref, sync::Arc, time::Duration};

use axum::http::HeaderMap;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Instance, RunState, supervisor};
use crate::{
    config::Scope,
    identity::Requester,
    quota::Share,
    upstream::{Exchange, Failure, rpc::Connection},
    wire::{Method, Object},
};

/// A caller waits for a backoff of up to this length to end. With a longer one, it fails at once.
const MAX_BACKOFF_WAIT: Duration = Duration::from_millis(500);

/// Keeps an instance running while a call or a subscription uses it.
pub(crate) struct Lease {
    pub connection: Arc<Connection>,
    usage: Usage,
}

/// A guard that marks the instance as in use. It is created before the server starts.
struct Usage {
    instance: Arc<Instance>,
    is_subscription: bool,
}

/// What a caller that wants a lease does next.
enum Step {
    Use(Arc<Connection>),
    Fail(Failure),
    SleepUntil(Instant),
    /// Wait for the status to change. If the server keeps failing, this holds its last failure, and
    /// the wait is limited.
    Wait(Option<Failure>),
}

impl Instance {
    /// Returns a lease, and starts the server if necessary. Concurrent callers share one start.
    pub(crate) async fn lease(self: &Arc<Self>, requester: Requester) -> Result<Lease, Failure> {
        self.add_requester(requester);
        {
            let mut status = self.status.lock();
            status.leases += 1;
            status.hosts.add_session(requester.session);
        }
        let usage = Usage { instance: self.clone(), is_subscription: false };
        let mut has_seen_start = false;
        loop {
            let changed = self.changed.notified();
            match self.step(&mut has_seen_start) {
                Step::Use(connection) => return Ok(Lease { connection, usage }),
                Step::Fail(failure) => return Err(failure),
                Step::SleepUntil(until) => sleep_until(until).await,
                Step::Wait(None) => changed.await,
                Step::Wait(Some(failure)) => {
                    let max_wait = self.pool.config.get().limits.list_wait.0;
                    timeout(max_wait, changed).await.map_err(|_| failure)?;
                }
            }
        }
    }

    fn step(self: &Arc<Self>, has_seen_start: &mut bool) -> Step {
        let mut status = self.status.lock();
        match status.run_state {
            RunState::Running(ref connection) if !connection.is_closed() => {
                let connection = connection.clone();
                status.has_served = true;
                return Step::Use(connection);
            }
            // The link has just closed, and the supervisor is about to update the status.
            RunState::Running(_) => return Step::Wait(None),
            RunState::Starting => {}
            _ if *has_seen_start => return Step::Fail(status.failure()),
            RunState::Down { retry_at } if retry_at > Instant::now() + MAX_BACKOFF_WAIT => {
                return Step::Fail(status.failure());
            }
            RunState::Down { retry_at } if retry_at > Instant::now() => {
                return Step::SleepUntil(retry_at);
            }
            RunState::Down { .. } | RunState::Stopped => supervisor::start(self, &mut status),
        }
        *has_seen_start = true;
        Step::Wait((status.consecutive_failures > 1).then(|| status.failure()))
    }
}

impl Lease {
    pub(crate) fn instance(&self) -> &Arc<Instance> {
        &self.usage.instance
    }

    /// Turns this into a subscription's lease, which prevents an idle stop but allows an eviction.
    pub(super) fn for_subscription(mut self) -> Self {
        self.usage.instance.status.lock().subscriptions += 1;
        self.usage.is_subscription = true;
        self
    }

    /// Relays a client's request. `params` is given a progress token, and must suit the revision.
    pub(crate) fn relay(
        &self,
        method: Method,
        requester: Requester,
        share: &Share,
        headers: HeaderMap,
        params: impl FnOnce(u64) -> Object,
    ) -> Exchange {
        // A shared server's messages may concern any user, so they go to no client.
        let requester = (self.instance().backend.scope != Scope::Shared).then_some(requester);
        Exchange::start(&self.link, method, requester, Some(share), headers, params)
    }

    /// Closes the link, so that the next caller repeats the handshake. This is used when the server
    /// no longer supports the agreed revision.
    pub(crate) fn renegotiate(&self) {
        self.link.close(Failure::SessionLost);
    }

    /// Starts a check of whether the child is hung. This is used after a call has timed out.
    pub(crate) fn check_for_hang(&self) {
        let instance = self.instance();
        if instance.connector.is_child() {
            tokio::spawn(self.connection.clone().close_if_hung(instance.backend.start_timeout));
        }
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        let mut status = self.instance.status.lock();
        status.leases -= 1;
        status.subscriptions -= usize::from(self.is_subscription);
        status.last_used = Some(Instant::now());
        if status.is_retired && status.leases == 0 {
            self.instance.changed.notify_waiters();
        }
    }
}
