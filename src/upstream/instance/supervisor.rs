//! The task that supervises one run of an instance. It starts the server, keeps its listing
//! current, stops it when it is idle, and schedules a restart after a failure.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{Instance, RunState, StateLoss, Status, subscription};
use crate::{
    clock::timeout,
    config::Period,
    quota::{LeakyBucket, blocking},
    upstream::{
        Failure, Listing, backoff,
        handshake::Negotiation,
        rpc::{Connection, HOUSEKEEPING_TIMEOUT, LogKind},
    },
    wire::ListKind,
};

/// The idle timeout of a server that was started only to be listed.
const LIST_ONLY_TIMEOUT: Period = Period::seconds(60);
/// The idle timeout after a check. Some servers add tools just after they have started.
const CHECK_ONLY_TIMEOUT: Period = Period::seconds(1);
/// A server that has run for this long has its count of consecutive failures reset.
const STABLE_RUN_TIME: Duration = Duration::from_secs(10);
/// The approximate time that the gateway and the OS spend on starting a child.
const START_COST: Duration = Duration::from_millis(5);
/// The minimum time between two listings.
const MIN_LISTING_INTERVAL: Duration = Duration::from_millis(100);

/// The time between listings of a server that keeps announcing changes while nobody calls it. The
/// first `LISTING_BURST` listings are not delayed.
const IDLE_LISTING_INTERVAL: Duration = Duration::from_secs(2);
const LISTING_BURST: u32 = 5;

/// Marks the instance as starting, and spawns its supervisor.
pub(super) fn start(instance: &Arc<Instance>, status: &mut Status) {
    status.restarts += u32::from(matches!(status.run_state, RunState::Down { .. }));
    status.run_state = RunState::Starting;
    status.starts += 1;
    (status.is_evicted, status.is_check) = (false, false);
    instance.pool.tasks.spawn(Supervisor(instance.clone()).run());
}

struct Supervisor(Arc<Instance>);

impl Supervisor {
    async fn run(self) {
        let instance = &self.0;
        let stopping = &instance.pool.stopping;
        let starting = async {
            tokio::select! {
                biased;
                () = stopping.cancelled() => Err(Failure::Stopped),
                started = self.connect() => started,
                () = self.retired_and_unused() => Err(Failure::Stopped),
            }
        };
        let failure = match starting.await {
            Err(failure) => failure,
            Ok(connection) => {
                let began = Instant::now();
                stopping.run_until_cancelled(self.serve(&connection)).await;
                connection.close().await;
                if began.elapsed() > STABLE_RUN_TIME {
                    instance.status.lock().consecutive_failures = 0;
                }
                connection.link.failure()
            }
        };
        if let Some((retry_at, starts)) = self.record_end(failure) {
            stopping.run_until_cancelled(self.retry(retry_at, starts)).await;
        }
    }

    /// Waits for a child's start slot and capacity, then connects and fetches the first listing.
    async fn connect(&self) -> Result<Arc<Connection>, Failure> {
        let instance = &self.0;
        let Instance { connector, context, handshake, pool, .. } = &**instance;
        let mut _slot = None;
        if connector.is_child() {
            _slot = Some(pool.start_slots.take(instance).await);
            context.share.charge(START_COST);
            pool.capacity.admit(instance, &pool.config.get().clone().limits).await?;
        }

        let limit = instance.backend.start_timeout;
        let starting = async {
            let (reader, writer) = (instance.clone(), instance.clone());
            let known = blocking(move || reader.known_eras()).await;
            let (connector, handshake) = (&**connector, *handshake);
            let mut negotiation = Negotiation { connector, context, handshake, eras: known };
            let connection = Arc::new(negotiation.connect().await?);
            let known_eras = negotiation.eras;
            if known_eras != known {
                blocking(move || writer.save_eras(known_eras)).await;
            }
            subscription::watch_lists(instance, &connection);
            // The server has served nobody yet, so this listing has no private data, and users can
            // share it.
            self.list(&connection).await.map(|()| connection)
        };
        let connection = timeout(limit.0, starting).await.map_err(|_| {
            let reason = format!("it did not start within its start_timeout ({limit})");
            context.failure(reason, &instance.stderr())
        })??;

        let mut status = instance.status.lock();
        status.run_state = RunState::Running(connection.clone());
        status.last_used = Some(Instant::now());
        instance.changed.notify_waiters();
        let (server, revision) = (&instance.backend.name, connection.revision);
        tracing::debug!(%server, %revision, "started");
        Ok(connection)
    }

    /// Fetches a new listing, stores it, and notifies the observer.
    async fn list(&self, connection: &Connection) -> Result<(), Failure> {
        let instance = &self.0;
        let announced = {
            let mut status = instance.status.lock();
            (status.wants_listing, status.is_listing_awaited) = (false, false);
            std::mem::take(&mut status.announced)
        };
        let requested_at = Instant::now();
        // If the tools are needed, another list that is slow gets only a short timeout. That list
        // is then fetched again with the full timeout.
        let before = instance.listing();
        let is_urgent = before.is_none() || announced.contains(&ListKind::Tools);
        let list_timeout =
            if is_urgent { HOUSEKEEPING_TIMEOUT / 2 } else { instance.backend.start_timeout.0 / 2 };
        let config = instance.pool.config.get().clone();
        let listing =
            Listing::fetch(connection, &config.limits, before.as_deref(), list_timeout).await?;
        let listing = instance.pool.listings.get_or_insert_with(listing.digest, || listing);

        let mut status = instance.status.lock();
        status.wants_listing |= is_urgent && !listing.notes.is_empty();
        status.last_era = Some(connection.revision.era());
        let replaced = status.listing.replace((listing, requested_at)).map(|(listing, _)| listing);
        let has_served = status.has_served;
        drop(status);
        if let Some(observer) = instance.pool.observer.upgrade() {
            observer.listed(instance, replaced, &announced, has_served);
        }
        instance.changed.notify_waiters();
        Ok(())
    }

    /// Supervises the running server until its link closes.
    async fn serve(&self, connection: &Connection) {
        let idling = async {
            while let Some(deadline) = self.stop_if_idle(connection) {
                tokio::select! {
                    () = sleep_until(deadline) => {}
                    () = self.retired_and_unused() => {}
                }
            }
        };
        tokio::select! {
            () = connection.link.closed.cancelled() => {}
            () = idling => {}
            () = self.relist_on_demand(connection) => {}
        }
    }

    /// Fetches a new listing whenever one is wanted. This never returns.
    async fn relist_on_demand(&self, connection: &Connection) {
        let instance = &self.0;
        let is_needed = |status: &Status| {
            let listed_at = status.listing.as_ref().map(|(_, at)| *at);
            let is_used_since = listed_at.is_some() && status.last_used > listed_at;
            status.is_listing_awaited || status.has_calls() || is_used_since
        };
        let listings = LeakyBucket::default();
        loop {
            instance.wait_until(|status| status.wants_listing).await;
            let burst = LISTING_BURST * IDLE_LISTING_INTERVAL;
            let wait = listings.level(Instant::now()).saturating_sub(burst);
            let needed = tokio::time::timeout(wait, instance.wait_until(is_needed));
            if wait.is_zero() || needed.await.is_err() {
                listings.update(Instant::now(), |level| level + IDLE_LISTING_INTERVAL);
            }
            let listed = timeout(instance.backend.start_timeout.0, self.list(connection)).await;
            let timed_out = |_| Err(Failure::Broken("it did not list its tools again".into()));
            if let Err(failure) = listed.unwrap_or_else(timed_out)
                && !connection.is_closed()
            {
                self.record_failure(failure);
            }
            sleep(MIN_LISTING_INTERVAL).await;
        }
    }

    /// Stops the server if its idle timeout has passed. Otherwise returns when to check again.
    fn stop_if_idle(&self, connection: &Connection) -> Option<Instant> {
        let Instance { backend, pool, status, .. } = &*self.0;
        let mut status = status.lock();
        let limit = match backend.idle_timeout {
            _ if status.is_retired => Period::seconds(0),
            _ if status.is_only_checked() => CHECK_ONLY_TIMEOUT,
            _ if backend.keep_alive => Period::FOREVER,
            idle if status.has_served => idle.unwrap_or(pool.idle_timeout),
            idle => idle.unwrap_or(LIST_ONLY_TIMEOUT).min(LIST_ONLY_TIMEOUT),
        };
        if status.leases > 0 {
            return Some(Instant::now() + limit.0.max(Duration::from_secs(1)));
        }
        let deadline = status.last_used.unwrap_or_else(Instant::now) + limit.0;
        if deadline > Instant::now() {
            return Some(deadline);
        }
        match status.is_retired {
            true => connection.link.close(Failure::Stopped),
            false => status.stop(StateLoss::Idle(limit)),
        }
        None
    }

    /// Records the end of this run. If the server should be restarted without a caller, returns the
    /// time of the restart and the current count of starts.
    fn record_end(&self, failure: Failure) -> Option<(Instant, u32)> {
        let instance = &self.0;
        let failure = (!matches!(failure, Failure::Stopped)).then(|| self.record_failure(failure));
        let mut status = instance.status.lock();
        let was_running = status.connection().is_some();
        // The first crash has no backoff. A failed start or a second crash has one.
        let failures = status.consecutive_failures + u32::from(!was_running);
        let delay = |cap_seconds| backoff::delay(failures, Duration::from_secs(cap_seconds));
        // Retrying a URL is cheap, but starting a child costs about a second of CPU.
        let is_remote = instance.connector.is_remote();
        let on_demand = delay(if is_remote { 4 } else { 30 });
        let automatic = delay(if is_remote { 15 } else { 600 });

        let is_wanted = !status.is_only_checked()
            && (status.has_served || !was_running || instance.backend.keep_alive);
        status.has_served = false;
        status.listing = None;
        if failure.is_some() {
            status.users.lose_state(StateLoss::Failed);
            status.run_state = RunState::Down { retry_at: Instant::now() + on_demand };
            status.consecutive_failures += 1;
        } else {
            // An idle stop or an eviction has recorded its loss already. A reload reports none.
            status.users.served.clear();
            status.run_state = RunState::Stopped;
            status.consecutive_failures = 0;
        }
        let starts = status.starts;
        drop(status);

        instance.record_state_loss();
        if let Some(observer) = instance.pool.observer.upgrade() {
            observer.ended(instance, failure.as_ref());
        }
        instance.changed.notify_waiters();
        let should_restart = is_wanted && failure.is_some() && instance.launch.is_ok();
        should_restart.then_some((Instant::now() + automatic, starts))
    }

    /// Restarts the server at the given time, unless it is retired or a caller has restarted it.
    async fn retry(&self, at: Instant, starts: u32) {
        tokio::select! {
            () = self.0.wait_until(|status| status.is_retired || status.starts != starts) => {}
            () = sleep_until(at) => {
                let mut status = self.0.status.lock();
                if status.starts == starts {
                    start(&self.0, &mut status);
                }
            }
        }
    }

    /// Masks the secrets in a failure and stores it. A repeated failure is not logged again.
    fn record_failure(&self, failure: Failure) -> Failure {
        let instance = &self.0;
        let mask = |text: &str| instance.context.secrets.mask(text).into_owned();
        let (reason, stderr) = failure.parts();
        let failure = Failure::Server { reason: mask(&reason), stderr: mask(stderr) };
        let before = instance.status.lock().last_error.replace(failure.clone());
        if before.as_ref() != Some(&failure) && instance.context.log.allows(LogKind::Failures) {
            tracing::warn!("server `{}` failed: {failure}", instance.backend.name);
        }
        failure
    }

    /// Waits until the instance is retired and has no leases.
    async fn retired_and_unused(&self) {
        self.0.wait_until(|status| status.is_retired && status.leases == 0).await;
    }
}
