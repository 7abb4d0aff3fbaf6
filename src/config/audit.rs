//! `[audit]`: what the journal records, and for how long.

use std::sync::Arc;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use super::Period;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub enabled: bool,
    /// Whether to record arguments. Their size is recorded either way.
    pub arguments: bool,
    /// Whether to record the bodies of results.
    pub results: bool,
    /// What to mask, besides what always is.
    pub redact: Arc<[Redaction]>,
    /// Without it, nothing is ever deleted.
    #[serde(deserialize_with = "at_least_a_day")]
    pub keep: Option<Period>,
}

impl Default for Audit {
    fn default() -> Self {
        Self { enabled: true, arguments: true, results: false, redact: Arc::default(), keep: None }
    }
}

/// `90` and `"6m"` are seconds and minutes, and would wipe a log that was meant to last months.
fn at_least_a_day<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Period>, D::Error> {
    let keep = Period::deserialize(deserializer)?;
    if keep < Period::seconds(24 * 3600) {
        return Err(D::Error::custom(format_args!(r#"{keep} is less than a day; write "90d""#)));
    }
    Ok(Some(keep))
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Redaction(pub Regex);

impl TryFrom<String> for Redaction {
    type Error = String;

    fn try_from(pattern: String) -> Result<Self, String> {
        Regex::new(&pattern).map(Self).map_err(|error| {
            // The lines before the last quote the pattern, which may spell out a secret.
            let error = error.to_string();
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("not a regular expression: {why}")
        })
    }
}
