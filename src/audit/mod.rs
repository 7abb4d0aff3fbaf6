//! No call without a record.
//!
//! The journal is the record: JSON Lines in segments, each with one writer and a keyed hash chain.
//! The index is a copy of it in SQL that answers queries, and can be rebuilt at any time.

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
