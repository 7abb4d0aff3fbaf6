//! Patterns over the names of tools and prompts.

use std::fmt;

use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

use super::Spanned;

/// `*` stands for any characters, and `?` for one.
#[derive(Clone, Debug)]
pub struct Pattern {
    matcher: WildMatch,
    /// Where it stands in the file.
    pub offset: usize,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.matcher.matches(name)
    }

    /// Whether it might match some name that starts with `start`.
    pub fn may_match_from(&self, start: &str) -> bool {
        let text = self.matcher.pattern();
        let (literal, has_wildcard) =
            text.split_once(['*', '?']).map_or((&*text, false), |(literal, _)| (literal, true));
        literal.starts_with(start) || has_wildcard && start.starts_with(literal)
    }

    fn matches_all_from(&self, start: &str) -> bool {
        self.matcher.pattern_chars().last() == Some(&'*') && self.matches(start)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Spanned::<String>::deserialize(deserializer)?;
        Ok(Self { matcher: WildMatch::new(text.get_ref()), offset: text.span().start })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.matcher.fmt(f)
    }
}

/// An `allow` and a `deny` list. No `allow` means all, and `deny` wins.
#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub allow: Option<&'a Spanned<Vec<Pattern>>>,
    pub deny: &'a [Pattern],
}

impl<'a> Filter<'a> {
    /// `allow` ignores the `alias`, so that a rename cannot let a tool in.
    pub fn admits(self, name: &str, alias: &str) -> bool {
        self.objection(name, alias).is_none()
    }

    /// Why it does not admit this, and where that setting stands in the file.
    pub fn objection(self, name: &str, alias: &str) -> Option<(String, usize)> {
        let denial =
            self.deny.iter().find(|pattern| pattern.matches(name) || pattern.matches(alias));
        let omission = || {
            self.allow.filter(|allow| !allow.get_ref().iter().any(|pattern| pattern.matches(name)))
        };
        denial.map(|pattern| (format!("`deny` has `{pattern}`"), pattern.offset)).or_else(|| {
            omission().map(|allow| ("`allow` leaves it out".into(), allow.span().start))
        })
    }

    /// Whether it might admit some name that starts with `start`.
    pub fn may_admit_from(self, start: &str) -> bool {
        self.allow
            .is_none_or(|allow| allow.get_ref().iter().any(|pattern| pattern.may_match_from(start)))
            && !self.deny.iter().any(|pattern| pattern.matches_all_from(start))
    }

    /// The patterns that match none of these pairs of name and alias.
    pub fn unmatched(self, names: &[(&str, &str)]) -> Vec<&'a Pattern> {
        let misses = |pattern: &Pattern, aliases: bool| {
            !names
                .iter()
                .any(|(name, alias)| pattern.matches(name) || aliases && pattern.matches(alias))
        };
        let allow = self
            .allow
            .into_iter()
            .flat_map(|allow| allow.get_ref())
            .filter(|pattern| misses(pattern, false));
        allow.chain(self.deny.iter().filter(|pattern| misses(pattern, true))).collect()
    }
}
