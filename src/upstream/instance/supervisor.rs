//! One life of an instance: start, list, serve, stop or fail, and perhaps start again.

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

/// How long a server stays that was started only to be listed.
const LIST_ONLY_LIFE: Period = Period::seconds(60);
/// After this long, a failure no longer counts as one in a row.
const STEADY: Duration = Duration::from_secs(10);
/// About what the gateway and the OS spend on starting a child.
const START_COST: Duration = Duration::from_millis(5);
/// The least time between two listings.
const LISTING_GAP: Duration = Duration::from_millis(100);

/// A server that keeps announcing changes while nobody calls it is listed this often, after a burst.
const IDLE_LISTING_GAP: Duration = Duration::from_secs(2);
const LISTING_BURST: u32 = 5;

pub(super) fn start(instance: &Arc<Instance>, status: &mut Status) {
    status.restarts += u32::from(matches!(status.run_state, RunState::Down { .. }));
    status.run_state = RunState::Starting;
    status.starts += 1;
    status.is_evicted = false;
    instance.pool.tasks.spawn(Supervisor(instance.clone()).live());
}

struct Supervisor(Arc<Instance>);

impl Supervisor {
    async fn live(self) {
        let instance = &self.0;
        let stopping = &instance.pool.stopping;
        let starting = async {
            tokio::select! {
                biased;
                () = stopping.cancelled() => Err(Failure::Stopped),
                started = self.come_up() => started,
                () = self.unwanted() => Err(Failure::Stopped),
            }
        };
        let failure = match starting.await {
            Err(failure) => failure,
            Ok(connection) => {
                let began = Instant::now();
                stopping.run_until_cancelled(self.serve(&connection)).await;
                connection.close().await;
                if began.elapsed() > STEADY {
                    instance.status.lock().failures_in_a_row = 0;
                }
                connection.link.failure()
            }
        };
        if let Some((retry_at, starts)) = self.end(failure) {
            stopping.run_until_cancelled(self.retry(retry_at, starts)).await;
        }
    }

    async fn come_up(&self) -> Result<Arc<Connection>, Failure> {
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
            let mut negotiation = Negotiation {
                connector: &**connector,
                context,
                handshake: *handshake,
                eras: known,
            };
            let connection = Arc::new(negotiation.connect().await?);
            let known_eras = negotiation.eras;
            if known_eras != known {
                blocking(move || writer.remember(known_eras)).await;
            }
            tokio::spawn(subscription::watch_lists(instance, &connection));
            // Listed before it serves anyone, it holds nothing private, so users can share this.
            self.list(&connection).await.map(|announce| (connection, announce))
        };
        let (connection, announce) = timeout(limit.0, starting).await.map_err(|_| {
            let reason = format!("it did not start within its start_timeout ({limit})");
            context.failure(reason, &instance.stderr())
        })??;

        instance.status.lock().last_era = Some(connection.revision.era());
        announce();
        let mut status = instance.status.lock();
        status.run_state = RunState::Running(connection.clone());
        status.last_used = Some(Instant::now());
        instance.changed.notify_waiters();
        tracing::debug!(server = %instance.backend.name, revision = %connection.revision, "started");
        Ok(connection)
    }

    /// Returns what makes the new listing known.
    async fn list(&self, connection: &Connection) -> Result<impl FnOnce() + use<>, Failure> {
        let instance = self.0.clone();
        let announced = {
            let mut status = instance.status.lock();
            (status.wants_listing, status.is_listing_awaited) = (false, false);
            std::mem::take(&mut status.announced)
        };
        let asked = Instant::now();
        // Tools are not kept waiting for a slow list of something else, which gets its turn next.
        let before = instance.listing();
        let is_urgent = before.is_none() || announced.contains(&ListKind::Tools);
        let patience =
            if is_urgent { HOUSEKEEPING_TIMEOUT / 2 } else { instance.backend.start_timeout.0 / 2 };
        let config = instance.pool.config.get().clone();
        let listing =
            Listing::fetch(connection, &config.limits, before.as_deref(), patience).await?;
        let listing = instance.pool.listings.get_or_insert_with(listing.digest, || listing);
        let has_served = {
            let mut status = instance.status.lock();
            status.wants_listing |= is_urgent && !listing.notes.is_empty();
            status.has_served
        };
        Ok(move || {
            let before = instance.status.lock().listing.replace((listing, asked));
            if let Some(observer) = instance.pool.observer.upgrade() {
                observer.listed(
                    &instance,
                    before.map(|(listing, _)| listing),
                    &announced,
                    has_served,
                );
            }
            instance.changed.notify_waiters();
        })
    }

    /// Returns when the link has closed.
    async fn serve(&self, connection: &Connection) {
        let instance = &self.0;
        let link = &connection.link;
        let relisting = async {
            let listings = LeakyBucket::default();
            loop {
                self.0.until(|status| status.wants_listing).await;
                let is_needed = |status: &Status| {
                    let is_used_since = |(_, at): &(_, Instant)| status.last_used > Some(*at);
                    status.is_listing_awaited
                        || status.has_calls()
                        || status.listing.as_ref().is_some_and(is_used_since)
                };
                let burst = LISTING_BURST * IDLE_LISTING_GAP;
                let wait = listings.level(Instant::now()).saturating_sub(burst);
                if wait.is_zero()
                    || tokio::time::timeout(wait, self.0.until(is_needed)).await.is_err()
                {
                    listings.update(Instant::now(), |level| level + IDLE_LISTING_GAP);
                }
                let failure =
                    match timeout(instance.backend.start_timeout.0, self.list(connection)).await {
                        Ok(listed) => listed.map(|announce| announce()).err(),
                        Err(_) => Some(Failure::Broken("it did not list its tools again".into())),
                    };
                if let Some(failure) = failure.filter(|_| !link.closed.is_cancelled()) {
                    self.report(failure);
                }
                sleep(LISTING_GAP).await;
            }
        };
        let idling = async {
            while let Some(deadline) = self.stop_if_idle(connection) {
                tokio::select! {
                    () = sleep_until(deadline) => {}
                    () = self.unwanted() => {}
                }
            }
        };
        tokio::select! {
            () = link.closed.cancelled() => {}
            () = idling => {}
            () = relisting => {}
        }
    }

    /// When to look again, unless it has now been stopped.
    fn stop_if_idle(&self, connection: &Connection) -> Option<Instant> {
        let Instance { backend, pool, status, .. } = &*self.0;
        let mut status = status.lock();
        let life = match backend.idle_timeout {
            _ if status.is_retired => Period::seconds(0),
            _ if backend.keep_alive => Period::FOREVER,
            idle if status.has_served => idle.unwrap_or(pool.idle_timeout),
            idle => idle.unwrap_or(LIST_ONLY_LIFE).min(LIST_ONLY_LIFE),
        };
        if status.leases > 0 {
            return Some(Instant::now() + life.0.max(Duration::from_secs(1)));
        }
        let deadline = status.last_used.unwrap_or_else(Instant::now) + life.0;
        if deadline <= Instant::now() {
            match status.is_retired {
                true => connection.link.close(Failure::Stopped),
                false => status.stop(StateLoss::Idle(life)),
            }
            return None;
        }
        Some(deadline)
    }

    /// Records the end. Returns when to start again unasked, and how many starts there have been.
    fn end(&self, failure: Failure) -> Option<(Instant, u32)> {
        let instance = &self.0;
        let failure = (!matches!(failure, Failure::Stopped)).then(|| self.report(failure));
        let mut status = instance.status.lock();
        let was_running = status.connection().is_some();
        // One crash is forgiven at once; a failed start, or a second crash, is not.
        let delay = |cap| {
            backoff::delay(
                status.failures_in_a_row + u32::from(!was_running),
                Duration::from_secs(cap),
            )
        };
        // Trying a URL costs next to nothing. Starting a child costs a second of CPU.
        let (on_demand, unasked) = if instance.connector.is_remote() {
            (delay(4), delay(15))
        } else {
            (delay(30), delay(600))
        };

        let is_wanted =
            std::mem::take(&mut status.has_served) || !was_running || instance.backend.keep_alive;
        match failure {
            Some(_) => status.callers.lose_state(StateLoss::Failed),
            None => status.callers.forget(),
        }
        status.listing = None;
        status.run_state = match failure {
            Some(_) => RunState::Down { retry_at: Instant::now() + on_demand },
            None => RunState::Stopped,
        };
        status.failures_in_a_row = failure.as_ref().map_or(0, |_| status.failures_in_a_row + 1);
        let starts = status.starts;
        drop(status);

        instance.record_state_loss();
        if let Some(observer) = instance.pool.observer.upgrade() {
            observer.ended(instance, failure.as_ref());
        }
        instance.changed.notify_waiters();
        (failure.is_some() && instance.launch.is_ok())
            .then_some((Instant::now() + unasked, starts))
            .filter(|_| is_wanted)
    }

    async fn retry(&self, at: Instant, starts: u32) {
        tokio::select! {
            () = self.0.until(|status| status.is_retired || status.starts != starts) => {}
            () = sleep_until(at) => {
                let mut status = self.0.status.lock();
                if status.starts == starts {
                    start(&self.0, &mut status);
                }
            }
        }
    }

    /// Masks the failure, keeps it, and logs it unless it is the last one over again.
    fn report(&self, failure: Failure) -> Failure {
        let instance = &self.0;
        let mask = |text: &str| instance.context.secrets.mask(text).into_owned();
        let (reason, stderr) = failure.parts();
        let failure = Failure::Server { reason: mask(&reason), stderr: mask(stderr) };
        let before = instance.status.lock().last_error.replace(failure.clone());
        if before.as_ref() != Some(&failure) && instance.context.log.admits(LogKind::Failures) {
            tracing::warn!("server `{}` failed: {failure}", instance.backend.name);
        }
        failure
    }

    async fn unwanted(&self) {
        self.0.until(|status| status.is_retired && status.leases == 0).await;
    }
}
