//! No call without a record.
//!
//! The journal is the record: JSON Lines in segments, each with one writer and a keyed hash chain.
//! The index is a copy of it in SQL that answers queries, and can be rebuilt at any time.

mod call;
mod chain;
mod flood;
#[cfg(test)]
mod fuzz;
mod index;
mod journal;
mod line;
mod record;
mod redact;
mod segment;
mod sheet;
#[cfg(test)]
mod tests;
mod text;
mod upkeep;
mod verify;
mod writer;

pub use self::{
    call::{Call, CallId, Outcome},
    index::{Dimension, Event, Filter, Index, Logged, Progress, Revision, Tally, moment},
    journal::{Entry, Journal},
    segment::Segment,
    sheet::{CALL_COLUMNS, csv_cells},
    text::{brief, printable},
    verify::{Fault, Verdict},
    writer::Unwritable,
};
