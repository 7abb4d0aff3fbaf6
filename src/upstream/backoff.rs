//! Exponential backoff between attempts to reach a failing server.

use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(250);

/// Returns the delay after this many consecutive failures. It doubles with each failure, up to
/// `cap`. Random jitter keeps several gateways from retrying at the same time.
pub(crate) fn delay(failures: u32, cap: Duration) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    (FIRST_DELAY * (1 << doublings.min(16))).min(cap).mul_f32(0.5 + fastrand::f32() / 2.0)
}
