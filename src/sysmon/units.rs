//! Quantities that are bare numbers in JSON and carry their unit in text.

use std::{
    fmt::{self, Display, Formatter},
    time::Duration,
};

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub(crate) struct Bytes(pub u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        ByteSize(self.0).fmt(f)
    }
}

// Bytes per second.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub(crate) struct Rate(pub u64);

impl Rate {
    pub(crate) fn over(window: Duration, bytes: u64) -> Self {
        Self((bytes as f64 / window.as_secs_f64()).round() as u64)
    }
}

impl Display for Rate {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}/s", Bytes(self.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, JsonSchema)]
pub(crate) struct Percent(pub f64);

impl Percent {
    pub(crate) fn rounded(percent: impl Into<f64>) -> Self {
        Self((percent.into() * 10.0).round() / 10.0)
    }

    pub(crate) fn of(part: u64, whole: u64) -> Self {
        Self::rounded(100.0 * part as f64 / whole.max(1) as f64)
    }
}

impl Display for Percent {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}%", self.0)
    }
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub(crate) struct Space {
    pub total_bytes: Bytes,
    pub used_bytes: Bytes,
    pub available_bytes: Bytes,
    pub used_percent: Percent,
}

impl Space {
    /// Computes the percentage as `df` does: reserved space counts as neither used nor available.
    pub(crate) fn new(total: u64, used: u64, available: u64) -> Self {
        Self {
            total_bytes: Bytes(total),
            used_bytes: Bytes(used),
            available_bytes: Bytes(available),
            used_percent: Percent::of(used, used.saturating_add(available)),
        }
    }

    /// Creates a space in which nothing is reserved. Returns `None` for a total of zero, which is
    /// how platforms report that the resource does not exist.
    pub(crate) fn unreserved(total: u64, used: u64) -> Option<Self> {
        (total > 0).then(|| Self::new(total, used, total.saturating_sub(used)))
    }
}

impl Display for Space {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} of {} used", self.used_bytes, self.total_bytes)?;
        write!(f, " ({}), {} available", self.used_percent, self.available_bytes)
    }
}
