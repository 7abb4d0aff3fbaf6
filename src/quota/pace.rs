//! Limits a heavy user to a fraction of the CPU while light users are making requests.
//!
//! Without this, the user who sends the most would get the most, because the OS and the runtime are
//! fair to threads and tasks, not to users. A user is light while they use no more than their
//! fraction. A heavy user who is alone, or only among other heavy users, is never slowed.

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

/// A heavy user gets the time of all cores divided by this number.
const PARTS: u64 = 50;
/// An idle user may use their fraction of this period at once.
const SAVED: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long heavy users are slowed after a light user's request.
const PROTECTED: Duration = Duration::from_secs(1);
/// The estimated CPU time for transferring a request and each of its bytes. This time cannot be
/// measured for each user.
const REQUEST_COST: Duration = Duration::from_micros(50);
const BYTE_COST: Duration = Duration::from_nanos(1);

#[derive(Default)]
pub(super) struct LastLightRequest(AtomicU64);

/// The CPU time that one user has used recently on one kind of thread. The bucket's level is how
/// long that work would still take at the user's fraction of the CPU.
#[derive(Default)]
pub(super) struct Pacer {
    busy_until: AtomicU64,
}

impl Share {
    /// Charges a request of about this size to the user, and delays it if the user must be slowed.
    pub async fn pace_request(&self, bytes: usize) {
        let (usage, now) = (&self.0, now());
        let pacers = [&usage.requests, &usage.workers.pacer];
        if pacers.iter().all(|pacer| pacer.busy_until.load(Relaxed) <= now) {
            usage.last_light_request.0.store(now, Relaxed);
            usage.common.last_light_request.0.store(now, Relaxed);
        }
        self.pace(bytes, now).await;
    }

    /// Like [`Self::pace_request`], for a refused request. It never causes other users to be
    /// slowed.
    pub async fn pace_refusal(&self) {
        self.pace(0, now()).await;
    }

    async fn pace(&self, bytes: usize, now: u64) {
        if self.pause(&self.0.requests, now).is_some() {
            Box::pin(self.wait_in_line()).await;
        }
        self.0.requests.charge(REQUEST_COST + cost_of(bytes), now);
    }

    /// Delays a request. A user's delayed requests continue one at a time.
    async fn wait_in_line(&self) {
        let _turn = self.0.held_requests.lock().await;
        if let Some(pause) = self.pause(&self.0.requests, now()) {
            sleep(pause).await;
        }
    }

    /// Charges CPU time to the user, which may delay their later requests.
    pub fn charge(&self, cost: Duration) {
        self.0.requests.charge(cost, now());
    }

    pub fn charge_reply(&self, bytes: usize) {
        if cost_of(bytes) > REQUEST_COST {
            self.charge(cost_of(bytes));
        }
    }

    /// Returns how long the user's next request or job must wait, or `None` if it need not wait.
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

/// Converts a time to nanoseconds since the first use, which fit in an atomic.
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
