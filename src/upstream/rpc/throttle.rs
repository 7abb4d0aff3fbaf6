//! Keeps a server that floods its output from taking the CPU from other calls.
//!
//! Reading replies is not limited. All other reading has a time allowance, which is large while the
//! server works on a request. When the allowance is used up, the reader pauses, so that the
//! server's own writes block.

use std::{
    future::poll_fn,
    ops::ControlFlow::{Break, Continue},
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// The time that reading may take.
struct Allowance {
    /// The time that a server may use at once after it has been quiet.
    burst: Duration,
    /// After the burst, the server gets `1 / share` of a thread's time.
    share: u32,
}

const WHILE_IDLE: Allowance = Allowance { burst: Duration::from_millis(100), share: 20 };
/// Much output during a request is normal, for example from a build. This allows millions of lines.
const DURING_REQUEST: Allowance = Allowance { burst: Duration::from_secs(3), share: 4 };
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// A generous estimate of the time that reading a reply takes: a fixed part, and a part per byte.
const NANOS_PER_REPLY: u64 = 200_000;
const NANOS_PER_BYTE: u64 = 10;

#[derive(Default)]
pub(crate) struct Throttle {
    /// The estimated nanoseconds spent on reading replies so far. They are not charged.
    credit: AtomicU64,
    disabled: CancellationToken,
}

impl Throttle {
    pub(crate) fn credit_reply(&self, bytes: usize) {
        self.credit.fetch_add(NANOS_PER_REPLY + NANOS_PER_BYTE * bytes as u64, Relaxed);
    }

    /// Ends the current pause, and turns off all later ones.
    pub(crate) fn disable(&self) {
        self.disabled.cancel();
    }

    /// Runs a future that reads from the server, with pauses whenever it has used up its allowance.
    pub(crate) async fn run<T>(
        &self,
        reader: impl Future<Output = T>,
        has_request: impl Fn() -> bool,
    ) -> T {
        let mut reader = pin!(reader);
        // For each allowance, the time at which the work so far would end at the allowed rate.
        let mut busy_until = [Instant::now(); 2];
        let mut credit = self.credit.load(Relaxed);
        loop {
            let until_pause = poll_fn(|context| {
                let (began, has_request) = (Instant::now(), has_request());
                if let Poll::Ready(output) = reader.as_mut().poll(context) {
                    return Poll::Ready(Break(output));
                }
                let before = std::mem::replace(&mut credit, self.credit.load(Relaxed));
                let credited = Duration::from_nanos(credit.wrapping_sub(before));
                let Allowance { burst, share } =
                    if has_request { DURING_REQUEST } else { WHILE_IDLE };
                let busy_until = &mut busy_until[usize::from(has_request)];
                let (now, burst_time) = (Instant::now(), burst * share);
                let backlog = busy_until.saturating_duration_since(began) + (now - began) * share;
                *busy_until =
                    began + backlog.saturating_sub(credited * share).min(burst_time + MAX_PAUSE);
                if *busy_until > now + burst_time && !self.disabled.is_cancelled() {
                    Poll::Ready(Continue(*busy_until - burst_time))
                } else {
                    Poll::Pending
                }
            });
            match until_pause.await {
                Break(output) => return output,
                Continue(at) => self.disabled.run_until_cancelled(sleep_until(at)).await,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Runs 1 ms polls for a total of `seconds`, and returns the seconds of pauses between them.
    async fn pauses(
        throttle: &Throttle,
        seconds: u64,
        each_poll: impl Fn(),
        has_request: bool,
    ) -> u64 {
        let began = Instant::now();
        let reader = async {
            for _ in 0..1000 * seconds {
                each_poll();
                // This moves the clock within the poll.
                tokio::time::advance(Duration::from_millis(1)).now_or_never();
                tokio::task::yield_now().await;
            }
        };
        throttle.run(reader, || has_request).await;
        began.elapsed().as_secs() - seconds
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_gets_a_twentieth_of_the_time_and_replies_get_all_of_it() {
        let throttle = Throttle::default();
        assert!((16..=18).contains(&pauses(&throttle, 1, || {}, false).await));
        assert_eq!(pauses(&throttle, 1, || throttle.credit_reply(100_000), false).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn output_during_a_request_is_slowed_only_after_seconds_and_never_after_an_exit() {
        let throttle = Throttle::default();
        assert_eq!(pauses(&throttle, 3, || {}, true).await, 0);
        assert!((17..=19).contains(&pauses(&throttle, 10, || {}, true).await));
        throttle.disable();
        assert_eq!(pauses(&throttle, 1, || {}, false).await, 0);
    }
}
