//! The `[audit]` section: what the audit log records, and how long it is kept.

use std::sync::Arc;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use crate::config::Period;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub enabled: bool,
    /// Whether to record arguments. Their size is recorded either way.
    pub arguments: bool,
    /// Whether to record the bodies of results.
    pub results: bool,
    /// Regular expressions for more text to mask. Known secrets and recognized credentials are
    /// always masked.
    pub redact: Arc<[Redaction]>,
    /// How long records are kept, at least one day. If this is not set, they are never deleted.
    #[serde(deserialize_with = "at_least_a_day")]
    pub keep: Option<Period>,
}

impl Default for Audit {
    fn default() -> Self {
        Self { enabled: true, arguments: true, results: false, redact: Arc::default(), keep: None }
    }
}

/// Rejects a retention period of less than a day. `90` and `"6m"` mean seconds and minutes, and
/// would delete a log that was meant to be kept for months.
fn at_least_a_day<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Period>, D::Error> {
    let keep = Period::deserialize(deserializer)?;
    if keep < Period::seconds(24 * 3600) {
        return Err(D::Error::custom(format_args!(r#"{keep} is less than a day; write "90d""#)));
    }
    Ok(Some(keep))
}

// A regular expression for text that the audit log must mask.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Redaction(pub Regex);

impl TryFrom<String> for Redaction {
    type Error = anyhow::Error;

    fn try_from(pattern: String) -> anyhow::Result<Self> {
        Regex::new(&pattern).map(Self).map_err(|error| {
            // Only the last line is shown. The others quote the pattern, which may contain a
            // secret.
            let error = error.to_string();
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            anyhow::anyhow!("not a regular expression: {why}")
        })
    }
}
