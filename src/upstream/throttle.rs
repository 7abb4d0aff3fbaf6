//! Keeps a server that floods its output from taking the CPU from other calls.
//!
//! Reading replies is free. All other reading gets a small share of one thread, and past that the
//! reader pauses, so that the server's own writes block.

use std::{
    future::poll_fn,
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

/// One part in this many of a thread's time.
const SHARE: u32 = 20;
/// How much time a quiet server saves up. It may use its share of that at once.
const SAVED: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A generous guess at the time that reading a reply takes: for each, and for each of its bytes.
const NANOS_PER_REPLY: u64 = 200_000;
const NANOS_PER_BYTE: u64 = 10;

#[derive(Default)]
pub(super) struct Throttle {
    /// The nanoseconds of reading that replies have paid for so far.
    credit: AtomicU64,
}

impl Throttle {
    pub fn credit_reply(&self, bytes: usize) {
        self.credit.fetch_add(NANOS_PER_REPLY + NANOS_PER_BYTE * bytes as u64, Relaxed);
    }

    /// Runs a future that reads from the server, with pauses whenever it has used up its share.
    pub async fn run<T>(&self, reader: impl Future<Output = T>) -> T {
        let mut reader = pin!(reader);
        // When the work so far would be done, if it had only ever had its share of the time.
        let mut busy_until = Instant::now();
        let mut credit = self.credit.load(Relaxed);
        loop {
            let until_over_share = poll_fn(|context| {
                let began = Instant::now();
                if let Poll::Ready(output) = reader.as_mut().poll(context) {
                    return Poll::Ready(Some(output));
                }
                let before = std::mem::replace(&mut credit, self.credit.load(Relaxed));
                let paid = Duration::from_nanos(credit.wrapping_sub(before));
                let now = Instant::now();
                let backlog = busy_until.saturating_duration_since(began) + (now - began) * SHARE;
                let backlog = backlog.saturating_sub(paid * SHARE).min(SAVED + LONGEST_PAUSE);
                busy_until = began + backlog;
                if busy_until > now + SAVED { Poll::Ready(None) } else { Poll::Pending }
            });
            match until_over_share.await {
                Some(output) => return output,
                None => sleep_until(busy_until - SAVED).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// The time that passes besides 1,000 polls of a millisecond each.
    async fn pauses(throttle: &Throttle, each_poll: impl Fn()) -> Duration {
        let began = Instant::now();
        let reader = async {
            for _ in 0..1000 {
                each_poll();
                // This moves the clock within the poll.
                tokio::time::advance(Duration::from_millis(1)).now_or_never();
                tokio::task::yield_now().await;
            }
        };
        throttle.run(reader).await;
        began.elapsed() - Duration::from_secs(1)
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_gets_a_twentieth_of_the_time_and_replies_get_all_of_it() {
        let throttle = Throttle::default();
        assert!((16..=18).contains(&pauses(&throttle, || {}).await.as_secs()));
        assert_eq!(pauses(&throttle, || throttle.credit_reply(100_000)).await, Duration::ZERO);
    }
}
