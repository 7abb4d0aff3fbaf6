//! The audit log. Every call is recorded here before it is sent to a server.
//!
//! The journal is the source of truth: JSON Lines files, called segments, each with one writer and
//! a keyed hash chain. The index is a copy of the journal in SQL that answers queries. It can be
//! rebuilt at any time.
//!
//! `journal` is what the gateway calls, `limits` decides what may be written, `redact` decides what
//! a record keeps, and `segment` is the format on disk. `index` and `verify` read the segments.

mod adoption;
mod age;
mod call;
mod chain;
mod disk;
mod entry;
mod flood;
#[cfg(test)]
mod fuzz;
mod index;
mod journal;
mod limits;
mod line;
mod record;
mod redact;
mod retention;
mod segment;
mod sheet;
#[cfg(test)]
mod tests;
mod text;
mod upkeep;
mod verdict;
mod verify;
mod writer;

pub use self::{
    adoption::AdoptionPlan,
    call::{Call, CallId, Outcome},
    entry::Entry,
    flood::Source,
    index::{Dimension, Event, Filter, Index, Logged, Progress, Revision, Tally, moment},
    journal::Journal,
    segment::{Segment, utc_day},
    sheet::{CALL_COLUMNS, csv_cells},
    text::{brief, printable},
    verdict::{Fault, Verdict},
    writer::Unwritable,
};
