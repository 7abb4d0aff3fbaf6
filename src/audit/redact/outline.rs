//! Reads a JSON value in one pass, and lists the nodes that could fit in a record.

use super::{
    context,
    node::{Node, Value},
    tokens::tokens,
};

/// The maximum nesting of a copy. Other programs that read the journal reject much deeper lines.
pub(crate) const MAX_DEPTH: usize = 64;

/// A node with a lower rank than this is early: it is near the start of all its containers.
pub(crate) const EARLY_RANK: usize = 4;

/// After this many nodes, which is far more than a record can hold, only early nodes are listed.
const MAX_NODES: usize = 4096;
/// How many of those additional early nodes are listed at each depth.
const MAX_EXTRA_NODES: usize = 256;

/// This many keys of one length in one object share a rank.
const KEYS_PER_RANK: usize = 8;

/// Keys that usually say what a call acts on. They get the best rank in their object.
const PRIORITY_KEYS: [&str; 16] = [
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

/// An object or an array whose end has not been read yet.
#[derive(Default)]
struct Open<'j> {
    node: usize,
    /// The container's entries that are listed as nodes.
    listed: Vec<usize>,
    /// The first token of the value before this container, and that of its own latest entry.
    before: &'j str,
    previous: &'j str,
    /// The key of the value that comes next.
    key: Option<&'j str>,
    /// How many of its keys have had each length.
    key_lengths: [u32; 32],
}

struct Reader<'j> {
    nodes: Vec<Node<'j>>,
    open: Vec<Open<'j>>,
    /// For each depth, how many nodes were listed past [`MAX_NODES`].
    extra: [usize; MAX_DEPTH + 1],
}

/// Lists the nodes of `json`, which must be valid. The first node is the whole value.
pub(crate) fn outline(json: &str) -> Vec<Node<'_>> {
    let mut reader = Reader { nodes: Vec::new(), open: Vec::new(), extra: [0; _] };
    let mut tokens = tokens(json);
    while let Some(token) = tokens.next() {
        match reader.open.last_mut() {
            Some(_) if matches!(token, "}" | "]") => reader.close(),
            Some(open) if open.key.is_none() && reader.nodes[open.node].value == Value::Object => {
                open.key = Some(token);
            }
            _ => {
                if !reader.read(token) && matches!(token, "{" | "[") {
                    skip_container(&mut tokens);
                }
            }
        }
    }
    reader.nodes
}

/// Consumes the rest of the object or array whose opening bracket was just read.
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
    /// Lists the value that begins with `token`, if there is room. Returns whether it opened a
    /// container.
    fn read(&mut self, token: &'j str) -> bool {
        let depth = self.open.len();
        let (mut key, mut previous, mut rank) = (None, "", 0);
        if let Some(open) = self.open.last_mut() {
            (key, previous) = (open.key.take(), std::mem::replace(&mut open.previous, token));
            let parent = &mut self.nodes[open.node];
            rank = parent.rank + key.map_or(parent.entries, |key| open.rank_of(key));
            parent.entries += 1;
        }
        let node = self.nodes.len();
        if node >= MAX_NODES {
            if rank >= EARLY_RANK || self.extra[depth] == MAX_EXTRA_NODES {
                return false;
            }
            self.extra[depth] += 1;
        }
        let value = match token {
            _ if context::is_labeled_secret(key, previous) => Value::Secret,
            "{" | "[" if depth == MAX_DEPTH => Value::TooDeep,
            "{" => Value::Object,
            "[" => Value::Array,
            _ => Value::Scalar(token),
        };
        let parent = self.open.last_mut().map(|open| {
            open.listed.push(node);
            open.node
        });
        self.nodes.push(Node { parent, key, value, depth, rank, entries: 0 });
        let is_container = matches!(value, Value::Object | Value::Array);
        if is_container {
            self.open.push(Open { node, before: previous, ..Open::default() });
        }
        is_container
    }

    /// Closes the innermost container, and marks the entries that their neighbors show to be
    /// secret.
    fn close(&mut self) {
        let Some(Open { node, listed, before, .. }) = self.open.pop() else { return };
        let nodes = &self.nodes;
        let secrets = if nodes[node].value == Value::Object {
            context::secret_members(nodes, &listed)
        } else {
            let mut secrets = context::secret_words(nodes, &listed, before);
            if nodes[node].parent.is_some_and(|parent| nodes[parent].value == Value::Array) {
                secrets.extend(context::secret_of_pair(nodes, &listed));
            }
            secrets
        };
        for secret in secrets {
            if let value @ Value::Scalar(_) = &mut self.nodes[secret].value {
                *value = Value::Secret;
            }
        }
    }
}

impl Open<'_> {
    /// Ranks a key by how many earlier keys had the same length. Generated keys such as `k001`
    /// repeat their lengths, so they rank behind the others.
    fn rank_of(&mut self, key: &str) -> usize {
        let name = &key[1..key.len() - 1];
        let count = &mut self.key_lengths[name.len().min(self.key_lengths.len() - 1)];
        let rank = *count as usize / KEYS_PER_RANK;
        *count += 1;
        if rank > 0 && PRIORITY_KEYS.contains(&name) { 0 } else { rank }
    }
}
