//! Parses the records of the journal. `record.rs` builds them.

use std::mem;

use jiff::{Timestamp, civil::Date};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Checksum, LAST_LEGACY_NUMBER, Segment, record::VERSION};
use crate::{
    audit::{CallId, Outcome},
    store::storable,
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Segment,
    Call,
    Pause,
    End,
    Event,
    Expiry,
    Adoption,
}

/// A parsed record of any kind. One struct has the members of all kinds, because serde reads a
/// struct in one pass and a tagged enum in two.
#[derive(Deserialize)]
pub(crate) struct Line {
    v: u64,
    pub kind: Kind,
    pub time: Timestamp,
    #[serde(default)]
    pub id: CallId,
    pub user: Option<String>,
    /// Release 0.1.0 did not write this member.
    pub user_added_us: Option<i64>,
    #[serde(default)]
    pub client: String,
    pub project: Option<String>,
    pub profile: Option<String>,
    pub server: Option<String>,
    #[serde(default)]
    pub method: String,
    #[serde(default)]
    pub tool: String,
    pub arguments: Option<Box<RawValue>>,
    #[serde(default)]
    pub bytes_in: i64,
    pub trace_id: Option<String>,
    #[serde(default)]
    pub outcome: Outcome,
    pub duration_us: Option<i64>,
    pub bytes_out: Option<i64>,
    pub error: Option<String>,
    pub result: Option<Box<RawValue>>,
    #[serde(default)]
    pub event: String,
    #[serde(default)]
    pub detail: String,
    pub after: Option<String>,
    #[serde(default)]
    pub after_bytes: u64,
    #[serde(default)]
    pub sole_key: bool,
}

impl Line {
    /// The texts that a text search covers.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        let json = [&self.arguments, &self.result].into_iter().flatten().map(|json| json.get());
        let plain = self.trace_id.iter().chain(&self.error).chain([&self.tool, &self.client]);
        json.chain(plain.map(String::as_str))
    }

    /// Converts the texts that the index groups by or searches to the form in which it stores them.
    pub(crate) fn storable(mut self) -> Self {
        let optional = [
            &mut self.user,
            &mut self.project,
            &mut self.server,
            &mut self.trace_id,
            &mut self.error,
        ];
        for text in optional.into_iter().flatten().chain([&mut self.tool, &mut self.client]) {
            *text = storable(mem::take(text)).into_owned();
        }
        self
    }

    pub(crate) fn parse(line: &[u8]) -> anyhow::Result<Self> {
        let line: Self = serde_json::from_str(str::from_utf8(line)?)?;
        let version = line.v;
        anyhow::ensure!(
            version == VERSION,
            "it is in format {version}, which needs another mcpbay"
        );
        Ok(line)
    }
}

/// An `expiry` record, which says which segments retention has deleted.
#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(crate) struct Expiry {
    pub before: Date,
    /// The highest number of a deleted segment, so that the record cannot cover the loss of a later
    /// one. Release 0.1.0 did not write this member.
    pub last: Option<u32>,
}

impl Expiry {
    pub(crate) fn covers(&self, segment: &Segment) -> bool {
        segment.day < self.before && segment.number <= self.last.unwrap_or(LAST_LEGACY_NUMBER)
    }
}

/// An `adoption` record.
#[derive(Deserialize)]
pub(crate) struct Adoption {
    pub time: Timestamp,
    pub segment: String,
    #[serde(flatten)]
    pub checksum: Checksum,
    /// Whether the segment was checked under its own key. If that key was lost, the segment was
    /// adopted without a check.
    pub checked: bool,
}
