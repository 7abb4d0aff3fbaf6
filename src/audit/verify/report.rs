//! The result of verifying the journal.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use crate::audit::segment::{Checksum, Segment};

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
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The record does not match its MAC.
    Changed { record: u64 },
    /// The record is not in the segment.
    Removed { record: u64 },
    /// The record is on the later line `to`.
    Moved { record: u64, to: u64 },
    /// The record appears again on line `at`.
    Repeated { record: u64, at: u64 },
    /// The segment is `bytes` too short, and ends with the record `after`.
    Cut { after: u64, bytes: u64 },
    /// The segment does not exist, and no expiry record covers it.
    Missing,
    /// No line of the segment is under the current key, and the segment has not been adopted.
    OtherKey(Checksum),
    /// Like `OtherKey`, but the state folder already accepted only the current key, so no gateway
    /// can have written the segment.
    Forged(Checksum),
    /// The segment does not match the checksum in its adoption record.
    ChangedSinceAdoption,
    /// The segment's size differs from the indexed size. Only `mcpbay key repair` checks this.
    NotAsIndexed,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed { record: 1 } => {
                write!(f, "record 1 was changed, or written under another name")
            }
            Self::Changed { record } => write!(f, "record {record} was changed"),
            Self::Removed { record } => write!(f, "record {record} was removed"),
            Self::Moved { record, to } => write!(f, "record {record} was moved to line {to}"),
            Self::Repeated { record, at } => write!(f, "record {record} is repeated on line {at}"),
            Self::Cut { after, bytes } => write!(f, "{bytes} bytes were cut after record {after}"),
            Self::Missing => write!(f, "the segment is missing"),
            Self::OtherKey(_) => write!(
                f,
                "it was written under another key; if that key was yours, run `mcpbay key repair`"
            ),
            Self::Forged(_) => write!(
                f,
                "it is not under this log's key, and appeared after that had become the only one; \
                 treat it as forged, and move it away"
            ),
            Self::NotAsIndexed => write!(f, "its size has changed since it was indexed"),
            Self::ChangedSinceAdoption => {
                write!(f, "it was changed after `mcpbay key repair` had adopted it")
            }
        }
    }
}
