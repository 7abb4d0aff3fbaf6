//! Many servers' lists into one view.
//!
//! Names are given out before the profile applies, so a tool has the same one in every view.

mod named;
mod resources;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;

use super::{
    HiddenTool, Item, Mount, Namespace, Pins, View,
    names::{self, Namer},
    search, unmatched,
    validated::ValidatedListing,
};
use crate::{
    config::{Config, Filter, Mode, Problem, Profile, Rule, Server},
    wire::{Era, Json, ListKind, Object},
};

pub(super) fn merge(
    config: Arc<Config>,
    profile: Option<Arc<Profile>>,
    era: Era,
    validated: Vec<Option<Arc<ValidatedListing>>>,
    pins: Arc<Pins>,
) -> View {
    let mut merger = Merger::new(&config, profile.as_deref(), era, &pins);
    for (server, validated) in config.servers.iter().zip(validated) {
        merger.mount(server, validated);
    }
    // A setting is not misspelled for being about a tool that its server's own `deny` hides.
    let hidden = merger.hidden_tools.iter().map(|tool| (tool.name.clone(), String::new()));
    merger.candidates.extend(hidden);
    let unmatched = merger.profile.map(|profile| {
        unmatched::of_profile(&config.source, profile, &merger.candidates, &merger.mounts)
    });
    let (idle_patterns, unmatched_rules) = unmatched.unwrap_or_default();
    merger.unmatched_settings.extend(idle_patterns);

    let Merger {
        mounts,
        items: [tools, prompts],
        uris: [resources, templates],
        app_aliases,
        hidden,
        hidden_tools,
        unmatched_settings,
        ..
    } = merger;
    let definitions = |items: &IndexMap<String, Arc<Item>>| {
        Json::array(items.values().map(|item| item.definition.clone()))
    };
    let listed_tools = match profile.as_deref().filter(|profile| profile.mode == Mode::Search) {
        None => definitions(&tools),
        Some(profile) => {
            let chosen = tools.iter().filter(|(name, tool)| {
                !search::is_own(name) && profile.always_lists(&tool.qualified, name)
            });
            Json::array(
                search::tools(&mounts)
                    .into_iter()
                    .chain(chosen.map(|(_, tool)| tool.definition.clone())),
            )
        }
    };
    let lists = [
        listed_tools,
        definitions(&prompts),
        Json::array(resources.into_values()),
        Json::array(templates.into_values()),
    ];
    let lists = lists.map(|list| (list.clone(), blake3::hash(list.as_bytes())));
    let instructions = instructions(&mounts);
    View {
        config,
        pins,
        profile,
        mounts,
        tools,
        prompts,
        instructions,
        unmatched_settings,
        unmatched_rules,
        app_aliases,
        hidden,
        hidden_tools,
        lists,
        index: OnceLock::new(),
    }
}

struct Merger<'a> {
    config: &'a Config,
    profile: Option<&'a Profile>,
    filter: Filter<'a>,
    rules: &'a [Arc<Rule>],
    pins: &'a Pins,
    era: Era,
    labels: Namer,
    /// For tools and for prompts, like `items`.
    namers: [Namer; 2],
    items: [IndexMap<String, Arc<Item>>; 2],
    /// Resources and templates, by their exposed URI.
    uris: [IndexMap<String, Object>; 2],
    /// The uncut and the exposed name of all that the profile had to choose from.
    candidates: Vec<(String, String)>,
    mounts: Vec<Mount>,
    app_aliases: HashMap<String, Option<Arc<Item>>>,
    hidden: HashSet<String>,
    hidden_tools: Vec<HiddenTool>,
    unmatched_settings: Vec<Problem>,
}

impl<'a> Merger<'a> {
    fn new(config: &'a Config, profile: Option<&'a Profile>, era: Era, pins: &'a Pins) -> Self {
        Self {
            pins,
            hidden_tools: Vec::new(),
            config,
            profile,
            filter: profile.map(Profile::filter).unwrap_or_default(),
            rules: profile.map_or(&[], |profile| &profile.rules),
            era,
            labels: Namer::default(),
            namers: Default::default(),
            items: Default::default(),
            uris: Default::default(),
            candidates: Vec::new(),
            mounts: Vec::new(),
            app_aliases: HashMap::new(),
            hidden: HashSet::new(),
            unmatched_settings: Vec::new(),
        }
    }

    fn mount(&mut self, server: &Arc<Server>, validated: Option<Arc<ValidatedListing>>) {
        let is_granted =
            self.profile.is_some_and(|profile| profile.grants_resources_of(server.name()));
        let mut mount = Mount {
            server: server.clone(),
            namespace: Namespace::claim(server, &mut self.labels),
            validated: validated.clone(),
            is_reachable: is_granted || self.filter.may_allow_prefix(&names::qualified(server, "")),
            is_visible: false,
            is_provisional: self.mounts.iter().any(|earlier| {
                earlier.validated.is_none()
                    && names::wanted(&earlier.server, "") == names::wanted(server, "")
            }),
            tool_count: 0,
            awaits_approval: false,
            notes: Vec::new(),
            shows_resources: false,
            app_uris: HashSet::new(),
            listed_uris: HashSet::new(),
            templates: Vec::new(),
        };
        if let Some(validated) = validated {
            mount.notes.clone_from(&validated.notes);
            let before = self.candidates.len();
            for kind in [ListKind::Tools, ListKind::Prompts] {
                self.add_named(&mut mount, &validated, kind);
            }
            // Otherwise its resources would be a way round the profile.
            let is_whole = match &self.candidates[before..] {
                [] => {
                    !denies_everything(server, &validated)
                        && self.leaves_whole(&names::qualified(server, ""), "")
                }
                all => all.iter().all(|(qualified, exposed)| self.leaves_whole(qualified, exposed)),
            };
            mount.shows_resources =
                (is_granted || is_whole) && validated.listing.capabilities.has("resources");
            mount.is_visible |=
                is_granted || is_whole && self.candidates.len() == before || mount.shows_resources;
            self.add_resources(&mut mount, &validated);
            self.unmatched_settings.extend(unmatched::of_server(
                &self.config.source,
                server,
                &validated,
            ));
        }
        self.mounts.push(mount);
    }

    fn leaves_whole(&self, qualified: &str, exposed: &str) -> bool {
        let narrows =
            |rule: &Arc<Rule>| !rule.conditions.is_empty() && rule.covers(qualified, exposed);
        self.filter.allows(qualified, exposed) && !self.rules.iter().any(narrows)
    }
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

fn instructions(mounts: &[Mount]) -> Option<String> {
    let sections = mounts.iter().filter(|mount| mount.is_visible).filter_map(|mount| {
        let text = mount
            .validated
            .as_ref()?
            .listing
            .instructions
            .as_deref()
            .filter(|text| !text.trim().is_empty())?;
        let naming = match names::common_start(&mount.server) {
            start if start.is_empty() => String::new(),
            start => format!(" (its tools start with {start})"),
        };
        Some(format!("# Server {}{naming}\n\n{text}", mount.server.name()))
    });
    Some(sections.collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty())
}
