//! Finds settings that match nothing, which are most likely misspelled.

use std::sync::Arc;

use super::{Mount, names, validated::ValidatedListing};
use crate::{
    config::{Filter, Pattern, Problem, Profile, Rule, Server, Source, near_miss},
    wire::ListKind,
};

/// A setting that matches nothing.
pub(crate) struct Unmatched {
    pub problem: Problem,
    /// The servers whose tools the setting may have been meant for.
    pub servers: Vec<Arc<str>>,
}

/// Returns the server's patterns and tool overrides that match none of its tools and prompts.
pub(super) fn of_server(
    source: &Source,
    server: &Server,
    listing: &ValidatedListing,
) -> Vec<Unmatched> {
    let own = |kind| listing.entries(kind).iter().map(|entry| entry.key.as_str());
    let names: Vec<_> =
        own(ListKind::Tools).chain(own(ListKind::Prompts)).map(|name| (name, name)).collect();
    let filters = [server.filter(), Filter { allow: None, deny: &server.confirm }];
    let patterns = filters.into_iter().flat_map(|filter| filter.unmatched(&names));
    let overrides =
        server.tools.iter().filter(|(name, _)| !own(ListKind::Tools).any(|tool| tool == *name));
    let unmatched = patterns
        .map(|pattern| (pattern.to_string(), pattern.offset))
        .chain(overrides.map(|(name, tool)| (name.clone(), tool.span().start)));
    let problem = |(typed, offset): (String, usize)| {
        let what = format!("`{typed}` matches no tool of server `{}`", server.name());
        let fix = suggestion(&typed, &names, "use the server's own names here, without a prefix");
        Unmatched {
            problem: source.problem(offset, what, fix),
            servers: vec![server.backend.name.clone()],
        }
    };
    unmatched.map(problem).collect()
}

/// Returns the profile's unmatched patterns and its unmatched rules. The rules are separate because
/// a rule that misses its tool leaves that tool unguarded. `candidates` has the qualified and the
/// exposed name of every item that the profile could have allowed.
pub(super) fn of_profile(
    source: &Source,
    profile: &Profile,
    candidates: &[(String, String)],
    mounts: &[Mount],
) -> (Vec<Unmatched>, Vec<Unmatched>) {
    let names: Vec<_> =
        candidates.iter().map(|(qualified, exposed)| (&**qualified, &**exposed)).collect();
    let unlisted = mounts.iter().filter(|mount| mount.validated.is_none());
    let unlisted: Vec<_> = unlisted.map(|mount| names::qualified(&mount.server, "")).collect();
    let problem = |pattern: &Pattern| {
        let may_match_later = unlisted.iter().any(|start| pattern.may_match_prefix(start));
        let otherwise = "write server__tool, with the names from before any `prefix` or rename";
        let fix = || suggestion(&pattern.to_string(), &names, otherwise);
        let what = format!("`{pattern}` matches no tool");
        let servers = mounts.iter().map(|mount| &mount.server);
        let servers = servers.filter(|it| pattern.may_match_prefix(&names::qualified(it, "")));
        (!may_match_later).then(|| Unmatched {
            problem: source.problem(pattern.offset, what, fix()),
            servers: servers.map(|server| server.backend.name.clone()).collect(),
        })
    };
    let filters = [profile.filter(), Filter { allow: None, deny: &profile.listed }];
    let patterns = filters.into_iter().flat_map(|filter| filter.unmatched(&names));
    let is_used = |rule: &Rule| names.iter().any(|(name, exposed)| rule.covers(name, exposed));
    let rules = profile.rules.iter().filter(|rule| !is_used(rule));
    (patterns.filter_map(problem).collect(), rules.filter_map(|rule| problem(&rule.tool)).collect())
}

fn suggestion(typed: &str, names: &[(&str, &str)], otherwise: &str) -> String {
    near_miss(typed, names.iter().map(|(name, _)| *name))
        .map_or(otherwise.into(), |near| format!("did you mean `{}`?", near.escape_debug()))
}
