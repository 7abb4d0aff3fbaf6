//! Patterns that match the names of tools and prompts, and the `allow` and `deny` lists of them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

use super::spanned::Spanned;

/// A name pattern, in which `*` matches any characters and `?` matches one.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", extend("type" = ["string"]))]
pub struct Pattern {
    matcher: WildMatch,
    /// The byte offset of the pattern in the config file.
    pub offset: usize,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.matcher.matches(name)
    }

    pub fn matches_either(&self, name: &str, alias: &str) -> bool {
        self.matches(name) || self.matches(alias)
    }

    /// Whether the pattern might match some name that starts with `prefix`.
    pub fn may_match_prefix(&self, prefix: &str) -> bool {
        let text = self.matcher.pattern();
        let (literal, has_wildcard) =
            text.split_once(['*', '?']).map_or((&*text, false), |(literal, _)| (literal, true));
        literal.starts_with(prefix) || has_wildcard && prefix.starts_with(literal)
    }

    fn matches_all_with_prefix(&self, prefix: &str) -> bool {
        self.matcher.pattern_chars().last() == Some(&'*') && self.matches(prefix)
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

/// An `allow` list and a `deny` list. Without `allow`, everything is allowed. `deny` takes
/// priority.
#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub allow: Option<&'a Spanned<Vec<Pattern>>>,
    pub deny: &'a [Pattern],
}

impl<'a> Filter<'a> {
    /// Whether the item with this name and alias passes the filter. `deny` applies to both, but
    /// `allow` ignores the alias, so that renaming a tool cannot make it allowed.
    pub fn allows(self, name: &str, alias: &str) -> bool {
        self.exclusion(name, alias).is_none()
    }

    /// Returns why the filter excludes an item, and the byte offset of the setting that does so.
    pub fn exclusion(self, name: &str, alias: &str) -> Option<(String, usize)> {
        if let Some(pattern) = self.deny.iter().find(|it| it.matches_either(name, alias)) {
            return Some((format!("`deny` has `{pattern}`"), pattern.offset));
        }
        let allow = self.allow?;
        let is_allowed = allow.get_ref().iter().any(|pattern| pattern.matches(name));
        (!is_allowed).then(|| ("`allow` leaves it out".into(), allow.span().start))
    }

    /// Whether the filter might allow some name that starts with `prefix`.
    pub fn may_allow_prefix(self, prefix: &str) -> bool {
        let may_match = |pattern: &Pattern| pattern.may_match_prefix(prefix);
        self.allow.is_none_or(|allow| allow.get_ref().iter().any(may_match))
            && !self.deny.iter().any(|pattern| pattern.matches_all_with_prefix(prefix))
    }

    /// Returns the patterns that match none of these pairs of name and alias.
    pub fn unmatched(self, names: &[(&str, &str)]) -> Vec<&'a Pattern> {
        let matches_name = |it: &Pattern| names.iter().any(|(name, _)| it.matches(name));
        let matches_alias = |it: &Pattern| names.iter().any(|(_, alias)| it.matches(alias));
        let allow = self.allow.into_iter().flat_map(|allow| allow.get_ref());
        let deny = self.deny.iter().filter(|pattern| !matches_alias(pattern));
        allow.chain(deny).filter(|pattern| !matches_name(pattern)).collect()
    }
}
