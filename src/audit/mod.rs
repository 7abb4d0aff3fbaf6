//! No call without a record.
//!
//! The journal is the record: JSON Lines in segments, each with one writer and a keyed hash chain.
//! The index is a copy of it in SQL that answers queries, and can be rebuilt at any time.

mod call;
mod chain;
mod flood;
mod journal;
mod record;
mod redact;
mod segment;
mod text;
mod upkeep;
mod writer;

pub use self::{
    call::{Call, CallId, Outcome},
    journal::{Entry, Journal},
    writer::Unwritable,
};
