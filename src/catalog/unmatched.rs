//! Settings that match nothing, which are most likely misspelled.

use super::{Mount, names, validated::ValidatedListing};
use crate::{
    config::{Filter, Pattern, Problem, Profile, Server, Source, near_miss},
    wire::ListKind,
};

pub(super) fn of_server(
    source: &Source,
    server: &Server,
    validated: &ValidatedListing,
) -> Vec<Problem> {
    let own = |kind| validated.entries(kind).iter().map(|entry| entry.key.as_str());
    let names: Vec<_> =
        own(ListKind::Tools).chain(own(ListKind::Prompts)).map(|name| (name, name)).collect();
    let filters = [server.filter(), Filter { allow: None, deny: &server.confirm }];
    let patterns = filters.into_iter().flat_map(|filter| filter.unmatched(&names));
    let overrides =
        server.tools.iter().filter(|(name, _)| !own(ListKind::Tools).any(|tool| tool == *name));
    let unmatched = patterns
        .map(|pattern| (pattern.to_string(), pattern.offset))
        .chain(overrides.map(|(name, tool)| (name.clone(), tool.span().start)));
    unmatched
        .map(|(typed, offset)| {
            let what = format!("`{typed}` matches no tool of server `{}`", server.name());
            source.problem(
                offset,
                what,
                suggestion(&typed, &names, "use the server's own names here, without a prefix"),
            )
        })
        .collect()
}

/// Its patterns, and apart from them its rules, since a rule that misses its tool leaves it
/// unguarded. `candidates` are the uncut and the exposed name of all that it had to choose from.
pub(super) fn of_profile(
    source: &Source,
    profile: &Profile,
    candidates: &[(String, String)],
    mounts: &[Mount],
) -> (Vec<Problem>, Vec<Problem>) {
    let names: Vec<_> =
        candidates.iter().map(|(qualified, exposed)| (&**qualified, &**exposed)).collect();
    let unlisted = mounts.iter().filter(|mount| mount.validated.is_none());
    let unlisted: Vec<_> = unlisted.map(|mount| names::qualified(&mount.server, "")).collect();
    let problem = |pattern: &Pattern| {
        let is_idle = !unlisted.iter().any(|start| pattern.may_match_prefix(start));
        let otherwise = "write server__tool, with the names from before any `prefix` or rename";
        let fix = || suggestion(&pattern.to_string(), &names, otherwise);
        is_idle
            .then(|| source.problem(pattern.offset, format!("`{pattern}` matches no tool"), fix()))
    };
    let filters = [profile.filter(), Filter { allow: None, deny: &profile.listed }];
    let patterns = filters.into_iter().flat_map(|filter| filter.unmatched(&names));
    let rules = profile
        .rules
        .iter()
        .filter(|rule| !names.iter().any(|(qualified, exposed)| rule.covers(qualified, exposed)));
    (patterns.filter_map(problem).collect(), rules.filter_map(|rule| problem(&rule.tool)).collect())
}

fn suggestion(typed: &str, names: &[(&str, &str)], otherwise: &str) -> String {
    near_miss(typed, names.iter().map(|(name, _)| *name))
        .map_or(otherwise.into(), |near| format!("did you mean `{}`?", near.escape_debug()))
}
