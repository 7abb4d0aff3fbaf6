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
    config::{ExposedName, did_you_mean, remove_table},
};

/// Words that say nothing about a server.
const FILLER: [&str; 5] = ["mcp", "server", "servers", "modelcontextprotocol", "latest"];
/// It leaves most of a tool's name to the tool.
const LONGEST_PREFIX: usize = 16;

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

pub fn add(document: &mut DocumentMut, name: &str, settings: Members) -> anyhow::Result<()> {
    edit(document, |servers| {
        ensure!(!name.trim().is_empty(), "a server needs a name");
        ensure!(!servers.contains_key(name), "there is a server `{name}` already; remove it first");
        insert(servers, name, settings);
        Ok(())
    })
}

/// A name that hosts do not accept in a tool's name gets a `prefix` that they do.
pub(super) fn insert(servers: &mut Members, name: &str, mut settings: Members) {
    if !name.chars().all(ExposedName::allows) && !settings.contains_key("prefix") {
        let in_use = |prefix: &str| {
            let prefixes = servers.iter().map(|(name, it)| it["prefix"].as_str().unwrap_or(name));
            prefixes.chain(["sysmon"]).any(|taken| folded(taken) == folded(prefix))
        };
        let prefix = first_free(&readable_prefix(name, &settings), in_use);
        settings.shift_insert(0, "prefix".into(), prefix.into());
    }
    servers.insert(name.to_owned(), settings.into());
}

pub(super) fn first_free(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidates = [name.to_owned()].into_iter().chain((2..).map(|n| format!("{name}-{n}")));
    candidates.find(|name| !is_taken(name)).expect("there is no end to the numbers")
}

/// From the English in the name, else from the package that is run, else by the name's sound.
pub(super) fn readable_prefix(name: &str, settings: &Members) -> String {
    let args = super::json::texts(settings.get("args").unwrap_or(&Value::Null));
    let mut packages =
        args.filter(|arg| arg.contains("mcp") || arg.starts_with("@modelcontextprotocol/"));
    let package = packages.find(|arg| !arg.starts_with('-') && !arg.contains([':', '\\', '=']));
    let package = package.filter(|package| *package != "mcp-remote").unwrap_or_default();
    let unscoped = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
    let unversioned = unscoped(package).split('@').next().unwrap_or_default().to_owned();
    let sources =
        [unscoped(name), name.into(), unversioned, package.into(), deunicode::deunicode(name)];
    let mut prefixes = sources.iter().map(|source| telling_words(source));
    let is_readable =
        |prefix: &String| prefix.chars().filter(char::is_ascii_alphabetic).count() > 1;
    prefixes.find(is_readable).unwrap_or("server".into())
}

fn telling_words(text: &str) -> String {
    // An alphabet spells the same word in ASCII. What follows in Unicode only sounds like it.
    let spelled = |c: char| deunicode::deunicode_char(c).filter(|_| c < '\u{2000}').unwrap_or(" ");
    let text = text.chars().map(spelled).collect::<String>().to_ascii_lowercase();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut prefix = String::new();
    for word in words.filter(|word| !word.is_empty() && !FILLER.contains(word)) {
        if prefix.is_empty() {
            prefix.extend(word.chars().take(LONGEST_PREFIX));
        } else if prefix.len() + word.len() < LONGEST_PREFIX {
            prefix.extend(["_", word]);
        } else {
            break;
        }
    }
    prefix
}

pub fn remove(document: &mut DocumentMut, name: &str) -> anyhow::Result<()> {
    remove_table(document, "servers", name).with_context(|| {
        let servers = document.get("servers").and_then(Item::as_table_like);
        let names = servers.into_iter().flat_map(|servers| servers.iter().map(|(name, _)| name));
        format!("there is no server `{name}`{}", did_you_mean(name, names))
    })
}
