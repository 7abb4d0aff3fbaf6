//! A leaky bucket, for limits that allow a burst and after that a steady rate.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

/// A lock-free leaky bucket whose level is a duration: the time until it is empty again.
///
/// To allow one event for each `interval`, add `interval` for each event, and hold events back
/// while the level is above the burst that is allowed.
pub(crate) struct LeakyBucket {
    created: Instant,
    /// When the bucket is empty, in nanoseconds since `created`.
    empty_at: AtomicU64,
}

impl Default for LeakyBucket {
    fn default() -> Self {
        Self { created: Instant::now(), empty_at: AtomicU64::new(0) }
    }
}

impl LeakyBucket {
    pub(crate) fn level(&self, now: Instant) -> Duration {
        Duration::from_nanos(self.empty_at.load(Relaxed)).saturating_sub(now - self.created)
    }

    /// Replaces the level at `now` with what `change` returns for it. `change` may be called more
    /// than once if another thread updates the bucket too.
    pub(crate) fn update(&self, now: Instant, change: impl Fn(Duration) -> Duration) {
        let age = now - self.created;
        self.empty_at.update(Relaxed, Relaxed, |empty_at| {
            (age + change(Duration::from_nanos(empty_at).saturating_sub(age))).as_nanos() as u64
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_falls_with_time_and_idle_time_is_not_saved_up() {
        let (bucket, seconds) = (LeakyBucket::default(), Duration::from_secs);
        let start = Instant::now();
        bucket.update(start, |level| level + seconds(10));
        bucket.update(start + seconds(4), |level| level + seconds(10));
        assert_eq!(bucket.level(start + seconds(5)), seconds(15));
        assert_eq!(bucket.level(start + seconds(100)), Duration::ZERO);
        bucket.update(start + seconds(100), |level| level + seconds(10));
        assert_eq!(bucket.level(start + seconds(100)), seconds(10));
    }
}
