//! Search mode: a model sees three tools, and finds and calls the others through them.

mod summary;

use std::sync::Arc;

use serde_json::json;

use super::{Item, Mount, View, index::Index};
use crate::wire::Json;

pub(crate) const SEARCH: &str = "search_tools";
/// There are two call tools, so that a host can allow the read-only one and still ask the user
/// about the other.
pub(crate) const CALL_READ_ONLY: &str = "call_read_only_tool";
pub(crate) const CALL: &str = "call_tool";

/// How many tools a search returns by default, and at most.
pub(crate) const DEFAULT_LIMIT: usize = 5;
pub(crate) const MAX_LIMIT: usize = 20;
/// The most servers that the search tool's description names.
const MAX_SERVERS_NAMED: usize = 100;

pub(crate) fn is_meta_tool(name: &str) -> bool {
    [SEARCH, CALL_READ_ONLY, CALL].contains(&name)
}

/// Returns the definitions of the three meta tools.
pub(super) fn tools(mounts: &[Mount]) -> [Json; 3] {
    let with_tools = mounts.iter().filter(|mount| mount.tool_count > 0);
    let mut servers: Vec<_> =
        with_tools.map(|mount| format!("{} ({})", mount.server.name(), mount.tool_count)).collect();
    if servers.len() > MAX_SERVERS_NAMED {
        servers.splice(MAX_SERVERS_NAMED.., ["and more".to_owned()]);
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
                "limit": { "type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT },
            },
            "required": ["query"],
        },
        "annotations": { "readOnlyHint": true, "openWorldHint": false },
    });
    let call_tool = |name, which, is_read_only| {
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
    let read_only = call_tool(CALL_READ_ONLY, "to be readOnly", true);
    [search, read_only, call_tool(CALL, "not to be readOnly", false)].map(Json::from)
}

impl View {
    /// Returns the best matching tools, best first. The first search builds the index, which takes
    /// a noticeable time for thousands of tools.
    pub(crate) fn search(&self, query: &str, limit: usize) -> Vec<(&String, &Arc<Item>)> {
        let index = self.index.get_or_init(|| {
            Index::new(self.tools.values().map(|tool| {
                let name = tool.original.text().unwrap_or_default().into_owned();
                let server = self.mounts[tool.mount].server.name();
                (server, name, tool.definition.object().unwrap_or_default())
            }))
        });
        let positions = index.search(query, limit).into_iter();
        positions.filter_map(|position| self.tools.get_index(position)).collect()
    }

    /// Returns the search results for the model: a summary of each match, or the full definition if
    /// the query is the name of a tool.
    pub(crate) fn describe(&self, query: &str, limit: usize) -> Json {
        if let Some(named) = self.tools.get(query.trim()) {
            return Json::array([summary::full(named)]);
        }
        Json::array(self.search(query, limit).into_iter().map(|(_, tool)| summary::abridged(tool)))
    }
}
