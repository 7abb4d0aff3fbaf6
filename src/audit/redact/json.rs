//! Copies a JSON value without its secrets, and shortens it if it does not fit.
//!
//! The space goes first to short values near the top level, then to as many keys as fit. The rest
//! is divided among the longer values.

use std::ops::Range;

use super::{
    MAX_BYTES, copy_text,
    node::{Node, Value},
    outline::{EARLY_RANK, MAX_DEPTH, outline},
    tokens::text_of,
};
use crate::{
    audit::text::ELLIPSIS,
    redact::{MASK, Masker, Place, heuristics},
};

/// A value of up to this many bytes is short.
const SHORT: usize = 256;
/// The maximum length of a key when the value must be shortened.
const MAX_KEY_BYTES: usize = 80;
/// Truncating a value of up to this many bytes would save almost nothing.
const TINY: usize = 8;
/// The minimum that is kept of an array item, which has no key to identify it.
const MIN_ITEM_BYTES: usize = 24;
/// The extra size of a truncated string: the closing quote and the ellipsis.
const CUT_OVERHEAD: usize = 1 + ELLIPSIS.len();
/// The maximum number of bytes of long texts that are searched for credentials in one copy. Further
/// long texts that may contain a credential are left out, which limits the time that a copy takes.
const MAX_SEARCHED: usize = 3 * MAX_BYTES;

/// Appends a masked copy of the valid JSON in `json`, as valid JSON of at most [`MAX_BYTES`] bytes.
/// `place` says whether it is arguments or output.
pub(crate) fn copy_json(masker: &Masker, json: &str, place: Place, out: &mut Vec<u8>) {
    if json.len() <= MAX_BYTES && is_shallow(json.as_bytes()) && masker.is_clean_json(json) {
        return out.extend_from_slice(json.as_bytes());
    }
    let nodes = outline(json);
    let new = |max_key_bytes| Excerpt {
        masker,
        place,
        nodes: &nodes,
        max_key_bytes,
        kept: vec![None; nodes.len()],
        texts: Vec::new(),
        room: MAX_BYTES,
        searched: 0,
    };
    let mut excerpt = new(MAX_BYTES);
    if json.len() > 2 * MAX_BYTES || !excerpt.keep_all() {
        excerpt = new(MAX_KEY_BYTES);
        excerpt.keep_what_fits();
    }
    excerpt.write(out);
}

fn is_shallow(json: &[u8]) -> bool {
    json.len() <= 2 * MAX_DEPTH || memchr::memchr2_iter(b'{', b'[', json).nth(MAX_DEPTH).is_none()
}

/// The parts of a JSON value that have been selected for the copy.
struct Excerpt<'a> {
    masker: &'a Masker,
    place: Place,
    nodes: &'a [Node<'a>],
    max_key_bytes: usize,
    /// For each node, what is kept of it.
    kept: Vec<Option<Kept>>,
    /// The masked keys and values, as JSON.
    texts: Vec<u8>,
    /// How many more bytes the copy may take.
    room: usize,
    /// The bytes that count against [`MAX_SEARCHED`].
    searched: usize,
}

/// What is kept of one node. The ranges refer to [`Excerpt::texts`].
#[derive(Clone)]
struct Kept {
    /// The key, including its colon. It is empty for an array item.
    key: Range<usize>,
    /// The value. For an object or an array, this is only the two brackets.
    value: Range<usize>,
    is_whole: bool,
    /// How many of its entries are not kept.
    missing: usize,
}

impl Excerpt<'_> {
    /// Tries to keep every node in full. Returns whether everything fitted.
    fn keep_all(&mut self) -> bool {
        (0..self.nodes.len()).all(|node| self.keep(node, MAX_BYTES) && self.is_whole(node))
    }

    fn keep_what_fits(&mut self) {
        let nodes = self.nodes;
        let size = |node: usize| match nodes[node].value {
            Value::Scalar(token) => token.len(),
            _ => 0,
        };
        let key_size = |node: usize| nodes[node].key.map_or(0, str::len);
        let mut order: Vec<_> = (0..nodes.len()).collect();
        order.sort_by_key(|&it| (nodes[it].rank, nodes[it].depth, key_size(it) + size(it)));

        let all_keys: usize = order.iter().map(|&it| key_size(it) + 2 + size(it).min(TINY)).sum();
        let keys_fit = all_keys < MAX_BYTES - 2 * SHORT;
        let left_for_keys = (MAX_BYTES / 2).max(if keys_fit { all_keys + SHORT } else { 0 });
        for &node in order.iter().take_while(|&&node| nodes[node].rank < EARLY_RANK) {
            let is_short = match nodes[node].value {
                Value::Scalar(token) => text_of(token, SHORT).len() < SHORT,
                _ => true,
            };
            if is_short && self.room > left_for_keys {
                self.keep(node, SHORT + CUT_OVERHEAD);
            }
        }
        for &node in &order {
            let min_bytes =
                if nodes[node].key.is_some() && size(node) > TINY { 0 } else { MIN_ITEM_BYTES };
            if !self.keep(node, min_bytes) {
                break;
            }
        }
        order.retain(|&node| self.kept[node].is_some() && !self.is_whole(node));
        order.sort_by_key(|&node| size(node));
        for (done, &node) in order.iter().enumerate() {
            self.lengthen(node, self.room / (order.len() - done));
        }
    }

    fn is_whole(&self, node: usize) -> bool {
        self.kept[node].as_ref().is_some_and(|kept| kept.is_whole)
    }

    /// Keeps about `bytes` of a node's value, and all of the node's ancestors. Returns `false` if
    /// there is no room. The outline is at most [`MAX_DEPTH`] deep, which bounds the recursion.
    fn keep(&mut self, node: usize, bytes: usize) -> bool {
        let Node { parent, key, value, entries, .. } = self.nodes[node];
        if self.kept[node].is_some() {
            return true;
        }
        if parent.is_some_and(|parent| !self.keep(parent, 0)) {
            return false;
        }
        let start = self.texts.len();
        if let Some(key) = key {
            let place = if self.place == Place::Argument { Place::Name } else { self.place };
            self.push_string(key, place, self.max_key_bytes);
            self.texts.push(b':');
        }
        let key = start..self.texts.len();
        let (text, is_whole) = self.push_value(value, bytes);

        // Room for the marker of missing entries is reserved until the last entry is kept.
        let cost = key.len() + text.len() + 1 + gap_mark(value, entries).len();
        let is_last =
            |parent: &usize| self.kept[*parent].as_ref().is_some_and(|it| it.missing == 1);
        let freed = parent.filter(is_last).map_or(0, |it| gap_mark(self.nodes[it].value, 1).len());
        let Some(room) = (self.room + freed).checked_sub(cost) else { return false };
        self.room = room;
        if let Some(parent) = parent.and_then(|parent| self.kept[parent].as_mut()) {
            parent.missing -= 1;
        }
        self.kept[node] = Some(Kept { key, value: text, is_whole, missing: entries });
        true
    }

    /// Extends a truncated value by up to `extra` bytes.
    fn lengthen(&mut self, node: usize, extra: usize) {
        let Some(kept) = self.kept[node].clone() else { return };
        let bytes = (kept.value.len() + extra).saturating_sub(CUT_OVERHEAD);
        let (value, is_whole) = self.push_value(self.nodes[node].value, bytes);
        if let Some(room) = (self.room + kept.value.len()).checked_sub(value.len())
            && (is_whole || value.len() > kept.value.len())
        {
            self.room = room;
            self.kept[node] = Some(Kept { value, is_whole, ..kept });
        }
    }

    /// Appends a masked value to `texts`. Returns its range, and whether it is complete.
    fn push_value(&mut self, value: Value, bytes: usize) -> (Range<usize>, bool) {
        let (start, mut is_whole) = (self.texts.len(), true);
        // Truncating an ordinary number would save almost nothing.
        let is_plain_word = |token: &str| {
            !token.starts_with('"')
                && token.len() <= bytes.max(MIN_ITEM_BYTES)
                && self.masker.mask(token, self.place) == token
        };
        match value {
            Value::Object => self.texts.extend(b"{}"),
            Value::Array => self.texts.extend(b"[]"),
            Value::Secret => self.texts.extend(format!(r#""{MASK}""#).bytes()),
            Value::TooDeep => self.texts.extend(format!(r#""{ELLIPSIS}""#).bytes()),
            Value::Scalar(token) if is_plain_word(token) => self.texts.extend(token.bytes()),
            Value::Scalar(token) => is_whole = self.push_string(token, self.place, bytes),
        }
        (start..self.texts.len(), is_whole)
    }

    fn push_string(&mut self, token: &str, place: Place, mut bytes: usize) -> bool {
        let text = text_of(token, bytes + self.masker.lookahead());
        if bytes > 0 && text.len() > MAX_KEY_BYTES && heuristics::may_have_secret(&text) {
            if self.searched >= MAX_SEARCHED {
                bytes = 0;
            }
            self.searched += text.len();
        }
        copy_text(self.masker, &text, place, bytes, &mut self.texts)
    }

    fn write(&self, out: &mut Vec<u8>) {
        let mut open: Vec<(usize, &Kept)> = Vec::new();
        let close = |(node, kept): (usize, &Kept), out: &mut Vec<u8>| {
            let mark = gap_mark(self.nodes[node].value, kept.missing);
            let is_empty = kept.missing == self.nodes[node].entries;
            out.extend(mark.bytes().skip(usize::from(is_empty)));
            out.push(self.texts[kept.value.end - 1]);
        };
        for (node, kept) in self.kept.iter().enumerate() {
            let Some(kept) = kept else { continue };
            let Node { parent, value, .. } = &self.nodes[node];
            while let Some(ended) = open.pop_if(|(container, _)| Some(*container) != *parent) {
                close(ended, out);
            }
            if parent.is_some() && !matches!(out.last(), Some(b'{' | b'[')) {
                out.push(b',');
            }
            out.extend(&self.texts[kept.key.clone()]);
            if matches!(value, Value::Object | Value::Array) {
                out.push(self.texts[kept.value.start]);
                open.push((node, kept));
            } else {
                out.extend(&self.texts[kept.value.clone()]);
            }
        }
        open.into_iter().rev().for_each(|ended| close(ended, out));
    }
}

/// Returns the marker, with its leading comma, that ends an object or array with missing entries.
fn gap_mark(container: Value, missing: usize) -> &'static str {
    match (container, missing) {
        (_, 0) => "",
        (Value::Object, _) => r#","…":"…""#,
        _ => r#","…""#,
    }
}
