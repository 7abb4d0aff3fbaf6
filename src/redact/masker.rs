//! Replaces the secrets in a text, at a cost that grows only with the part that is shown.

use std::{borrow::Cow, ops::Range, sync::Arc};

use super::{SecretSet, heuristics};
use crate::config::Redaction;

pub(crate) const MASK: &str = "[redacted]";

/// How far past the end of truncated text a pattern may need to look to recognize a secret that
/// begins before the end.
const LOOKAHEAD: usize = 1024;

/// The role of a text, which decides what may be masked in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A key of the arguments, the name of something unknown, or the text of an event.
    Name,
    /// A value that a caller sent.
    Argument,
    /// Any text from a server.
    Output,
}

/// A snapshot of the secrets and patterns that are masked for one user or one server.
#[derive(Clone, Default)]
pub struct Masker {
    known: Vec<Arc<SecretSet>>,
    uses_heuristics: bool,
    patterns: Option<Arc<[Redaction]>>,
}

impl Masker {
    pub fn add(&mut self, secrets: Arc<SecretSet>) {
        if !self.known.iter().any(|known| Arc::ptr_eq(known, &secrets)) {
            self.known.push(secrets);
        }
    }

    /// Also masks the secrets that `other` knows.
    pub fn and(mut self, other: &Self) -> Self {
        other.known.iter().for_each(|secrets| self.add(secrets.clone()));
        self
    }

    /// Also masks the credentials that the heuristics recognize, and whatever `patterns` match.
    pub fn with_heuristics(self, patterns: &Arc<[Redaction]>) -> Self {
        let patterns = (!patterns.is_empty()).then(|| patterns.clone());
        Self { uses_heuristics: true, patterns, ..self }
    }

    pub fn mask<'t>(&self, text: &'t str, place: Place) -> Cow<'t, str> {
        self.mask_start(text, text.len(), place)
    }

    /// Returns the first `bytes` of `text`, and masks every secret that begins in them.
    pub fn mask_start<'t>(&self, text: &'t str, bytes: usize, place: Place) -> Cow<'t, str> {
        let shown = text.floor_char_boundary(bytes);
        let searched =
            if (1..text.len()).contains(&shown) { shown + self.lookahead() } else { shown };
        let mut found = self.find(&text[..text.floor_char_boundary(searched)], shown, place);
        if found.is_empty() {
            return text[..shown].into();
        }
        found.sort_by_key(|secret| secret.start);
        let (mut masked, mut done) = (String::new(), 0);
        for secret in found.iter().filter(|secret| !secret.is_empty() && secret.start < shown) {
            if secret.start >= done {
                masked.push_str(&text[done..text.floor_char_boundary(secret.start)]);
                masked.push_str(MASK);
            }
            done = done.max(text.ceil_char_boundary(secret.end));
        }
        masked.push_str(&text[done.min(shown)..shown]);
        masked.into()
    }

    /// Whether `text` has nothing to mask in any place.
    pub fn is_clean(&self, text: &str) -> bool {
        self.find(text, text.len(), Place::Output).is_empty()
    }

    /// A fast check that no key or value in the JSON text has anything to mask. It may return
    /// `false` for clean text.
    pub fn is_clean_json(&self, json: &str) -> bool {
        self.patterns.is_none()
            && !heuristics::json_may_have_secret(json)
            && self.find_known(json, Place::Output).is_empty()
    }

    /// How many bytes must follow the end of truncated text so that a secret crossing the end is
    /// found.
    pub fn lookahead(&self) -> usize {
        self.known.iter().map(|secrets| secrets.longest()).fold(LOOKAHEAD, usize::max)
    }

    /// Returns the ranges of the secrets in `text`. Secrets that begin after `shown` bytes may be
    /// left out.
    fn find(&self, text: &str, shown: usize, place: Place) -> Vec<Range<usize>> {
        let mut found = self.find_known(text, place);
        if self.uses_heuristics {
            heuristics::find(text, shown, &mut found);
        }
        for pattern in self.patterns.as_deref().unwrap_or_default() {
            found.extend(pattern.0.find_iter(text).map(|secret| secret.range()));
        }
        found
    }

    fn find_known(&self, text: &str, place: Place) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        self.known.iter().for_each(|secrets| secrets.find(text, place, &mut found));
        found
    }
}
