//! A fixed set of secret values, and the search for them.

use std::{collections::BTreeSet, ops::Range, sync::OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::Place;

/// The minimum length of a masked value. A shorter value would match ordinary text, and the masks
/// would then reveal it.
const MIN_BYTES: usize = 6;
/// A personal secret is masked in much less text, so it may be shorter.
const MIN_PERSONAL_BYTES: usize = 4;
/// Up to this length, a sequence of letters counts as an ordinary word.
const MAX_WORD_BYTES: usize = 12;
/// From this length on, a line of a personal secret counts as a part of a key.
const MIN_KEY_LINE_BYTES: usize = 32;

/// A fixed set of secret values that can be searched for in text.
#[derive(Default)]
pub struct SecretSet {
    values: BTreeSet<String>,
    is_personal: bool,
    /// The searcher is built on first use, because most instances never have anything to mask.
    finder: OnceLock<Option<AhoCorasick>>,
    whole_forms: OnceLock<BTreeSet<String>>,
}

impl SecretSet {
    /// Creates a set of secrets that an administrator chose.
    pub fn shared(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let values = values.into_iter().map(|value| value.as_ref().to_owned()).collect();
        Self { values, ..Self::default() }
    }

    /// Creates a set of one user's secrets. They are masked in fewer places, because the user may
    /// have chosen them to hide something from the audit log.
    pub fn personal(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { is_personal: true, ..Self::shared(values) }
    }

    pub(super) fn values(&self) -> &BTreeSet<String> {
        &self.values
    }

    /// Adds the ranges of `text` that must be masked to `found`.
    pub(super) fn find(&self, text: &str, place: Place, found: &mut Vec<Range<usize>>) {
        let matches = self.finder().into_iter().flat_map(|finder| finder.find_iter(text));
        let ranges = matches.map(|hit| hit.range());
        found.extend(ranges.filter(|range| self.masks(&text[range.clone()], place)));
    }

    /// The length of the longest text that a search can match, in bytes.
    pub(super) fn longest(&self) -> usize {
        self.finder().map_or(0, AhoCorasick::max_pattern_len)
    }

    /// Whether a match is masked in this `place`.
    fn masks(&self, matched: &str, place: Place) -> bool {
        let is_made_of = |is_letter: fn(&u8) -> bool| {
            matched.bytes().all(|byte| is_letter(&byte) || b"_-".contains(&byte))
        };
        let is_word_of = |is_letter| matched.len() <= MAX_WORD_BYTES && is_made_of(is_letter);
        let is_word = || is_word_of(u8::is_ascii_alphabetic);
        let is_tool_name = || matched.contains("__") && is_made_of(u8::is_ascii_alphanumeric);
        let is_whole = || self.whole_forms().contains(matched);
        let is_key_line = || matched.len() >= MIN_KEY_LINE_BYTES && !matched.contains(' ');
        match (place, self.is_personal) {
            (Place::Output | Place::Argument, false) => true,
            // A password such as `postgres` is often a part of a name too.
            (Place::Name, false) => !is_word_of(u8::is_ascii_lowercase),
            // Otherwise a secret that lists common words, one to a line, would hide any text.
            (Place::Output, true) => is_whole() || !(is_word() || is_tool_name()),
            (Place::Argument, true) => !is_word() && (is_whole() || is_key_line()),
            (Place::Name, true) => false,
        }
    }

    fn whole_forms(&self) -> &BTreeSet<String> {
        self.whole_forms.get_or_init(|| self.values.iter().flat_map(|it| whole_forms(it)).collect())
    }

    fn finder(&self) -> Option<&AhoCorasick> {
        let build = || {
            let shortest = if self.is_personal { MIN_PERSONAL_BYTES } else { MIN_BYTES };
            let whole = self.whole_forms().iter().map(String::as_str);
            let lines = self.values.iter().flat_map(|value| value.lines()).map(str::trim);
            let lines = lines.filter(|line| line.len() >= MIN_BYTES);
            let patterns: BTreeSet<_> =
                whole.filter(|form| form.len() >= shortest).chain(lines).collect();
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostLongest);
            // The fastest kind takes hundreds of bytes of memory for each byte of a secret.
            builder.kind(self.is_personal.then_some(AhoCorasickKind::ContiguousNFA));
            (!patterns.is_empty()).then(|| builder.build(patterns).expect("they fit in memory"))
        };
        self.finder.get_or_init(build).as_ref()
    }
}

/// Returns the forms in which programs print a whole secret: unchanged, JSON-escaped or
/// URL-encoded.
fn whole_forms(secret: &str) -> [String; 5] {
    let quoted = serde_json::Value::from(secret).to_string();
    let in_query: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let escaped = quoted[1..quoted.len() - 1].to_owned();
    [secret.into(), secret.trim().into(), escaped, in_query.replace('+', "%20"), in_query]
}
