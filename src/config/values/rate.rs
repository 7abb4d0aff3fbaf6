//! Rate limits in the config: a number of calls in a period, such as `"120/minute"`.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroU64,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{period::Period, scalar::Scalar};

/// A number of calls in a period, such as `"120/minute"`, `"1000/day"` or `"5/10s"`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(with = "Scalar")]
pub struct Rate {
    pub calls: NonZeroU64,
    pub period: Period,
    /// Identifies the limit's counter. The id stays the same across a reload.
    pub id: u64,
}

impl Rate {
    /// Sets the id, from the limit's numbers and from `scope`, which is what the limit applies to.
    pub fn with_id(self, scope: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (scope, self.calls, self.period.0).hash(&mut hasher);
        Self { id: hasher.finish(), ..self }
    }
}

impl TryFrom<Scalar> for Rate {
    type Error = &'static str;

    fn try_from(Scalar(text): Scalar) -> Result<Self, Self::Error> {
        let parse = || {
            let (calls, period) = text.split_once('/')?;
            let period = period.trim();
            let period = period.parse().or_else(|_| format!("1 {period}").parse()).ok()?;
            Some(Self { calls: calls.trim().parse().ok()?, period, id: 0 })
        };
        parse().ok_or(r#"not a rate above zero; write "120/minute", "1000/day" or "5/10s""#)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.calls.get() == 1 { "" } else { "s" };
        write!(f, "{} call{plural} in {}", self.calls, self.period)
    }
}
