//! The gateway's one entry in a host: [`Entry::snippet`] to paste, or [`Entry::install`] to edit
//! the host's files.

mod approvals;
mod entry;
mod files;
mod local;

pub use self::{
    approvals::Approvals,
    entry::{Entry, Reach, Variable},
    files::Change,
};
