//! A view: the catalog under one profile. What is not in a view cannot be reached through it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;
use wildmatch::WildMatchPattern;

use super::{
    Namespace, Pins, index::Index, names, unmatched::Unmatched, validated::ValidatedListing,
};
use crate::{
    config::{Config, Filter, Mode, Profile, Rule, Server},
    upstream::Listing,
    wire::{Json, ListKind, headers::Param},
};

/// A URI template with a wildcard in place of each expression. The wildcards are control
/// characters, which no URI contains.
pub(super) type TemplateMatcher = WildMatchPattern<'\0', '\u{1}'>;

/// An immutable snapshot of the tools, prompts and resources that one profile allows.
pub(crate) struct View {
    pub config: Arc<Config>,
    pub(super) pins: Arc<Pins>,
    pub profile: Option<Arc<Profile>>,
    /// One mount for each configured server, visible or not.
    pub mounts: Vec<Mount>,
    pub tools: IndexMap<String, Arc<Item>>,
    pub prompts: IndexMap<String, Arc<Item>>,
    pub instructions: Option<String>,
    /// Settings that had no effect on anything that is listed.
    pub unmatched_settings: Vec<Unmatched>,
    /// Rules that match nothing, and so guard nothing.
    pub unmatched_rules: Vec<Unmatched>,
    pub hidden_tools: Vec<HiddenTool>,
    /// Tools by their original names, which is how an app's page calls them. A name that several
    /// servers have maps to `None`.
    pub(super) app_aliases: HashMap<String, Option<Arc<Item>>>,
    /// The names of the tools and prompts that the profile hides.
    pub(super) hidden: HashSet<String>,
    /// Each list, serialized, with its digest. They are in the order of [`ListKind::ALL`].
    pub(super) lists: Vec<(Json, blake3::Hash)>,
    /// The search index, which the first search builds.
    pub(super) index: OnceLock<Index>,
}

/// A tool that the config keeps out of a view.
pub(crate) struct HiddenTool {
    /// The qualified name, `server__original`.
    pub name: String,
    pub mount: usize,
    /// The name that the server uses.
    pub original: String,
    pub why: String,
    /// The position in the config file of the setting that hides the tool.
    pub offset: usize,
    /// Whether the tool is hidden only because it has not been approved.
    pub awaits_approval: bool,
}

/// A server within a view.
pub(crate) struct Mount {
    pub server: Arc<Server>,
    pub namespace: Namespace,
    /// The server's listing. It is `None` until the server has been listed.
    pub validated: Option<Arc<ValidatedListing>>,
    /// Whether the server's `projects` include the caller's. Otherwise it has no listing here.
    pub is_offered: bool,
    /// Whether the profile may show something of this server.
    pub is_reachable: bool,
    /// Whether the profile does show something of this server.
    pub is_visible: bool,
    /// Whether an earlier server with the same prefix has not been listed yet. That server may turn
    /// out to own some of these names.
    pub is_provisional: bool,
    pub tool_count: usize,
    pub awaits_approval: bool,
    /// Warnings about what was withheld or renamed, and why.
    pub warnings: Vec<String>,
    pub(super) shows_resources: bool,
    /// The URIs of the app pages of its visible tools. They are readable even if its other
    /// resources are not.
    pub(super) app_uris: HashSet<String>,
    pub(super) listed_uris: HashSet<String>,
    pub(super) templates: Vec<TemplateMatcher>,
}

/// A tool or a prompt.
pub(crate) struct Item {
    pub mount: usize,
    /// The name that the server uses, as JSON.
    pub original: Json,
    /// The qualified name, `server__original`, which is what patterns match.
    pub qualified: String,
    pub definition: Json,
    pub is_read_only: bool,
    pub header_params: Arc<[Param]>,
    /// The profile's rules that apply to this item.
    pub rules: Vec<Arc<Rule>>,
    /// A rule about an argument that this item does not take. No call can meet such a rule.
    pub unmeetable_rule: Option<Arc<Rule>>,
}

impl View {
    pub(crate) fn list(&self, kind: ListKind) -> &Json {
        &self.lists[kind as usize].0
    }

    /// Whether the view is in search mode, where tools are found by searching and are not listed.
    pub(crate) fn is_searched(&self) -> bool {
        self.profile.as_ref().is_some_and(|profile| profile.mode == Mode::Search)
    }

    pub(crate) fn digest(&self, kind: ListKind) -> blake3::Hash {
        self.lists[kind as usize].1
    }

    pub(crate) fn item(&self, kind: ListKind, name: &str) -> Option<&Arc<Item>> {
        let alias = || self.app_aliases.get(name)?.as_ref().filter(|_| !self.hides(name));
        match kind {
            ListKind::Tools => self.tools.get(name).or_else(alias),
            _ => self.prompts.get(name),
        }
    }

    /// Returns the warnings for the administrator: what was withheld or renamed, and the settings
    /// that match nothing. Each comes with the name of its server, if it is about one.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = (Option<&str>, String)> {
        let of_servers = self.mounts.iter().flat_map(|mount| {
            let name = mount.server.name();
            mount
                .warnings
                .iter()
                .map(move |warning| (Some(name), format!("server `{name}`: {warning}")))
        });
        let unmatched = self.unmatched_settings.iter().chain(&self.unmatched_rules);
        of_servers.chain(unmatched.map(|it| (None, it.problem.to_string())))
    }

    /// Whether the view withholds a tool that awaits approval.
    pub(crate) fn awaits_approval(&self) -> bool {
        self.mounts.iter().any(|mount| mount.awaits_approval)
    }

    pub(crate) fn hides(&self, name: &str) -> bool {
        self.hidden.contains(name)
    }

    pub(crate) fn filter(&self) -> Filter<'_> {
        self.profile.as_deref().map(Profile::filter).unwrap_or_default()
    }

    pub(crate) fn mount_of(&self, server: &str) -> Option<usize> {
        self.mounts.iter().position(|mount| mount.server.name() == server)
    }

    /// Returns the mount that has this resource or template, and the URI that its server knows.
    ///
    /// A URI inside text or arguments cannot be rewritten, so a URI without a prefix is accepted
    /// too if only one server can be meant. `linked_by` is the server that last sent the user a
    /// link to it.
    pub(crate) fn resource(&self, uri: &str, linked_by: Option<&str>) -> Option<(usize, String)> {
        let mounts = || self.mounts.iter().enumerate();
        let readable = || mounts().filter(|(_, mount)| mount.may_read(uri));
        let is_unchanged =
            |mount: &Mount| mount.listed_uris.contains(uri) && mount.namespace.expose(uri) == uri;
        if let Some((index, _)) = readable().find(|(_, mount)| is_unchanged(mount)) {
            return Some((index, uri.to_owned()));
        }
        for (index, mount) in mounts() {
            if let Some(original) = mount.namespace.original(uri) {
                return mount.may_read(&original).then_some((index, original));
            }
        }
        // The first of these tests that any server passes decides, and must match only that server.
        let tests: [&dyn Fn(&Mount) -> bool; 5] = [
            &|mount| linked_by == Some(mount.server.name()),
            &|mount| mount.listed_uris.contains(uri) || mount.app_uris.contains(uri),
            &|mount| mount.templates.iter().any(|template| template.matches(uri)),
            &|mount| !mount.namespace.is_prefixed(),
            &|_| true,
        ];
        tests.iter().find_map(|test| {
            let mut matches = readable().filter(|(_, mount)| test(mount));
            let (index, _) = matches.next()?;
            Some(matches.next().is_none().then(|| (index, uri.to_owned())))
        })?
    }
}

impl Mount {
    /// Whether the mount was built from this listing.
    pub(crate) fn is_from(&self, listing: Option<&Listing>) -> bool {
        self.validated.as_ref().map(|validated| validated.listing.digest)
            == listing.map(|it| it.digest)
    }

    fn may_read(&self, original: &str) -> bool {
        self.shows_resources || self.app_uris.contains(original)
    }

    /// Whether a tool or prompt of this name could turn out to be this server's.
    pub(crate) fn may_name(&self, name: &str) -> bool {
        let mut renames =
            self.server.tools.values().filter_map(|tool| tool.get_ref().name.as_ref());
        name.starts_with(&names::common_start(&self.server))
            || renames.any(|rename| rename.0 == name)
    }
}
