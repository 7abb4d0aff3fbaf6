//! Finds the exposed names of the tools that the servers' `confirm` lists match.

use indexmap::IndexMap;
use toml_edit::DocumentMut;

use crate::{
    catalog::{View, names, search},
    config::{Config, Server, Source},
};

/// The tools that a host must ask the user about before each call.
#[derive(Default)]
pub(crate) struct Approvals {
    /// Maps each tool's exposed name to whether the tool is read-only, if that is known.
    pub tools: IndexMap<String, Option<bool>>,
    /// The servers whose `confirm` has a wildcard, but whose tools have not been listed yet.
    pub unlisted: Vec<String>,
}

impl Approvals {
    /// Collects the tools to confirm. This includes the tools of servers that are down or disabled,
    /// and tools that are not approved yet, because they may be served later.
    pub(crate) fn of(view: &View) -> anyhow::Result<Self> {
        let mut approvals = Self::default();
        let is_confirmed = |mount: usize, original: &str| {
            view.mounts[mount].server.confirm.iter().any(|pattern| pattern.matches(original))
        };
        for (name, tool) in &view.tools {
            if is_confirmed(tool.mount, &tool.original.text().unwrap_or_default()) {
                approvals.tools.insert(name.clone(), Some(tool.is_read_only));
            }
        }
        for tool in view.hidden_tools.iter().filter(|tool| tool.awaits_approval) {
            if is_confirmed(tool.mount, &tool.original) {
                approvals.add_future_tool(&view.mounts[tool.mount].server, &tool.original);
            }
        }
        for server in &with_all_enabled(&view.config.source)?.servers {
            let is_listed =
                view.mount_of(server.name()).is_some_and(|at| view.mounts[at].validated.is_some());
            if !is_listed && view.filter().may_allow_prefix(&names::qualified(server, "")) {
                approvals.add_unlisted_server(server);
            }
        }
        Ok(approvals)
    }

    /// Adds the exact names in the `confirm` of a server whose tools have not been listed.
    fn add_unlisted_server(&mut self, server: &Server) {
        let patterns = server.confirm.iter().map(ToString::to_string);
        let (wild, plain): (Vec<_>, _) = patterns.partition(|it| it.contains(['*', '?']));
        self.unlisted.extend((!wild.is_empty()).then(|| server.name().to_owned()));
        plain.iter().for_each(|original| self.add_future_tool(server, original));
    }

    /// Adds a tool that is not served yet.
    fn add_future_tool(&mut self, server: &Server, original: &str) {
        let chosen = server.tools.get(original).and_then(|tool| tool.get_ref().name.clone());
        let wanted = chosen.map_or_else(|| names::preferred(server, original), |name| name.0);
        let name = names::Namer::default().assign(&wanted, &names::qualified(server, original));
        self.tools.insert(name, None);
    }

    /// Returns the tool names for the host's config. In search mode these include the call tools,
    /// because the host sees only the call tool that a call goes through.
    pub(crate) fn names(&self, is_search_mode: bool) -> Vec<String> {
        let is_unknown = !self.unlisted.is_empty();
        let may_be_read_only = is_unknown || self.tools.values().any(|it| *it != Some(false));
        let call_tools = [
            (search::CALL, is_unknown || !self.tools.is_empty()),
            (search::CALL_READ_ONLY, may_be_read_only),
        ];
        let call_tools =
            call_tools.into_iter().filter(|(_, is_needed)| is_search_mode && *is_needed);
        // A profile in search mode may still list some tools directly.
        call_tools.map(|(name, _)| name.to_owned()).chain(self.tools.keys().cloned()).collect()
    }
}

fn with_all_enabled(source: &Source) -> anyhow::Result<Config> {
    let mut document: DocumentMut = source.text.parse()?;
    let servers = document.get_mut("servers").and_then(|servers| servers.as_table_like_mut());
    for (_, server) in servers.into_iter().flat_map(|servers| servers.iter_mut()) {
        server.as_table_like_mut().map(|server| server.remove("enabled"));
    }
    Ok(Source { text: document.to_string(), ..source.clone() }.parse_allowing_unset()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_search_mode_the_call_tools_are_confirmed() {
        let names = |is_read_only| {
            Approvals { tools: [("t".into(), is_read_only)].into(), unlisted: Vec::new() }
                .names(true)
        };
        assert_eq!(names(Some(false)), ["call_tool", "t"]);
        assert_eq!(names(Some(true)), ["call_tool", "call_read_only_tool", "t"]);
        assert_eq!(names(None), ["call_tool", "call_read_only_tool", "t"]);
        assert!(Approvals::default().names(true).is_empty());
    }
}
