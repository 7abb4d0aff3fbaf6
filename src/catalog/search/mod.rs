//! Search mode: a model sees three tools, and finds and calls the others through them.

mod index;
mod summary;
mod words;

use std::sync::Arc;

use serde_json::json;

pub(super) use self::index::Index;
use super::{Item, Mount, View};
use crate::wire::Json;

pub const SEARCH: &str = "search_tools";
/// There are two, so that a host can approve one and still ask about the other.
pub const CALL_READ_ONLY: &str = "call_read_only_tool";
pub const CALL: &str = "call_tool";

pub const USUAL_LIMIT: usize = 5;
pub const HIGHEST_LIMIT: usize = 20;
const MOST_SERVERS_NAMED: usize = 100;

pub fn is_own(name: &str) -> bool {
    [SEARCH, CALL_READ_ONLY, CALL].contains(&name)
}

/// The definitions of the three.
pub(super) fn tools(mounts: &[Mount]) -> [Json; 3] {
    let with_tools = mounts.iter().filter(|mount| mount.tool_count > 0);
    let mut servers: Vec<_> =
        with_tools.map(|mount| format!("{} ({})", mount.server.name(), mount.tool_count)).collect();
    if servers.len() > MOST_SERVERS_NAMED {
        servers.splice(MOST_SERVERS_NAMED.., ["and more".to_owned()]);
    }
    let search = json!({
        "name": SEARCH,
        "description": format!(
            "Finds tools, which are not listed. Search here before saying that something cannot be done, \
             once for each step of a task. The servers, with their number of tools: {}.",
            servers.join(", "),
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "query": { "type": "string", "description": "What the tool should do, in a few words. A tool's exact name gives its whole definition." },
                "limit": { "type": "integer", "minimum": 1, "maximum": HIGHEST_LIMIT, "default": USUAL_LIMIT },
            },
            "required": ["query"],
        },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    });
    let caller = |name, which, is_read_only| {
        json!({
            "name": name,
            "description": format!("Calls a tool that {SEARCH} has found {which}."),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": { "type": "string" },
                    "arguments": { "type": "object", "description": "As the tool's inputSchema asks.", "additionalProperties": true },
                },
                "required": ["name"],
            },
            "annotations": { "readOnlyHint": is_read_only },
        })
    };
    [
        search,
        caller(CALL_READ_ONLY, "to be readOnly", true),
        caller(CALL, "not to be readOnly", false),
    ]
    .map(Json::from)
}

impl View {
    /// The first search builds the index, which for thousands of tools takes a moment.
    pub fn search(&self, query: &str, limit: usize) -> Vec<(&String, &Arc<Item>)> {
        let index = self.index.get_or_init(|| {
            Index::new(self.tools.values().map(|tool| {
                let name = tool.original.text().unwrap_or_default().into_owned();
                (
                    self.mounts[tool.mount].server.name(),
                    name,
                    tool.definition.object().unwrap_or_default(),
                )
            }))
        });
        index
            .search(query, limit)
            .into_iter()
            .filter_map(|position| self.tools.get_index(position))
            .collect()
    }

    /// What the model is told: each tool in brief, or the one that it named in full.
    pub fn describe(&self, query: &str, limit: usize) -> Json {
        match self.tools.get(query.trim()) {
            Some(named) => Json::array([summary::whole(named)]),
            None => Json::array(
                self.search(query, limit).into_iter().map(|(_, tool)| summary::abridged(tool)),
            ),
        }
    }
}
