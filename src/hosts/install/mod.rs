//! Adds the gateway to a host. [`Entry::snippet`] gives the text to paste, and [`Entry::install`]
//! edits the host's files.

mod approvals;
mod entry;
mod files;
mod local;

pub(crate) use self::{
    approvals::Approvals,
    entry::{Entry, EntryTransport, Variable},
};
