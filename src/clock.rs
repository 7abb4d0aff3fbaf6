//! Timeouts that do not count the time during which the process was suspended.
//!
//! The OS clock keeps running during SIGSTOP, `docker pause` or a snapshot of the machine. After
//! that, an ordinary timer fires immediately, although the reply is already waiting or the server
//! was suspended too.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A timer that fires this late shows that the process was not running.
const SUSPENSION_THRESHOLD: Duration = Duration::from_millis(500);
/// A timeout sleeps in this many steps, so a suspension changes its length by at most one step.
const STEPS: u32 = 16;

/// The error for a deadline that has passed.
#[derive(Debug)]
pub(crate) struct Elapsed;

/// The end of a timeout. It is postponed when the process is suspended while waiting for it.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    at: Instant,
    length: Duration,
}

impl Deadline {
    pub(crate) fn after(length: Duration) -> Self {
        Self::starting(Instant::now(), length)
    }

    pub(crate) fn starting(start: Instant, length: Duration) -> Self {
        Self { at: start + length, length }
    }

    /// Restarts the timeout at `start`, unless the deadline is already later than that would make
    /// it.
    pub(crate) fn renew(&mut self, start: Instant) {
        self.at = self.at.max(start + self.length);
    }

    pub(crate) fn has_passed(self, now: Instant) -> bool {
        self.at <= now
    }

    /// Waits until the deadline has passed.
    pub(crate) async fn wait(&mut self) {
        while !self.has_passed(Instant::now()) {
            step([self]).await;
        }
    }

    /// Runs `work` until the deadline.
    pub(crate) async fn run<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Elapsed> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = self.wait() => Err(Elapsed),
        }
    }
}

/// Sleeps for one step towards the earliest of `deadlines`. If the process was suspended during the
/// step, all of them are postponed by the time that the step took.
pub(crate) async fn step<const N: usize>(deadlines: [&mut Deadline; N]) {
    let began = Instant::now();
    let ends = deadlines.iter().map(|deadline| deadline.at.min(began + deadline.length / STEPS));
    let until = ends.min().unwrap_or(began).max(began);
    let _step = Step { began, until, deadlines };
    sleep_until(until).await;
}

/// A guard that postpones the deadlines if a step ended late. It does so on drop, because after a
/// suspension other work may finish first and cancel the sleep.
struct Step<'d, const N: usize> {
    began: Instant,
    until: Instant,
    deadlines: [&'d mut Deadline; N],
}

impl<const N: usize> Drop for Step<'_, N> {
    fn drop(&mut self) {
        let now = Instant::now();
        if now > self.until + SUSPENSION_THRESHOLD {
            self.deadlines.iter_mut().for_each(|deadline| deadline.at += now - self.began);
        }
    }
}

/// Like `tokio::time::timeout`, but does not count the time during which the process was suspended.
pub(crate) async fn timeout<T>(
    length: Duration,
    work: impl Future<Output = T>,
) -> Result<T, Elapsed> {
    Deadline::after(length).run(work).await
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::advance;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_timeout_lasts_its_length() {
        let began = Instant::now();
        timeout(MINUTE, pending::<()>()).await.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), 60);
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_of_a_suspension_does_not_count() {
        let began = Instant::now();
        let (outcome, ()) = tokio::join!(timeout(MINUTE, pending::<()>()), advance(10 * MINUTE));
        outcome.unwrap_err();
        assert_eq!(began.elapsed().as_secs(), 11 * 60);
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspension_does_not_count_even_if_the_work_wakes_first() {
        let mut deadline = Deadline::after(MINUTE);
        let work = deadline.run(tokio::time::sleep(MINUTE / 2));
        tokio::join!(work, advance(10 * MINUTE)).0.unwrap();
        assert!(!deadline.has_passed(Instant::now()));
    }
}
