//! How long to leave a failing server alone.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);

/// Doubles with each failure up to `cap`. The jitter keeps gateways from retrying in step.
pub fn delay(failures: u32, cap: Duration) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    (FIRST * (1 << doublings.min(16))).min(cap).mul_f32(0.5 + fastrand::f32() / 2.0)
}
