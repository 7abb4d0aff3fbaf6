//! The result of verifying the journal.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::audit::segment::{Checksum, Segment};

const OR_RENAMED: &str = ", or written under another name";

/// What a verification of the journal has found.
#[derive(Default)]
pub struct VerifyReport {
    pub segments: usize,
    pub records: u64,
    /// The segments that end with an incomplete line, which a crash can cause.
    pub torn: Vec<Segment>,
    /// The first fault in each segment that has one, oldest segment first.
    pub faults: BTreeMap<Segment, Fault>,
    /// The adopted segments that are unchanged since their adoption, and whether each was checked
    /// under its own key at that time.
    pub adopted: BTreeMap<Segment, bool>,
    /// The time of the latest of those adoptions.
    pub last_adoption: Option<Timestamp>,
    /// The error, if the list of segments could not be read from the index.
    pub index_error: Option<anyhow::Error>,
}

impl VerifyReport {
    /// Whether a segment is under another key, and has not been adopted.
    pub fn has_another_key(&self) -> bool {
        self.faults.values().any(|fault| matches!(fault, Fault::OtherKey(_)))
    }
}

/// A way in which a segment differs from what was written. Records and lines count from one.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// The record does not match its MAC. The first MAC also covers the segment's name.
    #[error("record {record} was changed{}", if *.record == 1 { OR_RENAMED } else { "" })]
    Changed { record: u64 },
    #[error("record {record} was removed")]
    Removed { record: u64 },
    #[error("record {record} was moved to line {to}")]
    Moved { record: u64, to: u64 },
    #[error("record {record} is repeated on line {at}")]
    Repeated { record: u64, at: u64 },
    #[error("{bytes} bytes were cut after record {after}")]
    Cut { after: u64, bytes: u64 },
    /// The segment does not exist, and no expiry record covers it.
    #[error("the segment is missing")]
    Missing,
    /// No line of the segment is under the current key, and the segment has not been adopted.
    #[error("it was written under another key; if that key was yours, run `mcpbay key repair`")]
    OtherKey(Checksum),
    /// Like `OtherKey`, but the state folder already accepted only the current key, so no gateway
    /// can have written the segment.
    #[error(
        "it is not under this log's key, and appeared after that had become the only one; \
         treat it as forged, and move it away"
    )]
    Forged(Checksum),
    /// The segment does not match the checksum in its adoption record.
    #[error("it was changed after `mcpbay key repair` had adopted it")]
    ChangedSinceAdoption,
    /// The segment's size differs from the indexed size. Only `mcpbay key repair` checks this.
    #[error("its size has changed since it was indexed")]
    NotAsIndexed,
}
