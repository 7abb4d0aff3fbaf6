//! Recognizes a credential by its key or by the entries next to it.

use std::borrow::Cow;

use super::{
    node::{Node, Value},
    tokens::text_of,
};
use crate::redact::heuristics::{is_secret_name, password_ends};

/// The longest word that is read as a flag, a name or a program.
const MAX_WORD_BYTES: usize = 64;

/// Keys that say what the `value` of the same object is.
const NAMING_KEYS: [&str; 6] = ["name", "key", "id", "type", "field", "label"];

/// Whether a value is secret, according to its key or to the `previous` entry.
pub(crate) fn is_labeled_secret(key: Option<&str>, previous: &str) -> bool {
    // As in `["--password", "…"]`.
    let Some(key) = key else { return previous.starts_with("\"-") && names_secret(previous) };
    let key = text_of(key, usize::MAX);
    // The second case is as in `{"name": "Authorization", "value": "…"}`.
    is_secret_name(&key) || key.eq_ignore_ascii_case("value") && names_secret(previous)
}

/// Returns the secret `entries` of an object such as `{"type": "password", "value": "…"}`.
pub(crate) fn secret_members(nodes: &[Node], entries: &[usize]) -> Vec<usize> {
    let has_key = |node: usize, name: &str| {
        nodes[node].key.is_some_and(|key| key[1..key.len() - 1].eq_ignore_ascii_case(name))
    };
    let is_naming = |&node: &usize| {
        NAMING_KEYS.iter().any(|name| has_key(node, name)) && names_secret(token(&nodes[node]))
    };
    let mut values: Vec<_> = entries.iter().copied().filter(|&it| has_key(it, "value")).collect();
    if !values.is_empty() && !entries.iter().any(is_naming) {
        values.clear();
    }
    values
}

/// Returns the second of two `items` that are a name and a secret, as in `[["password", "…"]]`.
pub(crate) fn secret_of_pair(nodes: &[Node], items: &[usize]) -> Option<usize> {
    let &[name, value] = items else { return None };
    let name = token(&nodes[name]);
    // Two file names are not such a pair.
    (!name.contains(['.', '/']) && names_secret(name)).then_some(value)
}

/// Returns the passwords among `items` that are the words of a command, as in `["mysql", "-p…"]`.
/// The program may be the value `before` the array, as in `{"command": "mysql", "args": ["-p…"]}`.
pub(crate) fn secret_words(nodes: &[Node], items: &[usize], before: &str) -> Vec<usize> {
    let mut command = word(before).into_owned();
    let mut starts = Vec::new();
    for &item in items {
        command.push(' ');
        starts.push(command.len());
        // No shell splits these items, so each is one word, whatever characters it contains.
        let text = text_of(token(&nodes[item]), MAX_WORD_BYTES);
        let is_special = |c: char| c.is_whitespace() || "\"';|&".contains(c);
        let characters = text.chars().take(MAX_WORD_BYTES);
        command.extend(characters.map(|c| if is_special(c) { '_' } else { c }));
    }
    let item_at = |end| Some(items[starts.partition_point(|&start| start < end).checked_sub(1)?]);
    password_ends(&command).into_iter().filter_map(item_at).collect()
}

fn names_secret(token: &str) -> bool {
    let name = word(token);
    name.len() <= MAX_WORD_BYTES && !name.contains([' ', '=']) && is_secret_name(&name)
}

/// Returns the start of a string token's text, or an empty text for any other token.
fn word(token: &str) -> Cow<'_, str> {
    if token.starts_with('"') { text_of(token, MAX_WORD_BYTES + 1) } else { "".into() }
}

fn token<'j>(node: &Node<'j>) -> &'j str {
    if let Value::Scalar(token) = node.value { token } else { "_" }
}
