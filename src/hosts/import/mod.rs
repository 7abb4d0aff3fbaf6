//! From a host's config to servers in `gateway.toml`.
//!
//! A [`HostFile`] is read as plain data, each of its entries becomes a [`Candidate`] in the
//! gateway's terms, and [`merge`] adds those that are new. Whatever is lost on the way is named.

mod cherry;
mod claude_code;
mod convert;
mod fields;
mod file;
mod merge;
mod variables;

use std::path::PathBuf;

pub use self::{
    file::HostFile,
    merge::{Arrival, Outcome, merge},
};
use super::{Host, json::Members};

/// One of a host's servers.
pub struct Candidate {
    pub name: String,
    pub host: Option<Host>,
    /// Its table in `gateway.toml`, or why it can have none.
    settings: Result<Members, String>,
    /// What did not carry over, or needs a look.
    pub notes: Vec<String>,
}

impl Candidate {
    /// Whether the host was running it.
    pub fn is_enabled(&self) -> bool {
        self.settings.as_ref().is_ok_and(|settings| !settings.contains_key("enabled"))
    }
}

/// The hosts' files that exist: the user's own, and those of the project in the working folder.
pub fn find() -> anyhow::Result<Vec<(Host, PathBuf)>> {
    let mut found = Vec::new();
    for host in Host::all() {
        let project = host.project_file().map(std::path::absolute).transpose()?;
        found.extend([host.file()?].into_iter().chain(project).map(|path| (host, path)));
    }
    found.dedup();
    found.retain(|(_, path)| path.is_file());
    Ok(found)
}
