//! Keeps a server that floods its output from taking the CPU from other calls.
//!
//! Reading replies is free. All other reading has an allowance of time, which is large while the
//! server works on a request. Past that the reader pauses, so that the server's own writes block.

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
    /// How much a server that has been quiet may use at once.
    burst: Duration,
    /// After that it gets one part in this many of a thread's time.
    share: u32,
}

const WHILE_IDLE: Allowance = Allowance { burst: Duration::from_millis(100), share: 20 };
/// A verbose build, say, is ordinary. This is enough for millions of lines.
const DURING_REQUEST: Allowance = Allowance { burst: Duration::from_secs(3), share: 4 };
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A generous guess at the time that reading a reply takes: for each, and for each of its bytes.
const NANOS_PER_REPLY: u64 = 200_000;
const NANOS_PER_BYTE: u64 = 10;

#[derive(Default)]
pub struct Throttle {
    /// The nanoseconds of reading that replies have paid for so far.
    credit: AtomicU64,
    lifted: CancellationToken,
}

impl Throttle {
    pub fn credit_reply(&self, bytes: usize) {
        self.credit.fetch_add(NANOS_PER_REPLY + NANOS_PER_BYTE * bytes as u64, Relaxed);
    }

    /// Ends all pauses, now and later.
    pub fn lift(&self) {
        self.lifted.cancel();
    }

    /// Runs a future that reads from the server, with pauses whenever it has used up its allowance.
    pub async fn run<T>(
        &self,
        reader: impl Future<Output = T>,
        has_request: impl Fn() -> bool,
    ) -> T {
        let mut reader = pin!(reader);
        // For each allowance: when the work so far would be done, with only its share of the time.
        let mut busy_until = [Instant::now(); 2];
        let mut credit = self.credit.load(Relaxed);
        loop {
            let until_pause = poll_fn(|context| {
                let (began, has_request) = (Instant::now(), has_request());
                if let Poll::Ready(output) = reader.as_mut().poll(context) {
                    return Poll::Ready(Break(output));
                }
                let before = std::mem::replace(&mut credit, self.credit.load(Relaxed));
                let paid = Duration::from_nanos(credit.wrapping_sub(before));
                let Allowance { burst, share } =
                    if has_request { DURING_REQUEST } else { WHILE_IDLE };
                let busy_until = &mut busy_until[usize::from(has_request)];
                let (now, saved) = (Instant::now(), burst * share);
                let backlog = busy_until.saturating_duration_since(began) + (now - began) * share;
                *busy_until =
                    began + backlog.saturating_sub(paid * share).min(saved + LONGEST_PAUSE);
                if *busy_until > now + saved && !self.lifted.is_cancelled() {
                    Poll::Ready(Continue(*busy_until - saved))
                } else {
                    Poll::Pending
                }
            });
            match until_pause.await {
                Break(output) => return output,
                Continue(at) => self.lifted.run_until_cancelled(sleep_until(at)).await,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// The seconds that pass besides `seconds` of polls of a millisecond each.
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
        throttle.lift();
        assert_eq!(pauses(&throttle, 1, || {}, false).await, 0);
    }
}
