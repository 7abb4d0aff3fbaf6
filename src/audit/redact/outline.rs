//! Reads a JSON value in one pass, and lists the parts that have a chance of being recorded.

use std::borrow::Cow;

use super::tokens::{text_of, tokens};
use crate::redact::shapes::{ends_with_password, is_secret_name};

/// Other programs read the journal, and refuse a line that nests much deeper.
pub const DEEPEST: usize = 64;

/// Values of a lower rank than this stand out from the others.
pub const RARE: u32 = 4;

/// Far more than a record can hold. Past this many, only rare values are listed.
const MOST_NODES: usize = 4096;

/// Keys that usually say what a call acts on.
const TELLING_KEYS: [&str; 16] = [
    "path",
    "file",
    "file_path",
    "filename",
    "source",
    "destination",
    "url",
    "uri",
    "command",
    "query",
    "sql",
    "database",
    "table",
    "name",
    "id",
    "to",
];

/// The longest word that is read as a flag, a name or a program.
const LONGEST_WORD: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Value<'j> {
    Object,
    Array,
    /// A string, a number or a word, as it is written.
    Scalar(&'j str),
    /// Its key, or the item before it, says that it is a credential.
    Secret,
    TooDeep,
}

/// Nodes are listed in the order of the text, so each comes after its parent.
pub struct Node<'j> {
    pub parent: Option<usize>,
    /// As it is written.
    pub key: Option<&'j str>,
    pub value: Value<'j>,
    /// How many values like it came before. Padding repeats itself, so it gets high ranks.
    pub rank: u32,
    /// How many entries it has in the text, listed or not.
    pub entries: usize,
}

/// A value that is being read, and what stands before it.
#[derive(Clone, Copy, Default)]
struct Entry<'j> {
    key: Option<&'j str>,
    /// Its first token.
    token: &'j str,
    /// The first tokens of the first and of the previous entry of the same object or array.
    first: &'j str,
    previous: &'j str,
}

/// An object or an array whose end has not been read yet.
struct Open<'j> {
    entry: Entry<'j>,
    /// Its place in the list, once one of its values has been listed.
    node: Option<usize>,
    entries: usize,
    next: Entry<'j>,
}

struct Reader<'j> {
    nodes: Vec<Node<'j>>,
    open: Vec<Open<'j>>,
    /// How many values have had each length of key, each length of their own, and each telling key.
    key_lengths: [u32; 128],
    lengths: [u32; 128],
    telling_keys: [u32; TELLING_KEYS.len()],
}

/// `json` must be valid. The first node is the whole value.
pub fn outline(json: &str) -> Vec<Node<'_>> {
    let mut reader = Reader {
        nodes: Vec::new(),
        open: Vec::new(),
        key_lengths: [0; _],
        lengths: [0; _],
        telling_keys: [0; _],
    };
    let mut tokens = tokens(json);
    while let Some(token) = tokens.next() {
        if matches!(token, "}" | "]") {
            reader.close();
            continue;
        }
        let Some(entry) = reader.entry(token) else { continue };
        if !matches!(token, "{" | "[") {
            reader.offer(entry, Value::Scalar(token));
        } else if reader.open.len() < DEEPEST {
            reader.open.push(Open { entry, node: None, entries: 0, next: Entry::default() });
        } else {
            skip_container(&mut tokens);
            reader.offer(entry, Value::TooDeep);
        }
    }
    reader.nodes
}

fn skip_container<'j>(tokens: &mut impl Iterator<Item = &'j str>) {
    let mut depth = 1_usize;
    while depth > 0 {
        match tokens.next() {
            Some("{" | "[") => depth += 1,
            Some("}" | "]") | None => depth -= 1,
            Some(_) => {}
        }
    }
}

impl<'j> Reader<'j> {
    /// The entry whose value begins with `token`, or `None` if that is a key.
    fn entry(&mut self, token: &'j str) -> Option<Entry<'j>> {
        let Some(open) = self.open.last_mut() else {
            return Some(Entry { token, ..Entry::default() });
        };
        if open.entry.token == "{" && open.next.key.is_none() {
            open.next.key = Some(token);
            return None;
        }
        let entry = Entry { token, ..open.next };
        let first = if open.entries == 0 { token } else { entry.first };
        open.next = Entry { first, previous: token, ..Entry::default() };
        open.entries += 1;
        Some(entry)
    }

    fn close(&mut self) {
        match self.open.pop() {
            Some(Open { node: Some(node), entries, .. }) => self.nodes[node].entries = entries,
            Some(Open { entry, entries: 0, .. }) => self.offer(entry, entry.container()),
            _ => {}
        }
    }

    /// Lists a value that has no entries, and all that holds it, unless its rank is too high.
    fn offer(&mut self, entry: Entry<'j>, value: Value<'j>) {
        let rank = self.rank(entry);
        if rank >= RARE && self.nodes.len() >= MOST_NODES {
            return;
        }
        let mut parent = None;
        for depth in 0..self.open.len() {
            let Open { entry, node, .. } = self.open[depth];
            let node =
                node.unwrap_or_else(|| self.list(parent, depth, entry, entry.container(), rank));
            self.open[depth].node = Some(node);
            if self.nodes[node].value == Value::Secret {
                return;
            }
            parent = Some(node);
        }
        self.list(parent, self.open.len(), entry, value, rank);
    }

    fn list(
        &mut self,
        parent: Option<usize>,
        depth: usize,
        entry: Entry<'j>,
        value: Value<'j>,
        rank: u32,
    ) -> usize {
        let before_parent = depth.checked_sub(1).map_or("", |up| self.open[up].entry.previous);
        let value = if entry.is_secret(before_parent) { Value::Secret } else { value };
        self.nodes.push(Node { parent, key: entry.key, value, rank, entries: 0 });
        self.nodes.len() - 1
    }

    fn rank(&mut self, Entry { key, token, .. }: Entry) -> u32 {
        let count = |counts: &mut [u32], index: usize| {
            let count = &mut counts[index.min(counts.len() - 1)];
            std::mem::replace(count, count.saturating_add(1))
        };
        // An item of an array goes by the key of its array.
        let key = key.or_else(|| self.open.last()?.entry.key).unwrap_or(r#""""#);
        let rank =
            count(&mut self.key_lengths, key.len()).min(count(&mut self.lengths, token.len()));
        let telling = TELLING_KEYS.iter().position(|name| *name == &key[1..key.len() - 1]);
        telling.map_or(rank, |index| rank.min(count(&mut self.telling_keys, index)))
    }
}

impl<'j> Entry<'j> {
    fn container(self) -> Value<'j> {
        if self.token == "{" { Value::Object } else { Value::Array }
    }

    /// `before_parent` is the value before the object or array that holds this entry.
    fn is_secret(self, before_parent: &str) -> bool {
        let is_announced = |previous: &str| {
            previous.len() <= LONGEST_WORD
                && !previous.contains([' ', '='])
                && is_secret_name(previous)
        };
        if let Some(key) = self.key.map(|key| text_of(key, usize::MAX)) {
            // As in `{"name": "Authorization", "value": "…"}`.
            return is_secret_name(&key)
                || key.eq_ignore_ascii_case("value") && is_announced(&word(self.previous));
        }
        // As in `["--password", "…"]`, `["mysql", "-p…"]` and `{"command": "mysql", "args": ["-p…"]}`.
        let (previous, item) = (word(self.previous), word(self.token));
        if previous.starts_with('-') && is_announced(&previous) {
            return true;
        }
        let flag = if item.starts_with('-') { "" } else { &previous };
        (item.starts_with('-') || flag.starts_with('-'))
            && [before_parent, self.first]
                .into_iter()
                .any(|program| ends_with_password(&[&word(program), flag, &item]))
    }
}

/// The start of a string's text. It is empty for any other token.
fn word(token: &str) -> Cow<'_, str> {
    if token.starts_with('"') { text_of(token, LONGEST_WORD + 1) } else { "".into() }
}
