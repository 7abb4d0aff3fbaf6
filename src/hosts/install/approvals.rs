//! The tools that `confirm` covers, under the names that a host sees.

use indexmap::IndexMap;
use toml_edit::DocumentMut;

use crate::{
    catalog::{View, names},
    config::{Config, Server, Source},
};

/// Each tool, with whether it is read-only if that is known.
#[derive(Default)]
pub struct Approvals {
    pub tools: IndexMap<String, Option<bool>>,
    /// Servers with a pattern in `confirm` that cannot be turned into names until they have run.
    pub unlisted: Vec<String>,
}

impl Approvals {
    /// Also of the servers that are down or disabled, which may well run tomorrow.
    pub fn of(view: &View) -> anyhow::Result<Self> {
        let mut approvals = Self::default();
        for (name, item) in &view.tools {
            let server = &view.mounts[item.mount].server;
            let own = &item.uncut[names::uncut(server, "").len()..];
            if server.confirm.iter().any(|pattern| pattern.matches(own)) {
                let hints = item.definition.object().and_then(|tool| tool.object("annotations"));
                let is_read_only = hints.is_some_and(|hints| hints.flag("readOnlyHint"));
                approvals.tools.insert(name.clone(), Some(is_read_only));
            }
        }
        for server in &with_all_enabled(&view.config.source)?.servers {
            let is_listed =
                view.mount_of(server.name()).is_some_and(|at| view.mounts[at].stock.is_some());
            if !is_listed && view.filter().may_admit_from(&names::uncut(server, "")) {
                approvals.foresee(server);
            }
        }
        Ok(approvals)
    }

    fn foresee(&mut self, server: &Server) {
        let patterns = server.confirm.iter().map(ToString::to_string);
        let (wild, plain): (Vec<_>, _) = patterns.partition(|own| own.contains(['*', '?']));
        self.unlisted.extend((!wild.is_empty()).then(|| server.name().to_owned()));
        for own in plain {
            let chosen = server.tools.get(&own).and_then(|tool| tool.get_ref().name.clone());
            let wanted = chosen.map_or_else(|| names::wanted(server, &own), |name| name.0);
            self.tools
                .insert(names::Namer::default().claim(&wanted, &names::uncut(server, &own)), None);
        }
    }

    /// In search mode, a host sees only the call tool that a call goes through.
    pub fn names(&self, is_search_mode: bool) -> Vec<String> {
        let is_unknown = !self.unlisted.is_empty();
        let may_be_read_only = is_unknown || self.tools.values().any(|it| *it != Some(false));
        let call_tools = [
            ("call_tool", is_unknown || !self.tools.is_empty()),
            ("call_read_only_tool", may_be_read_only),
        ];
        let call_tools =
            call_tools.into_iter().filter(|(_, is_needed)| is_search_mode && *is_needed);
        // A profile may keep some tools listed beside them.
        call_tools.map(|(name, _)| name.to_owned()).chain(self.tools.keys().cloned()).collect()
    }
}

fn with_all_enabled(source: &Source) -> anyhow::Result<Config> {
    let mut document: DocumentMut = source.text.parse()?;
    let servers = document.get_mut("servers").and_then(|servers| servers.as_table_like_mut());
    for (_, server) in servers.into_iter().flat_map(|servers| servers.iter_mut()) {
        server.as_table_like_mut().map(|server| server.remove("enabled"));
    }
    Ok(Source { text: document.to_string(), ..source.clone() }.as_if_variables_were_set()?)
}
