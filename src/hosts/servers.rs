//! Adding servers to `gateway.toml`, and removing them.

use anyhow::{Context, ensure};
use serde_json::Value;
use toml_edit::{DocumentMut, Item};

use super::{
    json::{Members, object_at},
    toml,
};
use crate::{
    catalog::names::folded,
    config::{BUILTIN_SERVER, ExposedName, did_you_mean, remove_table},
};

/// Words that do not distinguish one server from another.
const GENERIC_WORDS: [&str; 5] = ["mcp", "server", "servers", "modelcontextprotocol", "latest"];
/// The limit on a generated prefix, which leaves most of an exposed name for the tool's own name.
const MAX_PREFIX_LEN: usize = 16;

/// Lets `change` work on the servers as plain data, and writes back only what it changed.
pub(super) fn edit<T>(
    document: &mut DocumentMut,
    change: impl FnOnce(&mut Members) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let old = toml::parse(&document.to_string())?;
    let mut new = old.clone();
    let outcome = change(object_at(&mut new, "servers")?)?;
    if new["servers"].as_object().is_some_and(|servers| !servers.is_empty()) {
        toml::update(document, &old, &new);
    }
    Ok(outcome)
}

pub(crate) fn add(document: &mut DocumentMut, name: &str, settings: Members) -> anyhow::Result<()> {
    edit(document, |servers| {
        ensure!(!name.trim().is_empty(), "a server needs a name");
        ensure!(!servers.contains_key(name), "there is a server `{name}` already; remove it first");
        insert(servers, name, settings);
        Ok(())
    })
}

/// Inserts a server. If its name has characters that hosts reject in a tool name, it is given a
/// `prefix` that they accept.
pub(super) fn insert(servers: &mut Members, name: &str, mut settings: Members) {
    if !name.chars().all(ExposedName::allows) && !settings.contains_key("prefix") {
        let in_use = |prefix: &str| {
            let prefixes = servers.iter().map(|(name, it)| it["prefix"].as_str().unwrap_or(name));
            prefixes.chain([BUILTIN_SERVER]).any(|taken| folded(taken) == folded(prefix))
        };
        let prefix = first_free(&readable_prefix(name, &settings), in_use);
        settings.shift_insert(0, "prefix".into(), prefix.into());
    }
    servers.insert(name.to_owned(), settings.into());
}

/// Returns the first of `name`, `name-2`, `name-3` and so on that is not taken.
pub(super) fn first_free(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidates = [name.to_owned()].into_iter().chain((2..).map(|n| format!("{name}-{n}")));
    candidates.find(|name| !is_taken(name)).expect("there is no end to the numbers")
}

/// Derives an ASCII prefix for a server. It tries the ASCII words in the name, then the name of the
/// package that is run, then a transliteration of the name.
pub(super) fn readable_prefix(name: &str, settings: &Members) -> String {
    let args = super::json::strings(settings.get("args").unwrap_or(&Value::Null));
    let mut packages =
        args.filter(|arg| arg.contains("mcp") || arg.starts_with("@modelcontextprotocol/"));
    let package = packages.find(|arg| !arg.starts_with('-') && !arg.contains([':', '\\', '=']));
    let package = package.filter(|package| *package != "mcp-remote").unwrap_or_default();
    let unscoped = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
    let unversioned = unscoped(package).split('@').next().unwrap_or_default().to_owned();
    let sources =
        [unscoped(name), name.into(), unversioned, package.into(), deunicode::deunicode(name)];
    let mut prefixes = sources.iter().map(|source| distinctive_words(source));
    let is_readable =
        |prefix: &String| prefix.chars().filter(char::is_ascii_alphabetic).count() > 1;
    prefixes.find(is_readable).unwrap_or("server".into())
}

/// Joins the distinctive words of `text` with `_`, up to the length limit of a prefix.
fn distinctive_words(text: &str) -> String {
    // Letters below U+2000 belong to alphabets, and have an ASCII spelling of the same word. Later
    // scripts can only be transliterated by sound, so they are dropped here.
    let to_ascii = |c: char| deunicode::deunicode_char(c).filter(|_| c < '\u{2000}').unwrap_or(" ");
    let text = text.chars().map(to_ascii).collect::<String>().to_ascii_lowercase();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut prefix = String::new();
    for word in words.filter(|word| !word.is_empty() && !GENERIC_WORDS.contains(word)) {
        if prefix.is_empty() {
            prefix.extend(word.chars().take(MAX_PREFIX_LEN));
        } else if prefix.len() + word.len() < MAX_PREFIX_LEN {
            prefix.extend(["_", word]);
        } else {
            break;
        }
    }
    prefix
}

pub(crate) fn remove(document: &mut DocumentMut, name: &str) -> anyhow::Result<()> {
    remove_table(document, "servers", name).with_context(|| {
        let servers = document.get("servers").and_then(Item::as_table_like);
        let names = servers.into_iter().flat_map(|servers| servers.iter().map(|(name, _)| name));
        format!("there is no server `{name}`{}", did_you_mean(name, names))
    })
}
