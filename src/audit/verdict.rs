//! What a check of the journal has found.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use super::{Segment, adoption::Contents};

#[derive(Default)]
pub struct Verdict {
    pub segments: usize,
    pub records: u64,
    /// The segments that end in part of a line, as a crash may leave them.
    pub torn: Vec<Segment>,
    /// The first in each segment that has any, oldest first.
    pub faults: BTreeMap<Segment, Fault>,
    /// The segments under another key that are as they were when they were adopted, and whether
    /// each was checked with its own key then.
    pub adopted: BTreeMap<Segment, bool>,
    /// When the last of those was adopted.
    pub last_adoption: Option<Timestamp>,
    /// Why the index could not be asked which segments it has seen.
    pub index_error: Option<anyhow::Error>,
}

impl Verdict {
    /// Whether a segment is under another key, and has not been adopted.
    pub fn has_another_key(&self) -> bool {
        self.faults.values().any(|fault| matches!(fault, Fault::OtherKey(_)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Changed {
        record: u64,
    },
    Removed {
        record: u64,
    },
    Moved {
        record: u64,
        to: u64,
    },
    Repeated {
        record: u64,
        at: u64,
    },
    Cut {
        after: u64,
        bytes: u64,
    },
    Missing,
    /// No line of it is under this key, and it has not been adopted.
    OtherKey(Contents),
    /// The same, in a log that has been under this key alone, so that no gateway can have written it.
    Forged(Contents),
    ChangedSinceAdoption,
    /// Found only by a repair.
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
