//! Limits a heavy user to a fraction of the CPU while light users are making requests.
//!
//! Without this, the user who sends the most would get the most, because the OS and the runtime are
//! fair to threads and tasks, not to users. A user is light while they use no more than their
//! fraction. A heavy user who is alone, or only among other heavy users, is never slowed.

use std::{
    sync::{LazyLock, atomic::Ordering::Relaxed},
    thread::available_parallelism,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{LeakyBucket, Share};

/// A heavy user gets the time of all cores divided by this number.
const CPU_DIVISOR: u64 = 50;
/// An idle user may use their fraction of this period at once.
const BURST_PERIOD: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// How long heavy users are slowed after a light user's request.
const PROTECTION_PERIOD: Duration = Duration::from_secs(1);
/// The estimated CPU time for transferring a request and each of its bytes. This time cannot be
/// measured for each user.
const REQUEST_COST: Duration = Duration::from_micros(50);
const BYTE_COST: Duration = Duration::from_nanos(1);

/// The CPU time that one user has used recently on one kind of thread. The bucket's level is how
/// long that work would still take at the user's fraction of the CPU.
#[derive(Default)]
pub(super) struct Pacer(LeakyBucket);

impl Share {
    /// Charges a request of about this size to the user, and delays it if the user must be slowed.
    pub(crate) async fn pace_request(&self, bytes: usize) {
        let (usage, now) = (&self.0, Instant::now());
        let pacers = [&usage.requests, &usage.workers.pacer];
        if pacers.iter().all(|pacer| pacer.0.level(now).is_zero()) {
            let timestamp = timestamp(now);
            usage.last_light_request.store(timestamp, Relaxed);
            usage.common.last_light_request.store(timestamp, Relaxed);
        }
        self.pace(bytes, now).await;
    }

    /// Like [`Self::pace_request`], for a refused request. It never causes other users to be
    /// slowed.
    pub(crate) async fn pace_refusal(&self) {
        self.pace(0, Instant::now()).await;
    }

    async fn pace(&self, bytes: usize, now: Instant) {
        if self.pause(&self.0.requests, now).is_some() {
            Box::pin(self.delay_request()).await;
        }
        self.0.requests.charge(REQUEST_COST + cost_of(bytes), now);
    }

    /// Delays a request. A user's delayed requests continue one at a time.
    async fn delay_request(&self) {
        let _guard = self.0.delayed_requests.lock().await;
        if let Some(pause) = self.pause(&self.0.requests, Instant::now()) {
            sleep(pause).await;
        }
    }

    /// Charges CPU time to the user, which may delay their later requests.
    pub(crate) fn charge(&self, cost: Duration) {
        self.0.requests.charge(cost, Instant::now());
    }

    pub(crate) fn charge_reply(&self, bytes: usize) {
        if cost_of(bytes) > REQUEST_COST {
            self.charge(cost_of(bytes));
        }
    }

    /// Returns how long the user's next request or job must wait, or `None` if it need not wait.
    pub(super) fn pause(&self, pacer: &Pacer, now: Instant) -> Option<Duration> {
        let over = pacer.0.level(now).checked_sub(BURST_PERIOD)?;
        let light = self.0.common.last_light_request.load(Relaxed);
        let is_another = light != self.0.last_light_request.load(Relaxed);
        let is_protected = is_another && timestamp(now) < light + nanos(PROTECTION_PERIOD);
        (is_protected && !self.0.is_for_everyone).then_some(over)
    }
}

impl Pacer {
    pub(crate) fn charge(&self, cost: Duration, now: Instant) {
        static CORES: LazyLock<u64> =
            LazyLock::new(|| available_parallelism().map_or(1, |cores| cores.get() as u64));
        let added = Duration::from_nanos(nanos(cost) * CPU_DIVISOR / *CORES);
        self.0.update(now, |level| (level + added).min(BURST_PERIOD + MAX_PAUSE));
    }
}

pub(super) fn cost_of(bytes: usize) -> Duration {
    BYTE_COST.saturating_mul(bytes.try_into().unwrap_or(u32::MAX))
}

/// Converts a time to nanoseconds since the first use, which fit in an atomic.
pub(super) fn timestamp(time: Instant) -> u64 {
    // The real clock, because a test's paused clock may be far ahead of the other tests' clocks.
    static START: LazyLock<Instant> = LazyLock::new(|| std::time::Instant::now().into());
    nanos(time - *START)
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
        let is_held = |share: &Share| share.pause(&share.0.requests, Instant::now()).is_some();
        heavy.pace_request(0).await;
        quota.share(&"stranger".into()).pace_refusal().await;
        for share in [&heavy, &shared_server] {
            share.charge(Duration::from_secs(3600));
        }
        assert!(!is_held(&heavy));

        let asked = Instant::now();
        light.pace_request(0).await;
        let later = Instant::now() + PROTECTION_PERIOD;
        let held_at = |share: &Share, time| share.pause(&share.0.requests, time).is_some();
        assert!(held_at(&heavy, asked) && !held_at(&heavy, later));
        assert!(!held_at(&light, asked) && !held_at(&shared_server, asked));
    }
}
