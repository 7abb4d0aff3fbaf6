//! The `[profiles.NAME]` section: what one kind of caller may see and do.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::rule::RuleEntry;
use crate::config::{Filter, Loader, Pattern, Rate, Rule, Spanned, near_miss};

pub(crate) type Profiles = IndexMap<String, Arc<Profile>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    allow: Option<Spanned<Vec<Pattern>>>,
    deny: Vec<Pattern>,
    /// Shows only the tools that their server annotates as read-only.
    read_only: Option<Spanned<bool>>,
    pub mode: Mode,
    /// Patterns for the tools that are still listed in search mode.
    pub listed: Vec<Pattern>,
    /// Servers whose resources are shown even though some of their tools are not.
    resources: Vec<Spanned<String>>,
    pub rate_limit: Option<Rate>,
    #[serde(rename = "rules")]
    rule_entries: Vec<Spanned<RuleEntry>>,
    #[serde(skip)]
    pub rules: Vec<Arc<Rule>>,
}

/// Whether the model gets a list of all tools, or a tool with which it searches for them.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    List,
    Search,
}

impl Profile {
    /// Returns the byte offset of `read_only = true`, if the profile has that setting.
    pub fn read_only(&self) -> Option<usize> {
        self.read_only.as_ref().filter(|flag| *flag.get_ref()).map(|flag| flag.span().start)
    }

    /// Whether this tool is listed even in search mode.
    pub fn always_lists(&self, full_name: &str, exposed: &str) -> bool {
        self.listed.iter().any(|pattern| pattern.matches_either(full_name, exposed))
    }

    pub fn filter(&self) -> Filter<'_> {
        Filter { allow: self.allow.as_ref(), deny: &self.deny }
    }

    pub fn grants_resources_of(&self, server: &str) -> bool {
        self.resources.iter().any(|name| name.get_ref() == server)
    }

    /// Validates the profile and builds its rules. `servers` are the names of all servers.
    pub fn resolve<'s>(
        mut self,
        name: &str,
        servers: impl Iterator<Item = &'s str> + Clone,
        loader: &mut Loader,
    ) -> Self {
        for server in &self.resources {
            check_defined(server, "server", servers.clone(), loader);
        }
        self.rate_limit = self.rate_limit.map(|rate| rate.with_id([name]));
        let mut rates = HashSet::new();
        for entry in self.rule_entries.drain(..) {
            if let Some(mut rule) = RuleEntry::resolve(entry, name, loader) {
                // A limit that is written twice would count each call twice.
                rule.rate_limit = rule.rate_limit.filter(|rate| rates.insert(rate.id));
                self.rules.push(Arc::new(rule));
            }
        }
        self
    }
}

/// Converts a list of profile names, and reports each one that is not defined.
pub(super) fn known_profiles(
    names: &[Spanned<String>],
    profiles: &Profiles,
    loader: &mut Loader,
) -> Vec<Arc<str>> {
    let known = |name| {
        check_defined(name, "profile", profiles.keys().map(String::as_str), loader);
        name.get_ref().as_str().into()
    };
    names.iter().map(known).collect()
}

/// Reports `name` if it is not among `known`. `kind` is `server` or `profile`.
fn check_defined<'k>(
    name: &Spanned<String>,
    kind: &str,
    known: impl Iterator<Item = &'k str> + Clone,
    loader: &mut Loader,
) {
    let (offset, name) = (name.span().start, name.get_ref());
    if !known.clone().any(|known| known == name) {
        let fix = near_miss(name, known)
            .map_or(format!("list names from [{kind}s]"), |near| format!("did you mean `{near}`?"));
        loader.report(offset, format_args!("there is no {kind} `{name}`"), fix);
    }
}
