//! Sliding-window rate limits. No interval of a limit's period, wherever it starts, has more calls
//! than the limit allows.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use tokio::time::Instant;

use crate::config::{Period, Rate};

/// The number of parts that a period is divided into. The calls within one part are stored as one
/// batch, which bounds a window's memory.
const BATCHES_PER_PERIOD: u32 = 256;
const MIN_USERS_TO_SWEEP: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("The rate limit of {rate} is used up. Retry in {wait}")]
pub(crate) struct RateExceeded {
    rate: Rate,
    wait: Period,
}

/// Counts each user's calls against their rate limits.
#[derive(Default)]
pub(crate) struct RateLimiter {
    users: DashMap<Arc<str>, Vec<Window>>,
    /// The number of users that the last sweep left.
    users_after_sweep: AtomicUsize,
}

/// One user's recent calls under one limit.
struct Window {
    rate: Rate,
    batches: VecDeque<Batch>,
    calls: u64,
}

/// Calls that were made close together. They all expire one period after the last of them.
struct Batch {
    began: Instant,
    expires: Instant,
    calls: u64,
}

impl RateLimiter {
    /// Returns what [`Self::check_and_count`] would return now, without counting a call.
    pub(crate) fn check(
        &self,
        user: &Arc<str>,
        mut rates: impl Iterator<Item = Rate> + Clone,
    ) -> Result<(), RateExceeded> {
        let all = rates.clone();
        let windows = rates.next().and_then(|_| self.users.get_mut(user));
        windows.map_or(Ok(()), |mut windows| check(&mut windows, all, Instant::now()))
    }

    /// Counts a call against all of `rates`. If one of them is used up, nothing is counted, and the
    /// error says when to retry.
    pub(crate) fn check_and_count(
        &self,
        user: &Arc<str>,
        rates: impl Iterator<Item = Rate> + Clone,
    ) -> Result<(), RateExceeded> {
        if rates.clone().next().is_none() {
            return Ok(());
        }
        let mut windows = self.users.get_mut(user).unwrap_or_else(|| {
            self.sweep();
            self.users.entry(user.clone()).or_default()
        });
        let now = Instant::now();
        check(&mut windows, rates.clone(), now)?;
        for rate in rates {
            match windows.iter_mut().find(|window| window.rate.id == rate.id) {
                Some(window) => window,
                None => windows.push_mut(Window { rate, batches: VecDeque::new(), calls: 0 }),
            }
            .count(now);
        }
        Ok(())
    }

    /// Removes the users who have no recent calls, each time that the number of users has doubled.
    fn sweep(&self) {
        if self.users.len() >= MIN_USERS_TO_SWEEP.max(2 * self.users_after_sweep.load(Relaxed)) {
            let now = Instant::now();
            self.users.retain(|_, windows| {
                expire(windows, now);
                !windows.is_empty()
            });
            self.users_after_sweep.store(self.users.len(), Relaxed);
        }
    }
}

fn check(
    windows: &mut Vec<Window>,
    rates: impl Iterator<Item = Rate>,
    now: Instant,
) -> Result<(), RateExceeded> {
    expire(windows, now);
    let waits = rates.filter_map(|rate| {
        Some((windows.iter().find(|window| window.rate.id == rate.id)?.wait(now)?, rate))
    });
    waits.max_by_key(|(wait, _)| *wait).map_or(Ok(()), |(wait, rate)| {
        Err(RateExceeded { rate, wait: Period::seconds(wait.as_secs_f64().ceil() as u64) })
    })
}

fn expire(windows: &mut Vec<Window>, now: Instant) {
    windows.retain_mut(|window| {
        while let Some(batch) = window.batches.pop_front_if(|batch| batch.expires <= now) {
            window.calls -= batch.calls;
        }
        window.calls > 0
    });
}

impl Window {
    /// Returns the time until the next call is allowed, or `None` if it is allowed now.
    fn wait(&self, now: Instant) -> Option<Duration> {
        let oldest = self.batches.front().filter(|_| self.calls >= self.rate.calls.get())?;
        Some(oldest.expires - now)
    }

    fn count(&mut self, now: Instant) {
        let period = self.rate.period.0;
        self.calls += 1;
        let (expires, batch_length) = (now + period, period / BATCHES_PER_PERIOD);
        match self.batches.back_mut().filter(|batch| now - batch.began < batch_length) {
            Some(batch) => *batch = Batch { expires, calls: batch.calls + 1, ..*batch },
            None => self.batches.push_back(Batch { began: now, expires, calls: 1 }),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn rate(id: u64, calls: u64, seconds: u64) -> Rate {
        Rate { calls: calls.try_into().unwrap(), period: Period::seconds(seconds), id }
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_frees_its_place_one_period_later() {
        let (rate_limiter, user) = (RateLimiter::default(), "ada".into());
        let call = || rate_limiter.check_and_count(&user, [rate(1, 2, 60)].into_iter());
        call().unwrap();
        advance(Duration::from_secs(45)).await;
        call().unwrap();
        assert_eq!(
            call().unwrap_err().to_string(),
            "The rate limit of 2 calls in 1m is used up. Retry in 15s"
        );
        advance(Duration::from_secs(15)).await;
        call().unwrap();
        assert!(call().unwrap_err().to_string().ends_with("Retry in 45s"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_call_counts_against_no_limit() {
        let (rate_limiter, user) = (RateLimiter::default(), "ada".into());
        let (wide, narrow) = (rate(1, 2, 60), rate(2, 1, 60));
        rate_limiter.check_and_count(&user, [wide, narrow].into_iter()).unwrap();
        rate_limiter.check_and_count(&user, [wide, narrow].into_iter()).unwrap_err();
        rate_limiter.check_and_count(&user, [wide].into_iter()).unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn memory_is_bounded_however_many_call() {
        let (rate_limiter, busy) = (RateLimiter::default(), "busy".into());
        for n in 0..10_000 {
            rate_limiter.check_and_count(&busy, [rate(1, u64::MAX, 60)].into_iter()).unwrap();
            rate_limiter
                .check_and_count(&n.to_string().into(), [rate(2, 1, 1)].into_iter())
                .unwrap();
            advance(Duration::from_millis(10)).await;
        }
        assert!(rate_limiter.users.len() <= MIN_USERS_TO_SWEEP);
        assert!(
            rate_limiter.users.get(&busy).unwrap()[0].batches.len()
                <= BATCHES_PER_PERIOD as usize + 1
        );
    }
}
