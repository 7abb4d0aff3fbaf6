//! The catalog under one profile. Whatever is not in it cannot be reached.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;
use wildmatch::WildMatchPattern;

use super::{Namespace, Pins, names, search::Index, validated::ValidatedListing};
use crate::{
    config::{Config, Filter, Mode, Problem, Profile, Rule, Server},
    upstream::Listing,
    wire::{Json, ListKind, headers::Param},
};

/// A URI template with a wildcard for each expression. URIs have no control characters.
pub(super) type TemplateMatcher = WildMatchPattern<'\0', '\u{1}'>;

pub struct View {
    pub config: Arc<Config>,
    pub(super) pins: Arc<Pins>,
    pub profile: Option<Arc<Profile>>,
    /// One for each configured server, visible or not.
    pub mounts: Vec<Mount>,
    pub tools: IndexMap<String, Arc<Item>>,
    pub prompts: IndexMap<String, Arc<Item>>,
    pub instructions: Option<String>,
    /// Settings that had no effect on anything that is listed.
    pub unmatched_settings: Vec<Problem>,
    /// Rules that match nothing, and so guard nothing.
    pub unmatched_rules: Vec<Problem>,
    pub hidden_tools: Vec<HiddenTool>,
    /// An app's page calls its server's tools by their own names.
    pub(super) app_aliases: HashMap<String, Option<Arc<Item>>>,
    /// The names of the tools and prompts that the profile hides.
    pub(super) hidden: HashSet<String>,
    /// Each serialized, with its digest.
    pub(super) lists: [(Json, blake3::Hash); 4],
    pub(super) index: OnceLock<Index>,
}

/// A tool that the config keeps out of a view.
pub struct HiddenTool {
    /// `server__original`
    pub name: String,
    pub mount: usize,
    /// The name that its server knows.
    pub original: String,
    pub why: String,
    /// Where the setting stands in the file.
    pub offset: usize,
    /// Nothing but a pin holds it back.
    pub awaits_approval: bool,
}

/// A server within a view.
pub struct Mount {
    pub server: Arc<Server>,
    pub namespace: Namespace,
    pub validated: Option<Arc<ValidatedListing>>,
    /// The profile may show something of it.
    pub is_reachable: bool,
    /// The profile does show something of it.
    pub is_visible: bool,
    /// An earlier server with the same prefix is not listed yet, and may turn out to own its names.
    pub is_provisional: bool,
    pub tool_count: usize,
    pub awaits_approval: bool,
    /// What was withheld or renamed, and why.
    pub notes: Vec<String>,
    pub(super) shows_resources: bool,
    /// The pages of its visible tools, which are readable in any case.
    pub(super) app_uris: HashSet<String>,
    pub(super) listed_uris: HashSet<String>,
    pub(super) templates: Vec<TemplateMatcher>,
}

/// A tool or a prompt.
pub struct Item {
    pub mount: usize,
    /// The name that its server knows, as JSON.
    pub original: Json,
    /// `server__original`, which is what patterns match.
    pub qualified: String,
    pub definition: Json,
    pub is_read_only: bool,
    pub header_params: Arc<[Param]>,
    /// Those of the profile's rules that are about it.
    pub rules: Vec<Arc<Rule>>,
    /// One of them that is about an argument which it does not take. No call can meet that rule.
    pub unmeetable_rule: Option<Arc<Rule>>,
}

impl View {
    pub fn list(&self, kind: ListKind) -> &Json {
        &self.lists[kind as usize].0
    }

    /// Whether its tools are found by searching, rather than listed.
    pub fn is_searched(&self) -> bool {
        self.profile.as_ref().is_some_and(|profile| profile.mode == Mode::Search)
    }

    pub fn digest(&self, kind: ListKind) -> blake3::Hash {
        self.lists[kind as usize].1
    }

    pub fn item(&self, kind: ListKind, name: &str) -> Option<&Arc<Item>> {
        match kind {
            ListKind::Tools => self
                .tools
                .get(name)
                .or_else(|| self.app_aliases.get(name)?.as_ref().filter(|_| !self.hides(name))),
            _ => self.prompts.get(name),
        }
    }

    /// What its administrator should know: all that was withheld, renamed or configured in vain.
    /// Each comes with the server that it is about, if it is about one.
    pub fn warnings(&self) -> impl Iterator<Item = (Option<&str>, String)> {
        let notes = self.mounts.iter().flat_map(|mount| {
            let name = mount.server.name();
            mount.notes.iter().map(move |note| (Some(name), format!("server `{name}`: {note}")))
        });
        let unmatched = self.unmatched_settings.iter().chain(&self.unmatched_rules);
        notes.chain(unmatched.map(|problem| (None, problem.to_string())))
    }

    /// Whether it withholds a tool for want of approval.
    pub fn awaits_approval(&self) -> bool {
        self.mounts.iter().any(|mount| mount.awaits_approval)
    }

    pub fn hides(&self, name: &str) -> bool {
        self.hidden.contains(name)
    }

    pub fn filter(&self) -> Filter<'_> {
        self.profile.as_deref().map(Profile::filter).unwrap_or_default()
    }

    pub fn mount_of(&self, server: &str) -> Option<usize> {
        self.mounts.iter().position(|mount| mount.server.name() == server)
    }

    /// The mount that has this resource or template, and the URI that its server knows. A URI
    /// inside text or arguments cannot be rewritten, so one without a prefix is taken too if
    /// only one server can be meant: perhaps the `linker`, which lately gave out a link to it.
    pub fn resource(&self, uri: &str, linker: Option<&str>) -> Option<(usize, String)> {
        let mounts = || self.mounts.iter().enumerate();
        let passes_unchanged =
            |mount: &Mount| mount.listed_uris.contains(uri) && mount.namespace.expose(uri) == uri;
        if let Some((index, _)) =
            mounts().find(|(_, mount)| mount.may_read(uri) && passes_unchanged(mount))
        {
            return Some((index, uri.to_owned()));
        }
        if let Some((index, original)) =
            mounts().find_map(|(index, mount)| Some((index, mount.namespace.original(uri)?)))
        {
            return self.mounts[index].may_read(&original).then_some((index, original));
        }
        let claims: [&dyn Fn(&Mount) -> bool; 5] = [
            &|mount| linker == Some(mount.server.name()),
            &|mount| mount.listed_uris.contains(uri) || mount.app_uris.contains(uri),
            &|mount| mount.templates.iter().any(|template| template.matches(uri)),
            &|mount| !mount.namespace.is_prefixed(),
            &|_| true,
        ];
        let claimants = claims.iter().map(|claim| {
            mounts().filter(|(_, mount)| mount.may_read(uri) && claim(mount)).collect::<Vec<_>>()
        });
        match claimants.into_iter().find(|claimants| !claimants.is_empty())?[..] {
            [(index, _)] => Some((index, uri.to_owned())),
            _ => None,
        }
    }
}

impl Mount {
    /// Whether this is the listing that it was made from.
    pub fn is_from(&self, listing: Option<&Listing>) -> bool {
        self.validated.as_ref().map(|validated| validated.listing.digest)
            == listing.map(|it| it.digest)
    }

    fn may_read(&self, original: &str) -> bool {
        self.shows_resources || self.app_uris.contains(original)
    }

    /// Whether a tool or prompt of this name could turn out to be this server's.
    pub fn may_name(&self, name: &str) -> bool {
        let mut renames =
            self.server.tools.values().filter_map(|tool| tool.get_ref().name.as_ref());
        name.starts_with(&names::common_start(&self.server))
            || renames.any(|rename| rename.0 == name)
    }
}
