//! Keeps a heavy user to a part of the CPU while others are calling.
//!
//! The OS shares cores among threads, and the runtime its threads among tasks, so whoever sends the
//! most would get the most. A user who is alone, or only among other heavy users, is never slowed.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::available_parallelism,
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::Share;

/// A heavy user gets one part in this many of all cores.
const PARTS: u64 = 20;
/// How much time a quiet user saves up. They may use their part of that at once.
const SAVED: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long after a light user's request the heavy ones are held back.
const PROTECTED: Duration = Duration::from_secs(1);
/// About what the runtime's threads spend on a request, and on each byte that it moves.
const REQUEST_COST: Duration = Duration::from_micros(50);
const BYTE_COST: Duration = Duration::from_nanos(1);

/// The time of the last request of a light user: one who had used no more than their part.
#[derive(Default)]
pub(super) struct LastLightRequest(AtomicU64);

/// What one user has lately used of one kind of thread. Times are those of [`now`].
#[derive(Default)]
pub(super) struct Pacer {
    /// When the work so far would be done, if it had only ever had its part.
    busy_until: AtomicU64,
    /// Those who are held back go on one at a time.
    queue: Mutex<()>,
}

impl Share {
    /// Waits for the turn of a request of about this size.
    pub async fn pace_request(&self, bytes: usize) {
        let (usage, now) = (&self.0, now());
        if usage.requests.busy_until.load(Relaxed).max(usage.workers.pacer.busy_until.load(Relaxed))
            <= now
        {
            usage.last_light_request.0.store(now, Relaxed);
            usage.common.last_light_request.0.store(now, Relaxed);
        }
        let _turn = match self.pause(&usage.requests, now) {
            Some(_) => Some(Box::pin(self.wait(&usage.requests)).await),
            None => None,
        };
        usage.requests.charge(REQUEST_COST + cost_of(bytes), now);
    }

    /// Counts the sending of a reply against the user's later requests.
    pub fn charge_reply(&self, bytes: usize) {
        if cost_of(bytes) > REQUEST_COST {
            self.0.requests.charge(cost_of(bytes), now());
        }
    }

    pub(super) async fn wait<'p>(&self, pacer: &'p Pacer) -> impl Sized + use<'p> {
        let turn = pacer.queue.lock().await;
        if let Some(pause) = self.pause(pacer, now()) {
            sleep(pause).await;
        }
        turn
    }

    fn pause(&self, pacer: &Pacer, now: u64) -> Option<Duration> {
        let light = self.0.common.last_light_request.0.load(Relaxed);
        let is_another = light != self.0.last_light_request.0.load(Relaxed);
        let is_protected = is_another && now < light + nanos(PROTECTED);
        let over = pacer.busy_until.load(Relaxed).checked_sub(now + nanos(SAVED))?;
        is_protected.then_some(Duration::from_nanos(over))
    }
}

impl Pacer {
    pub fn charge(&self, cost: Duration, now: u64) {
        static CORES: LazyLock<u64> =
            LazyLock::new(|| available_parallelism().map_or(1, |cores| cores.get() as u64));
        let most = now + nanos(SAVED + LONGEST_PAUSE);
        let add = |until: u64| (until.max(now) + nanos(cost) * PARTS / *CORES).min(most);
        self.busy_until.update(Relaxed, Relaxed, add);
    }
}

fn cost_of(bytes: usize) -> Duration {
    BYTE_COST.saturating_mul(bytes.try_into().unwrap_or(u32::MAX))
}

/// Nanoseconds since the first use, which unlike an `Instant` fit in an atomic.
pub(super) fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    nanos(START.elapsed())
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}
