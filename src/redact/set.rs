//! A fixed set of secret values, and the search for them.

use std::{collections::BTreeSet, ops::Range, sync::OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::Place;

/// A shorter value would match ordinary text, and give itself away by doing so.
const SHORTEST: usize = 6;
/// A personal secret masks very little text, so it may be shorter.
const SHORTEST_PERSONAL: usize = 4;
/// Up to this length, a run of letters is taken for an ordinary word.
const LONGEST_WORD: usize = 12;

#[derive(Default)]
pub struct SecretSet {
    values: BTreeSet<String>,
    is_personal: bool,
    /// Built on first use, because most instances never have anything to mask.
    finder: OnceLock<Option<AhoCorasick>>,
}

impl SecretSet {
    /// Secrets that an administrator chose.
    pub fn shared(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let values = values.into_iter().map(|value| value.as_ref().to_owned()).collect();
        Self { values, ..Self::default() }
    }

    /// Secrets of one user, who may have chosen them in order to hide something.
    pub fn personal(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { is_personal: true, ..Self::shared(values) }
    }

    pub(super) fn values(&self) -> &BTreeSet<String> {
        &self.values
    }

    /// Adds the places in `text` that are to be masked to `found`.
    pub(super) fn find(&self, text: &str, place: Place, found: &mut Vec<Range<usize>>) {
        let matches = self.finder().into_iter().flat_map(|finder| finder.find_iter(text));
        found
            .extend(matches.map(|at| at.range()).filter(|at| self.masks(&text[at.clone()], place)));
    }

    /// The length of the longest text that a search can match, in bytes.
    pub(super) fn longest(&self) -> usize {
        self.finder().map_or(0, AhoCorasick::max_pattern_len)
    }

    fn masks(&self, matched: &str, place: Place) -> bool {
        let is_made_of = |is_letter: fn(&u8) -> bool| {
            matched.bytes().all(|byte| is_letter(&byte) || b"_-".contains(&byte))
        };
        match (place, self.is_personal) {
            (Place::Output, _) | (Place::Argument, false) => true,
            // Otherwise a secret that lists common words, one to a line, would hide any argument.
            (Place::Argument, true) => {
                let is_word = matched.len() <= LONGEST_WORD && is_made_of(u8::is_ascii_alphabetic);
                !is_word && self.values.contains(matched)
            }
            // A password such as `postgres` is often a part of a name too.
            (Place::Name, false) => !is_made_of(u8::is_ascii_lowercase),
            (Place::Name, true) => false,
        }
    }

    fn finder(&self) -> Option<&AhoCorasick> {
        let build = || {
            let shortest = if self.is_personal { SHORTEST_PERSONAL } else { SHORTEST };
            let whole = self.values.iter().filter(|value| value.len() >= shortest).cloned();
            let others = self.values.iter().flat_map(|value| other_forms(value));
            let patterns: BTreeSet<_> =
                whole.chain(others.filter(|form| form.len() >= SHORTEST)).collect();
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostLongest);
            // The fastest kind takes hundreds of bytes of memory for each byte of a secret.
            builder.kind(self.is_personal.then_some(AhoCorasickKind::ContiguousNFA));
            (!patterns.is_empty()).then(|| builder.build(patterns).expect("they fit in memory"))
        };
        self.finder.get_or_init(build).as_ref()
    }
}

/// How programs print a secret: line by line, with JSON's escapes, or as a part of a URL.
fn other_forms(secret: &str) -> impl Iterator<Item = String> {
    let quoted = serde_json::Value::from(secret).to_string();
    let in_query: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let encoded = [quoted[1..quoted.len() - 1].to_owned(), in_query.replace('+', "%20"), in_query];
    secret.lines().map(|line| line.trim().to_owned()).chain(encoded)
}
