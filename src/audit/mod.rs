//! The audit log. Every call is recorded here before it is sent to a server.
//!
//! The journal is the source of truth: JSON Lines files, called segments, each with one writer and
//! a keyed hash chain. The index is a copy of the journal in SQL that answers queries. It can be
//! rebuilt at any time.
//!
//! `journal` is what the gateway calls, `limits` decides what may be written, `redact` decides what
//! a record keeps, and `segment` is the format on disk. `index` and `verify` read the segments.

mod call;
mod csv;
#[cfg(test)]
mod fuzz;
mod index;
mod journal;
mod limits;
mod project;
mod redact;
mod segment;
#[cfg(test)]
mod tests;
mod text;
mod verify;

pub(crate) use self::{
    call::CallId,
    csv::{CALL_COLUMNS, csv_cells},
    index::{CallStats, Event, LoggedCall, Progress, parse_time},
    journal::Entry,
    limits::Source,
    project::shorten_project,
    segment::{Segment, Unwritable, utc_day},
    text::format_duration,
    verify::{AdoptionPlan, VerifyReport},
};
pub use self::{
    call::{CallDetails, Outcome},
    index::{Dimension, Filter, Index},
    journal::Journal,
};
