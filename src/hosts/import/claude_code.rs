//! Imports Claude Code's `deny` and `ask` permissions.
//!
//! Claude Code keeps them in separate files, under tool names that change behind the gateway.

use std::{fs, io, path::Path};

use serde_json::Value;

use super::Candidate;
use crate::{
    config::ExposedName,
    hosts::{
        host::claude_settings,
        json::{self, add_unique, strings},
    },
};

/// The contents of the user's and the project's settings files.
#[derive(Default)]
pub(crate) struct Permissions {
    settings: Vec<Value>,
    /// The path and the error of each file that could not be read.
    unreadable: Vec<String>,
}

impl Permissions {
    pub(crate) fn read(project: Option<&Path>) -> Self {
        let in_project = [".claude/settings.json", ".claude/settings.local.json"]
            .map(|file| project.map(|project| project.join(file)));
        let mut permissions = Self::default();
        for path in in_project.into_iter().flatten().chain([claude_settings()]) {
            let settings = match fs::read_to_string(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => Err(error.into()),
                Ok(text) => json::parse(text.trim_start_matches('\u{feff}')),
            };
            match settings {
                Ok(settings) => permissions.settings.push(settings.into()),
                Err(why) => permissions.unreadable.push(format!("{}: {why}", path.display())),
            }
        }
        permissions
    }

    /// Adds the permissions that concern `server` to its `deny` and `confirm` lists.
    pub(crate) fn apply(&self, server: &mut Candidate) {
        let Ok(table) = &mut server.settings else { return };
        let whole = format!("mcp__{}", server.name.replace(|c| !ExposedName::allows(c), "_"));
        // A rule names one tool as `mcp__SERVER__TOOL`, or all of them as `mcp__SERVER`.
        let tool_pattern = |rule: &str| match rule.strip_prefix(&whole)? {
            "" => Some("*".to_owned()),
            rest => rest.strip_prefix("__").map(str::to_owned),
        };
        for (host_key, key) in [("deny", "deny"), ("ask", "confirm")] {
            let lists = self.settings.iter().map(|file| &file["permissions"][host_key]);
            add_unique(table, key, lists.flat_map(strings).filter_map(tool_pattern));
        }
        let note = |error| format!("not carried over: the permissions in {error}");
        server.notes.extend(self.unreadable.iter().map(note));
    }
}
