//! The secrets that the gateway knows, so that it can keep them out of what it shows.

use std::{borrow::Cow, collections::BTreeSet, ops::Range};

use aho_corasick::{AhoCorasick, MatchKind};
use arc_swap::ArcSwapOption;
use parking_lot::Mutex;

/// A shorter value would match ordinary text, and give itself away by doing so.
const SHORTEST: usize = 6;

#[derive(Default)]
pub struct Secrets {
    known: Mutex<BTreeSet<String>>,
    finder: ArcSwapOption<AhoCorasick>,
}

impl Secrets {
    pub const MASK: &str = "[redacted]";

    pub fn learn(&self, secrets: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut known = self.known.lock();
        let before = known.len();
        for secret in secrets {
            // A key of several lines is logged line by line, and quoted in JSON with escapes.
            let secret = secret.as_ref();
            let quoted = serde_json::Value::from(secret).to_string();
            let forms = secret.lines().map(str::trim).chain([&quoted[1..quoted.len() - 1]]);
            known.extend(forms.filter(|form| form.len() >= SHORTEST).map(str::to_owned));
        }
        if known.len() > before {
            let finder =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&*known);
            self.finder.store(Some(finder.expect("the secrets fit in memory").into()));
        }
    }

    /// For secrets that are worthless now, and would otherwise pile up. They may stay masked a while.
    pub fn forget<'s>(&self, secrets: impl IntoIterator<Item = &'s str>) {
        let mut known = self.known.lock();
        for secret in secrets {
            known.remove(secret);
        }
    }

    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let finder = self.finder.load();
        let Some(finder) = finder.as_ref().filter(|finder| finder.is_match(text)) else {
            return text.into();
        };
        let mut masked = String::new();
        finder.replace_all_with(text, &mut masked, |_, _, masked| {
            masked.push_str(Self::MASK);
            true
        });
        masked.into()
    }

    /// Where the secrets are in `text`.
    pub fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let finder = self.finder.load();
        let found = |finder: &AhoCorasick| finder.find_iter(text).map(|at| at.range()).collect();
        finder.as_deref().map_or_else(Vec::new, found)
    }

    /// The length of the longest secret, in bytes.
    pub fn longest(&self) -> usize {
        self.finder.load().as_deref().map_or(0, AhoCorasick::max_pattern_len)
    }
}
