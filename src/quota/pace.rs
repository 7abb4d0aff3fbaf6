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

use tokio::time::{Instant, sleep};

use super::Share;

/// A heavy user gets one part in this many of all cores.
const PARTS: u64 = 50;
/// How much time a quiet user saves up. They may use their part of that at once.
const SAVED: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long after a light user's request the heavy ones are held back.
const PROTECTED: Duration = Duration::from_secs(1);
/// About what is spent on moving a request and each of its bytes, which cannot be timed for a user.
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
}

impl Share {
    /// Waits for the turn of a request of about this size.
    pub async fn pace_request(&self, bytes: usize) {
        let (usage, now) = (&self.0, now());
        let pacers = [&usage.requests, &usage.workers.pacer];
        if pacers.iter().all(|pacer| pacer.busy_until.load(Relaxed) <= now) {
            usage.last_light_request.0.store(now, Relaxed);
            usage.common.last_light_request.0.store(now, Relaxed);
        }
        self.pace(bytes, now).await;
    }

    /// The same, for a request that is refused. Nobody is held back for its sake.
    pub async fn pace_refusal(&self) {
        self.pace(0, now()).await;
    }

    async fn pace(&self, bytes: usize, now: u64) {
        if self.pause(&self.0.requests, now).is_some() {
            Box::pin(self.wait_in_line()).await;
        }
        self.0.requests.charge(REQUEST_COST + cost_of(bytes), now);
    }

    /// Requests that are held back go on one at a time.
    async fn wait_in_line(&self) {
        let _turn = self.0.held_requests.lock().await;
        if let Some(pause) = self.pause(&self.0.requests, now()) {
            sleep(pause).await;
        }
    }

    /// Counts work that was done for the user against their later requests.
    pub fn charge(&self, cost: Duration) {
        self.0.requests.charge(cost, now());
    }

    pub fn charge_reply(&self, bytes: usize) {
        if cost_of(bytes) > REQUEST_COST {
            self.charge(cost_of(bytes));
        }
    }

    /// How long the user's next piece of work must wait, if it must.
    pub(super) fn pause(&self, pacer: &Pacer, now: u64) -> Option<Duration> {
        let light = self.0.common.last_light_request.0.load(Relaxed);
        let is_another = light != self.0.last_light_request.0.load(Relaxed);
        let is_protected = is_another && now < light + nanos(PROTECTED);
        let over = pacer.busy_until.load(Relaxed).checked_sub(now + nanos(SAVED))?;
        (is_protected && !self.0.is_for_everyone).then_some(Duration::from_nanos(over))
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

pub(super) fn cost_of(bytes: usize) -> Duration {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quota::Quota;

    #[tokio::test]
    async fn a_heavy_user_is_held_back_only_for_another_who_is_light() {
        let quota = Quota::default();
        let [heavy, light] = ["heavy", "light"].map(|name| quota.share(&name.into()));
        let shared_server = quota.share_for_everyone();
        let is_held = |share: &Share| share.pause(&share.0.requests, now()).is_some();
        heavy.pace_request(0).await;
        quota.share(&"stranger".into()).pace_refusal().await;
        for share in [&heavy, &shared_server] {
            share.charge(Duration::from_secs(3600));
        }
        assert!(!is_held(&heavy));

        light.pace_request(0).await;
        let (asked, later) = (light.0.last_light_request.0.load(Relaxed), nanos(PROTECTED));
        let held_at = |share: &Share, time| share.pause(&share.0.requests, time).is_some();
        assert!(held_at(&heavy, asked) && !held_at(&heavy, asked + later));
        assert!(!held_at(&light, asked) && !held_at(&shared_server, asked));
    }
}
