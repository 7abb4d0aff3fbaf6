//! Merges the lists of many servers into one view.
//!
//! Names are assigned before the profile applies, so a tool has the same name in every view.

mod named;
mod resources;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;

use super::{
    Mount, Namespace, Pins, View,
    names::{self, Namer},
    search, unmatched,
    validated::ValidatedListing,
};
use crate::{
    config::{Config, Filter, Profile, Rule, Server},
    wire::{Era, Json, ListKind, Object},
};

/// `servers` has the listing of each configured server, and whether the caller is offered it.
pub(super) fn merge(
    config: Arc<Config>,
    profile: Option<Arc<Profile>>,
    era: Era,
    servers: impl Iterator<Item = (Option<Arc<ValidatedListing>>, bool)>,
    pins: Arc<Pins>,
) -> View {
    let view = View {
        config: config.clone(),
        pins,
        profile: profile.clone(),
        mounts: Vec::new(),
        tools: IndexMap::new(),
        prompts: IndexMap::new(),
        instructions: None,
        unmatched_settings: Vec::new(),
        unmatched_rules: Vec::new(),
        app_aliases: HashMap::new(),
        hidden: HashSet::new(),
        hidden_tools: Vec::new(),
        lists: Vec::new(),
        index: OnceLock::new(),
    };
    let (labels, namers, uris, candidates) = Default::default();
    let profile = profile.as_deref();
    let filter = profile.map(Profile::filter).unwrap_or_default();
    let rules = profile.map_or(&[][..], |profile| &profile.rules);
    let mut merger = Merger { view, profile, filter, rules, era, labels, namers, uris, candidates };
    for (server, (validated, is_offered)) in config.servers.iter().zip(servers) {
        merger.mount(server, validated, is_offered);
    }
    merger.finish()
}

/// A view that is being built, one server at a time.
struct Merger<'a> {
    view: View,
    profile: Option<&'a Profile>,
    filter: Filter<'a>,
    rules: &'a [Arc<Rule>],
    era: Era,
    /// Assigns the URI prefixes of the servers.
    labels: Namer,
    /// One namer for tools, and one for prompts.
    namers: [Namer; 2],
    /// Resources and templates, by their exposed URI.
    uris: [IndexMap<String, Object>; 2],
    /// The qualified and the exposed name of every item that the profile could have allowed.
    candidates: Vec<(String, String)>,
}

impl Merger<'_> {
    /// Finds the profile's unmatched settings, and serializes the lists.
    fn finish(self) -> View {
        let Self { mut view, profile, uris, mut candidates, .. } = self;
        if let Some(profile) = profile {
            // A setting about a tool that its server's own `deny` hides is not misspelled.
            candidates.extend(view.hidden_tools.iter().map(|it| (it.name.clone(), String::new())));
            let (patterns, rules) =
                unmatched::of_profile(&view.config.source, profile, &candidates, &view.mounts);
            view.unmatched_settings.extend(patterns);
            view.unmatched_rules = rules;
        }
        let prompts = Json::array(view.prompts.values().map(|item| item.definition.clone()));
        let [resources, templates] = uris.map(|merged| Json::array(merged.into_values()));
        let lists = [listed_tools(&view), prompts, resources, templates];
        view.lists = lists.map(|list| (list.clone(), blake3::hash(list.as_bytes()))).into();
        view.instructions = instructions(&view.mounts);
        view
    }

    fn mount(
        &mut self,
        server: &Arc<Server>,
        validated: Option<Arc<ValidatedListing>>,
        is_offered: bool,
    ) {
        let is_granted =
            self.profile.is_some_and(|profile| profile.grants_resources_of(server.name()));
        let mut mount = Mount {
            server: server.clone(),
            namespace: Namespace::new(server, &mut self.labels),
            validated: validated.clone(),
            is_offered,
            is_reachable: is_offered
                && (is_granted || self.filter.may_allow_prefix(&names::qualified(server, ""))),
            is_visible: false,
            is_provisional: self.view.mounts.iter().any(|earlier| {
                earlier.is_offered
                    && earlier.validated.is_none()
                    && names::preferred(&earlier.server, "") == names::preferred(server, "")
            }),
            tool_count: 0,
            awaits_approval: false,
            warnings: Vec::new(),
            shows_resources: false,
            app_uris: HashSet::new(),
            listed_uris: HashSet::new(),
            templates: Vec::new(),
        };
        if let Some(validated) = validated {
            mount.warnings.clone_from(&validated.warnings);
            let before = self.candidates.len();
            for kind in [ListKind::Tools, ListKind::Prompts] {
                self.add_named(&mut mount, &validated, kind);
            }
            // A server's resources are shown only if the profile restricts none of its tools and
            // prompts. Otherwise they would be a way around the profile.
            let is_unrestricted = match &self.candidates[before..] {
                [] => {
                    !denies_everything(server, &validated)
                        && self.is_unrestricted(&names::qualified(server, ""), "")
                }
                all => {
                    all.iter().all(|(qualified, exposed)| self.is_unrestricted(qualified, exposed))
                }
            };
            mount.shows_resources =
                (is_granted || is_unrestricted) && validated.listing.capabilities.has("resources");
            mount.is_visible |= is_granted
                || is_unrestricted && self.candidates.len() == before
                || mount.shows_resources;
            self.add_resources(&mut mount, &validated);
            let unmatched = unmatched::of_server(&self.view.config.source, server, &validated);
            self.view.unmatched_settings.extend(unmatched);
        }
        self.view.mounts.push(mount);
    }

    /// Whether the profile allows an item, and has no rule that restricts its arguments.
    fn is_unrestricted(&self, qualified: &str, exposed: &str) -> bool {
        let restricts =
            |rule: &Arc<Rule>| !rule.conditions.is_empty() && rule.covers(qualified, exposed);
        self.filter.allows(qualified, exposed) && !self.rules.iter().any(restricts)
    }
}

/// Serializes the tool list. In search mode it has only the three meta tools, and the tools that
/// the profile always lists.
fn listed_tools(view: &View) -> Json {
    let Some(profile) = view.profile.as_ref().filter(|_| view.is_searched()) else {
        return Json::array(view.tools.values().map(|tool| tool.definition.clone()));
    };
    let listed = view.tools.iter().filter(|(name, tool)| {
        !search::is_meta_tool(name) && profile.always_lists(&tool.qualified, name)
    });
    let listed = listed.map(|(_, tool)| tool.definition.clone());
    Json::array(search::tools(&view.mounts).into_iter().chain(listed))
}

/// Whether a server's own `allow` and `deny` leave none of its tools and prompts.
fn denies_everything(server: &Server, validated: &ValidatedListing) -> bool {
    let filter = server.filter();
    let named = [ListKind::Tools, ListKind::Prompts].map(|kind| validated.entries(kind));
    let mut names = named.into_iter().flatten().map(|entry| &entry.key).peekable();
    match names.peek() {
        Some(_) => !names.any(|name| filter.allows(name, name)),
        None => !filter.may_allow_prefix(""),
    }
}

/// Joins the instructions of the visible servers, each under a heading.
fn instructions(mounts: &[Mount]) -> Option<String> {
    let sections = mounts.iter().filter(|mount| mount.is_visible).filter_map(|mount| {
        let text = mount.validated.as_ref()?.listing.instructions.as_deref();
        let text = text.filter(|text| !text.trim().is_empty())?;
        let naming = match names::common_start(&mount.server) {
            start if start.is_empty() => String::new(),
            start => format!(" (its tools start with {start})"),
        };
        Some(format!("# Server {}{naming}\n\n{text}", mount.server.name()))
    });
    Some(sections.collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty())
}
