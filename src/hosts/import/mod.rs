//! Imports the servers of a host's config into `gateway.toml`.
//!
//! [`read_file`] reads a host's file as plain data and converts each entry to a [`Candidate`].
//! [`merge()`] adds the new ones. Every setting that cannot be converted is reported.

mod cherry;
mod claude_code;
mod convert;
mod fields;
mod file;
mod merge;
mod variables;

use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) use self::{
    file::{read_file, read_text},
    merge::{ImportResult, Outcome, merge},
};
use super::{
    Host,
    json::{Members, strings},
};

/// A host's server, converted for import.
pub(crate) struct Candidate {
    pub name: String,
    /// The host, or `None` for the plain `mcpServers` format that many hosts share.
    pub host: Option<Host>,
    /// The server's table for `gateway.toml`, or the reason why it cannot be converted.
    settings: anyhow::Result<Members>,
    /// Notes for the user on settings that were not imported or should be checked.
    pub notes: Vec<String>,
}

impl Candidate {
    /// Whether the server can be imported and is not disabled.
    pub(crate) fn is_enabled(&self) -> bool {
        self.settings.as_ref().is_ok_and(|settings| !settings.contains_key("enabled"))
    }
}

/// Where an entry comes from, which affects how it is read.
#[derive(Clone, Copy)]
struct Origin<'a> {
    host: Option<Host>,
    project: Option<&'a Path>,
    /// The whole file.
    root: &'a Value,
}

impl Origin<'_> {
    /// Whether Gemini CLI's `mcp.excluded` or `mcp.allowed` list disables this server.
    fn excludes(self, name: &str) -> bool {
        let listed = |key| strings(&self.root["mcp"][key]).any(|listed| listed == name);
        listed("excluded") || self.root["mcp"]["allowed"].is_array() && !listed("allowed")
    }
}

/// Finds the hosts' config files: the user's own, and those of the project in the working folder.
pub(crate) fn find() -> anyhow::Result<Vec<(Host, PathBuf)>> {
    let mut found = Vec::new();
    for host in Host::all() {
        let project = host.project_file().map(std::path::absolute).transpose()?;
        found.extend([host.file()?].into_iter().chain(project).map(|path| (host, path)));
    }
    found.dedup();
    found.retain(|(_, path)| path.is_file());
    Ok(found)
}
