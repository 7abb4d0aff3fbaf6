//! Adds one server's tools or prompts to a view: decides which are shown, and under what names.

use std::sync::Arc;

use super::{Merger, resources::expose_app};
use crate::{
    catalog::{
        HiddenTool, Item, Mount,
        names::{self, Namer},
        schema,
        validated::{Entry, ValidatedListing},
    },
    config::{Profile, Rule, ToolOverride},
    policy,
    wire::{Era, ListKind},
};

const UNAPPROVED: &str = "it is new or has changed, and awaits `mcpbay approve`";

/// An entry that its server's own settings allow.
struct AllowedEntry<'a> {
    entry: &'a Entry,
    overrides: Option<&'a ToolOverride>,
}

impl Merger<'_> {
    pub(super) fn add_named(
        &mut self,
        mount: &mut Mount,
        validated: &ValidatedListing,
        kind: ListKind,
    ) {
        let (server, position) = (mount.server.clone(), self.view.mounts.len());
        let is_tool = kind == ListKind::Tools;
        let hide = |entry: &Entry, (why, offset), awaits_approval| {
            let (name, original) = (names::qualified(&server, &entry.key), entry.key.clone());
            let mount = position;
            is_tool.then_some(HiddenTool { name, mount, original, why, offset, awaits_approval })
        };
        // These annotations become headers only over modern HTTP, so only there must they be valid.
        let needs_headers = validated.listing.revision.is_modern() && server.backend.is_remote();
        let mut entries = Vec::new();
        for entry in validated.entries(kind) {
            if let Some(exclusion) = server.filter().exclusion(&entry.key, &entry.key) {
                self.view.hidden_tools.extend(hide(entry, exclusion, false));
            } else if let (Err(why), true) = (&entry.header_params, needs_headers) {
                mount.warnings.push(format!("tool {:?} is withheld: {why}", entry.key));
            } else {
                let overrides = server.tools.get(&entry.key).filter(|_| is_tool);
                entries
                    .push(AllowedEntry { entry, overrides: overrides.map(|tool| tool.get_ref()) });
            }
        }
        let exposed = assign_names(&mut self.namers[kind as usize], mount, &entries);

        let mut shown = Vec::new();
        for (allowed, exposed) in entries.into_iter().zip(exposed) {
            let (entry, qualified) = (allowed.entry, names::qualified(&server, &allowed.entry.key));
            self.candidates.push((qualified.clone(), exposed.clone()));
            let exclusion = self.filter.exclusion(&qualified, &exposed).or_else(|| {
                let offset = self.profile.and_then(Profile::read_only).filter(|_| is_tool)?;
                (!is_read_only(entry)).then(|| ("it is not annotated as read-only".into(), offset))
            });
            if let Some(exclusion) = exclusion {
                self.view.hidden.insert(exposed);
                self.view.hidden_tools.extend(hide(entry, exclusion, false));
            } else if is_tool
                && server.is_pinned
                && !self.view.pins.approves(server.name(), &entry.definition)
            {
                mount.warnings.push(format!("tool {:?} is withheld: {UNAPPROVED}", entry.key));
                (mount.awaits_approval, mount.is_visible) = (true, true);
                self.view.hidden.insert(exposed);
                self.view.hidden_tools.extend(hide(
                    entry,
                    (UNAPPROVED.into(), server.offset),
                    true,
                ));
            } else {
                let item = Arc::new(self.item(mount, allowed, qualified, &exposed));
                shown.push((&entry.key, item.clone()));
                let items = if is_tool { &mut self.view.tools } else { &mut self.view.prompts };
                items.insert(exposed, item);
            }
        }
        mount.is_visible |= !shown.is_empty();
        if is_tool {
            mount.tool_count = shown.len();
            for (original, item) in shown.into_iter().filter(|_| !mount.app_uris.is_empty()) {
                let alias = self.view.app_aliases.entry(original.clone());
                alias.and_modify(|ambiguous| *ambiguous = None).or_insert(Some(item));
            }
        }
    }

    fn item(
        &self,
        mount: &mut Mount,
        allowed: AllowedEntry,
        qualified: String,
        exposed: &str,
    ) -> Item {
        let AllowedEntry { entry, overrides } = allowed;
        let mut definition = entry.definition.clone().with("name", exposed);
        if let Some(description) = overrides.and_then(|tool| tool.description.as_deref()) {
            definition.set("description", description);
        }
        if self.era == Era::Legacy {
            schema::fit_for_legacy(&mut definition);
        }
        expose_app(&mut definition, mount);
        let rules: Vec<_> =
            self.rules.iter().filter(|rule| rule.covers(&qualified, exposed)).cloned().collect();
        let is_unmeetable = |rule: &&Arc<Rule>| {
            !rule.conditions.is_empty() && !policy::may_take(&entry.definition, &rule.argument)
        };
        let unmeetable_rule = rules.iter().find(is_unmeetable).cloned();
        if let Some(Rule { tool, argument, .. }) = unmeetable_rule.as_deref() {
            mount.warnings.push(format!(
                "every call of {:?} is refused, because the rule for `{tool}` is about \
                 `{argument}`, which is not among its arguments. Narrow that rule's `tool`, and \
                 give this one a rule of its own",
                entry.key
            ));
        }
        Item {
            mount: self.view.mounts.len(),
            original: entry.key.as_str().into(),
            definition: definition.into(),
            is_read_only: is_read_only(entry),
            header_params: entry.header_params.as_ref().cloned().unwrap_or_default(),
            rules,
            unmeetable_rule,
            qualified,
        }
    }
}

fn is_read_only(entry: &Entry) -> bool {
    entry.definition.object("annotations").is_some_and(|hints| hints.flag("readOnlyHint"))
}

/// Assigns a name to each entry. Names from the config go first, and then names that are already
/// valid. The order in which the server listed them has no effect.
fn assign_names(namer: &mut Namer, mount: &mut Mount, entries: &[AllowedEntry]) -> Vec<String> {
    let requests = entries.iter().enumerate().map(|(index, AllowedEntry { entry, overrides })| {
        let configured = overrides.and_then(|tool| tool.name.as_ref()).map(|name| name.0.clone());
        let is_automatic = configured.is_none();
        let wanted = configured.unwrap_or_else(|| names::preferred(&mount.server, &entry.key));
        (is_automatic, !names::is_valid(&wanted), &entry.key, wanted, index)
    });
    let mut requests: Vec<_> = requests.collect();
    requests.sort_unstable();
    let mut names = vec![String::new(); entries.len()];
    for (_, is_invalid, original, wanted, index) in requests {
        let name = namer.assign(&wanted, &names::qualified(&mount.server, original));
        if !is_invalid && name != wanted {
            let why = format!("hosts would confuse `{wanted}` with another name");
            mount.warnings.push(format!("{original:?} is served as `{name}`, because {why}"));
        }
        names[index] = name;
    }
    names
}
