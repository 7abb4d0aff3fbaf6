//! Durations in the config.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{SignedDuration, Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use super::scalar::Scalar;

/// A duration, written as a number of seconds or as text: `"90s"`, `"5m"`, `"1h 30m"` or `"30d"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String", extend("type" = ["string", "number"]))]
pub struct Period(pub Duration);

impl Period {
    /// A period that is longer than any process runs, but can be added to any clock without
    /// overflow.
    pub const FOREVER: Self = Self::seconds(100 * 365 * 24 * 3600);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let with_unit = || {
            let span: Span = text.trim().parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        };
        let seconds = text.parse().ok().and_then(|secs| Duration::try_from_secs_f64(secs).ok());
        let duration = seconds.or_else(with_unit).filter(|duration| !duration.is_zero());
        let invalid =
            r#"not a length of time above zero; write seconds, or "90s", "5m", "2h", "30d""#;
        Ok(Self(duration.ok_or(invalid)?).min(Self::FOREVER))
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scalar::deserialize(deserializer)?.0.parse().map_err(D::Error::custom)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX))
    }
}
