//! Many servers' lists into one view.
//!
//! Names are given out before the profile applies, so a tool has the same one in every view.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;

use super::{
    Item, Mount, Namespace, Pins, View, idle,
    names::{self, Namer},
    schema, search,
    stock::{Entry, Stock, key_of},
    uris::is_app,
    view::{Hidden, TemplateMatcher},
};
use crate::{
    config::{Config, Filter, Launch, Mode, Problem, Profile, Rule, Server, ToolOverride},
    wire::{Era, Json, ListKind, Object, meta::META},
};

const NAMED: [ListKind; 2] = [ListKind::Tools, ListKind::Prompts];

pub(super) fn merge(
    config: Arc<Config>,
    profile: Option<Arc<Profile>>,
    era: Era,
    stocks: Vec<Option<Arc<Stock>>>,
    pins: &Pins,
) -> View {
    let mut merger = Merger::new(&config, profile.as_deref(), era, pins);
    for (server, stock) in config.servers.iter().zip(stocks) {
        merger.mount(server, stock);
    }
    let idle = merger.profile.map(|profile| {
        idle::of_profile(&config.source, profile, &merger.candidates, &merger.mounts)
    });
    let (idle_patterns, idle_rules) = idle.unwrap_or_default();
    merger.idle_settings.extend(idle_patterns);

    let Merger {
        mounts,
        items: [tools, prompts],
        uris: [resources, templates],
        app_aliases,
        hidden,
        hidden_tools,
        idle_settings,
        ..
    } = merger;
    let definitions = |items: &IndexMap<String, Arc<Item>>| {
        Json::array(items.values().map(|item| item.definition.clone()))
    };
    let listed_tools = match profile.as_deref().filter(|profile| profile.mode == Mode::Search) {
        None => definitions(&tools),
        Some(profile) => {
            let chosen = tools
                .iter()
                .filter(|(name, tool)| !search::is_own(name) && profile.lists(&tool.uncut, name));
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
        profile,
        mounts,
        tools,
        prompts,
        instructions,
        idle_settings,
        idle_rules,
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
    hidden_tools: Vec<Hidden>,
    idle_settings: Vec<Problem>,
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
            idle_settings: Vec::new(),
        }
    }

    fn mount(&mut self, server: &Arc<Server>, stock: Option<Arc<Stock>>) {
        let is_granted =
            self.profile.is_some_and(|profile| profile.grants_resources_of(server.name()));
        let mut mount = Mount {
            server: server.clone(),
            namespace: Namespace::claim(server, &mut self.labels),
            stock: stock.clone(),
            is_reachable: is_granted || self.filter.may_admit_from(&names::uncut(server, "")),
            is_visible: false,
            is_provisional: self.mounts.iter().any(|earlier| {
                earlier.stock.is_none()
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
        if let Some(stock) = stock {
            mount.notes.clone_from(&stock.notes);
            let before = self.candidates.len();
            for kind in NAMED {
                self.add_named(&mut mount, &stock, kind);
            }
            // Otherwise its resources would be a way round the profile.
            let is_whole = match &self.candidates[before..] {
                [] => self.leaves_whole(&names::uncut(server, ""), ""),
                all => all.iter().all(|(uncut, exposed)| self.leaves_whole(uncut, exposed)),
            };
            mount.shows_resources =
                (is_granted || is_whole) && stock.listing.capabilities.has("resources");
            mount.is_visible |=
                is_granted || is_whole && self.candidates.len() == before || mount.shows_resources;
            self.add_resources(&mut mount, &stock);
            self.idle_settings.extend(idle::of_server(&self.config.source, server, &stock));
        }
        self.mounts.push(mount);
    }

    fn leaves_whole(&self, uncut: &str, exposed: &str) -> bool {
        let narrows = |rule: &Arc<Rule>| !rule.conditions.is_empty() && rule.covers(uncut, exposed);
        self.filter.admits(uncut, exposed) && !self.rules.iter().any(narrows)
    }

    fn add_named(&mut self, mount: &mut Mount, stock: &Stock, kind: ListKind) {
        let server = mount.server.clone();
        let is_tool = kind == ListKind::Tools;
        let position = self.mounts.len();
        let hide = |entry: &Entry, why, offset| {
            let (name, original) = (names::uncut(&server, &entry.key), entry.key.clone());
            is_tool.then_some(Hidden { name, mount: position, original, why, offset })
        };
        let overrides = |entry: &Entry| {
            server.tools.get(&entry.key).filter(|_| is_tool).map(|tool| tool.get_ref())
        };
        // Only over modern HTTP do these annotations become headers, and then they must be valid.
        let needs_headers = stock.listing.revision.is_modern()
            && matches!(server.backend.launch, Ok(Launch::Remote(_)));
        let entries = stock.entries(kind).iter().filter(|entry| {
            if let Some((why, offset)) = server.filter().objection(&entry.key, &entry.key) {
                self.hidden_tools.extend(hide(entry, why, offset));
            } else if let (Err(why), true) = (&entry.header_params, needs_headers) {
                mount.notes.push(format!("tool {:?} is withheld: {why}", entry.key));
            } else {
                return true;
            }
            false
        });
        let entries: Vec<_> = entries.map(|entry| (entry, overrides(entry))).collect();
        let exposed = name_all(&mut self.namers[kind as usize], mount, &entries);

        let mut shown = Vec::new();
        for ((entry, overrides), exposed) in entries.into_iter().zip(exposed) {
            let uncut = names::uncut(&server, &entry.key);
            self.candidates.push((uncut.clone(), exposed.clone()));
            let is_read_only = entry
                .definition
                .object("annotations")
                .is_some_and(|hints| hints.flag("readOnlyHint"));
            let read_only =
                self.profile.and_then(Profile::read_only).filter(|_| is_tool && !is_read_only);
            let mut objection = self.filter.objection(&uncut, &exposed);
            objection = objection
                .or(read_only.map(|offset| ("it is not annotated as read-only".into(), offset)));
            if objection.is_none()
                && is_tool
                && server.is_pinned
                && !self.pins.approves(server.name(), &entry.definition)
            {
                let why = "it is new or has changed, and awaits `mcpbay approve`";
                mount.notes.push(format!("tool {:?} is withheld: {why}", entry.key));
                (mount.awaits_approval, mount.is_visible) = (true, true);
                objection = Some((why.into(), server.offset));
            }
            if let Some((why, offset)) = objection {
                self.hidden.insert(exposed);
                self.hidden_tools.extend(hide(entry, why, offset));
                continue;
            }
            let mut definition = entry.definition.clone().with("name", &*exposed);
            if let Some(description) = overrides.and_then(|tool| tool.description.as_deref()) {
                definition.set("description", description);
            }
            if self.era == Era::Legacy {
                schema::fit_for_legacy(&mut definition);
            }
            expose_app(&mut definition, mount);
            let header_params = entry.header_params.clone().unwrap_or_default();
            let rules = self.rules.iter().filter(|rule| rule.covers(&uncut, &exposed));
            let item = Item {
                rules: rules.cloned().collect(),
                mount: self.mounts.len(),
                original: entry.key.as_str().into(),
                uncut,
                definition: definition.into(),
                is_read_only,
                header_params,
            };
            let item = Arc::new(item);
            shown.push((&entry.key, item.clone()));
            self.items[kind as usize].insert(exposed, item);
        }
        mount.is_visible |= !shown.is_empty();
        if is_tool {
            mount.tool_count = shown.len();
            for (original, item) in shown.into_iter().filter(|_| !mount.app_uris.is_empty()) {
                self.app_aliases
                    .entry(original.clone())
                    .and_modify(|ambiguous| *ambiguous = None)
                    .or_insert(Some(item));
            }
        }
    }

    fn add_resources(&mut self, mount: &mut Mount, stock: &Stock) {
        for (kind, merged) in
            [ListKind::Resources, ListKind::Templates].into_iter().zip(&mut self.uris)
        {
            for Entry { key, definition, .. } in stock.entries(kind) {
                if !mount.shows_resources && !mount.app_uris.contains(key) {
                    continue;
                }
                let choices = [mount.namespace.expose(key), mount.namespace.qualify(key)];
                let Some(exposed) = choices.into_iter().find(|uri| !merged.contains_key(&**uri))
                else {
                    mount.notes.push(format!("{key:?} is withheld: an earlier server has that URI, and this one has no prefix"));
                    continue;
                };
                merged
                    .insert(exposed.to_string(), definition.clone().with(key_of(kind), &*exposed));
                mount.listed_uris.insert(key.clone());
                mount
                    .templates
                    .extend((kind == ListKind::Templates).then(|| template_matcher(key)));
            }
        }
    }
}

/// Chosen names go first, then those that need no change, and the server's order never matters.
fn name_all(
    namer: &mut Namer,
    mount: &mut Mount,
    entries: &[(&Entry, Option<&ToolOverride>)],
) -> Vec<String> {
    let wishes = entries.iter().enumerate().map(|(index, (entry, overrides))| {
        let chosen = overrides.and_then(|tool| tool.name.as_ref()).map(|name| name.0.clone());
        let is_automatic = chosen.is_none();
        let wanted = chosen.unwrap_or_else(|| names::wanted(&mount.server, &entry.key));
        (is_automatic, !names::is_valid(&wanted), &entry.key, wanted, index)
    });
    let mut wishes: Vec<_> = wishes.collect();
    wishes.sort_unstable();
    let mut names = vec![String::new(); entries.len()];
    for (_, is_invalid, original, wanted, index) in wishes {
        names[index] = namer.claim(&wanted, &names::uncut(&mount.server, original));
        if !is_invalid && names[index] != wanted {
            mount.notes.push(format!("{original:?} is served as `{}`, because hosts would confuse `{wanted}` with another name", names[index]));
        }
    }
    names
}

/// Points a tool at its app's page under the page's exposed URI.
fn expose_app(tool: &mut Object, mount: &mut Mount) {
    let mut expose = |holder: &mut Object, key: &str| {
        if let Some(uri) = holder.text(key).filter(|uri| is_app(uri)).map(String::from) {
            holder.set(key, &*mount.namespace.expose(&uri));
            mount.app_uris.insert(uri);
        }
    };
    tool.edit(META, |meta| {
        meta.edit("ui", |ui| expose(ui, "resourceUri"));
        expose(meta, "ui/resourceUri");
    });
}

fn template_matcher(template: &str) -> TemplateMatcher {
    let literals: Vec<_> = template.split(['{', '}']).step_by(2).collect();
    TemplateMatcher::new(&literals.join("\0"))
}

fn instructions(mounts: &[Mount]) -> Option<String> {
    let sections = mounts.iter().filter(|mount| mount.is_visible).filter_map(|mount| {
        let text = mount
            .stock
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
