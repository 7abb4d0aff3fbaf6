//! Getting hold of a running instance.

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

/// A caller sits out a backoff this short, rather than fail.
const BRIEF: Duration = Duration::from_millis(500);

/// Keeps an instance running while a call or a subscription uses it.
pub struct Lease {
    pub connection: Arc<Connection>,
    usage: Usage,
}

/// Counts as use of the instance, from before it has started.
struct Usage {
    instance: Arc<Instance>,
    is_subscription: bool,
}

enum Step {
    Use(Arc<Connection>),
    Fail(Failure),
    Pause(Instant),
    /// With the last failure, if the server keeps failing.
    Wait(Option<Failure>),
}

impl Instance {
    /// Starts the server if need be. However many callers wait, it starts once.
    pub async fn lease(self: &Arc<Self>, requester: Requester) -> Result<Lease, Failure> {
        self.add_requester(requester);
        self.status.lock().leases += 1;
        let usage = Usage { instance: self.clone(), is_subscription: false };
        let mut saw_a_start = false;
        loop {
            let changed = self.changed.notified();
            match self.step(&mut saw_a_start) {
                Step::Use(connection) => return Ok(Lease { connection, usage }),
                Step::Fail(failure) => return Err(failure),
                Step::Pause(until) => sleep_until(until).await,
                Step::Wait(None) => changed.await,
                Step::Wait(Some(failure)) => {
                    let patience = self.pool.config.get().limits.list_wait.0;
                    timeout(patience, changed).await.map_err(|_| failure)?;
                }
            }
        }
    }

    fn step(self: &Arc<Self>, saw_a_start: &mut bool) -> Step {
        let mut status = self.status.lock();
        match status.run_state {
            RunState::Running(ref connection) if !connection.is_closed() => {
                let connection = connection.clone();
                status.has_served = true;
                return Step::Use(connection);
            }
            // It has just ended, and the supervisor is about to say so.
            RunState::Running(_) => return Step::Wait(None),
            RunState::Starting => {}
            _ if *saw_a_start => return Step::Fail(status.failure()),
            RunState::Down { retry_at } if retry_at > Instant::now() + BRIEF => {
                return Step::Fail(status.failure());
            }
            RunState::Down { retry_at } if retry_at > Instant::now() => {
                return Step::Pause(retry_at);
            }
            RunState::Down { .. } | RunState::Stopped => supervisor::start(self, &mut status),
        }
        *saw_a_start = true;
        Step::Wait((status.failures_in_a_row > 1).then(|| status.failure()))
    }
}

impl Lease {
    pub fn instance(&self) -> &Arc<Instance> {
        &self.usage.instance
    }

    /// Keeps the child from idling out as before, but lets it be stopped to make room.
    pub(super) fn for_subscription(mut self) -> Self {
        self.usage.instance.status.lock().subscriptions += 1;
        self.usage.is_subscription = true;
        self
    }

    /// Relays a client's request. `params` is given a progress token, and must suit the revision.
    pub fn relay(
        &self,
        method: Method,
        requester: Requester,
        share: &Share,
        headers: HeaderMap,
        params: impl FnOnce(u64) -> Object,
    ) -> Exchange {
        // What a shared server says may concern anyone, so it goes to no client.
        let requester = (self.instance().backend.scope != Scope::Shared).then_some(requester);
        Exchange::start(&self.link, method, requester, Some(share), headers, params)
    }

    /// The server no longer speaks the agreed revision, so the next caller shakes hands anew.
    pub fn renegotiate(&self) {
        self.link.close(Failure::SessionLost);
    }

    /// A call has timed out, so the child may be hung.
    pub fn suspect(&self) {
        if self.instance().connector.is_child() {
            tokio::spawn(
                self.connection.clone().close_if_hung(self.instance().backend.start_timeout),
            );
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
