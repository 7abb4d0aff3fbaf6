//! Keeps secrets out of the journal, at a cost that does not grow with the payload.

mod json;
mod shapes;
#[cfg(test)]
mod tests;
mod tokens;

use std::{borrow::Cow, ops::Range, sync::Arc};

use super::text::quote;
use crate::{config::Audit, redact::Secrets};

/// The most that is kept of arguments, a result or an error, in bytes.
pub const CAP: usize = 4096;

/// How far past a cut a pattern may have to look to recognize what began before it.
const LOOKAHEAD: usize = 1024;

pub struct Redactor {
    pub settings: Audit,
    pub secrets: Arc<Secrets>,
}

impl Redactor {
    /// Appends `text` as a JSON string of about `cap` bytes at most.
    pub fn text(&self, text: &str, cap: usize, out: &mut Vec<u8>) {
        self.quote(text, out.len() + cap, out);
    }

    /// Appends the valid JSON in `json`, as valid JSON of at most [`CAP`] bytes.
    pub fn json(&self, json: &[u8], out: &mut Vec<u8>) {
        let is_harmless = json.len() <= CAP
            && self.settings.redact.is_empty()
            && json::is_shallow(json)
            && !shapes::needs_a_closer_look(json)
            && self.secrets.find(json).is_empty();
        if is_harmless { out.extend_from_slice(json) } else { json::copy(self, json, out) }
    }

    pub fn is_clean(&self, text: &str) -> bool {
        self.find(text).is_empty()
    }

    /// Returns whether all of `text` fitted before `limit`.
    fn quote(&self, text: &str, limit: usize, out: &mut Vec<u8>) -> bool {
        let shown = text.floor_char_boundary(limit.saturating_sub(out.len()));
        quote(&self.mask(text, shown), shown == text.len(), limit, out)
    }

    /// The first `shown` bytes of `text`, without the secrets that begin in them.
    pub fn mask<'t>(&self, text: &'t str, shown: usize) -> Cow<'t, str> {
        let searched = if shown < text.len() { shown + self.lookahead() } else { shown };
        let mut found = self.find(&text[..text.floor_char_boundary(searched)]);
        if found.is_empty() {
            return text[..shown].into();
        }
        found.sort_by_key(|secret| secret.start);
        let (mut masked, mut done) = (String::new(), 0);
        for secret in found.iter().filter(|secret| !secret.is_empty() && secret.start < shown) {
            if secret.start >= done {
                masked.push_str(&text[done..text.floor_char_boundary(secret.start)]);
                masked.push_str(Secrets::MASK);
            }
            done = done.max(text.ceil_char_boundary(secret.end));
        }
        masked.push_str(&text[done.min(shown)..shown]);
        masked.into()
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = self.secrets.find(text.as_bytes());
        shapes::find(text.as_bytes(), &mut found);
        for pattern in &self.settings.redact {
            found.extend(pattern.0.find_iter(text).map(|secret| secret.range()));
        }
        found
    }

    fn lookahead(&self) -> usize {
        LOOKAHEAD.max(self.secrets.longest())
    }
}
