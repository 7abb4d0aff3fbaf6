//! The time interval over which rates are measured.

use std::{
    thread,
    time::{Duration, Instant},
};

/// The shortest interval over which sysinfo reports CPU use.
const LENGTH: Duration = Duration::from_millis(200);

pub(crate) struct Window(Instant);

impl Window {
    pub(crate) fn open() -> Self {
        Self(Instant::now())
    }

    /// Blocks for what is left of the window, and returns how long it really lasted.
    pub(crate) fn close(self) -> Duration {
        thread::sleep(LENGTH.saturating_sub(self.0.elapsed()));
        self.0.elapsed()
    }
}
