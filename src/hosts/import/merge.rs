//! Merges imported servers into the config. Importing the same servers again changes nothing.

use anyhow::Result;
use serde_json::Value;
use toml_edit::DocumentMut;
use url::Url;

use super::Candidate;
use crate::{
    config::{Address, BUILTIN_SERVER, Http},
    hosts::{
        ENTRY_NAME,
        json::{Members, add_unique, strings},
        servers::{self, first_free},
        starts_gateway, toml,
    },
};

/// The keys that say which program is run, or which URL is called.
const TARGET: [&str; 4] = ["command", "args", "cwd", "url"];
/// The keys that carry a server's credentials.
const CREDENTIALS: [&str; 2] = ["env", "headers"];
/// The lists to which another host's copy of a server adds, so that no restriction of it is lost.
const RESTRICTIONS: [&str; 2] = ["deny", "confirm"];

/// An imported server, and what the import did with it.
pub(crate) struct ImportResult {
    pub server: Candidate,
    pub outcome: Outcome,
}

pub(crate) enum Outcome {
    /// The server was added under this name, with this `prefix` if it needs one.
    Added(String, Option<String>),
    /// The config already has the server, under this name.
    Present(String),
    /// The server was not imported, for this reason.
    Skipped(String),
}

/// Adds the servers that `document` does not have yet.
pub(crate) fn merge(
    document: &mut DocumentMut,
    mut found: Vec<Candidate>,
) -> Result<Vec<ImportResult>> {
    let http = toml::parse(&document.to_string())?.remove("http").unwrap_or_default();
    // If there are two copies of a server, the enabled one is imported.
    found.sort_by_key(|server| !server.is_enabled());
    servers::edit(document, |servers| {
        let before = servers.clone();
        let import = |mut server: Candidate| {
            let outcome = match &server.settings {
                Err(why) => Outcome::Skipped(why.to_string()),
                Ok(settings) if is_gateway(&server.name, settings, &http) => {
                    Outcome::Skipped("it is the gateway itself".into())
                }
                Ok(settings) => match find_duplicate(&server.name, settings, servers, &before) {
                    Some(name) => {
                        merge_into(&mut servers[&name], settings, &mut server.notes);
                        Outcome::Present(name)
                    }
                    None => {
                        let is_taken =
                            |name: &str| name == BUILTIN_SERVER || servers.contains_key(name);
                        let name = first_free(&server.name, is_taken);
                        servers::insert(servers, &name, settings.clone());
                        let prefix = servers[&name]["prefix"].as_str().map(str::to_owned);
                        Outcome::Added(name, prefix)
                    }
                },
            };
            ImportResult { server, outcome }
        };
        Ok(found.into_iter().map(import).collect())
    })
}

/// Finds the name of a server that is the same as the imported one. That is a server of any name
/// with the same target and credentials, or else a server from before this import with the same
/// name and target, whose credentials the user has edited.
fn find_duplicate(name: &str, table: &Members, now: &Members, before: &Members) -> Option<String> {
    let agrees =
        |other: &Value, keys: &[&str]| keys.iter().all(|&key| other.get(key) == table.get(key));
    let is_same = |other: &Value| agrees(other, &TARGET) && agrees(other, &CREDENTIALS);
    let edited = || before.get_key_value(name).filter(|(_, other)| agrees(other, &TARGET));
    now.iter().find(|(_, other)| is_same(other)).or_else(edited).map(|(name, _)| name.clone())
}

/// Adds an imported server's restrictions to its duplicate, and notes the other differences.
fn merge_into(duplicate: &mut Value, settings: &Members, notes: &mut Vec<String>) {
    let existing = duplicate.as_object_mut().expect("it has a command or a URL");
    let mut different = Vec::new();
    for (key, value) in settings {
        if RESTRICTIONS.contains(&&**key) {
            add_unique(existing, key, strings(value));
        } else if key != "enabled" && existing.get(key) != Some(value) {
            different.push(format!("`{key}`"));
        }
    }
    if !different.is_empty() {
        notes.push(format!("gateway.toml keeps its own {}", different.join(", ")));
    }
    if existing.get("enabled").is_some_and(|it| it == false) && !settings.contains_key("enabled") {
        notes.push("it is disabled in gateway.toml".into());
    }
}

/// Whether the entry starts the gateway or connects to it. `http` is the config's `[http]` table.
fn is_gateway(name: &str, settings: &Members, http: &Value) -> bool {
    let text = |key| settings.get(key).and_then(Value::as_str);
    let args = strings(settings.get("args").unwrap_or(&Value::Null));
    let listen = serde_json::from_value(http["listen"].clone());
    let Address(listen) = listen.unwrap_or(Http::default().listen);
    let public = http["public_url"].as_str().and_then(|url| Url::parse(url).ok());
    let is_own = |url: Url| {
        let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        is_local && url.port() == Some(listen.port())
            || public.as_ref().is_some_and(|public| url.as_str().starts_with(public.as_str()))
    };
    name == ENTRY_NAME
        || starts_gateway(text("command").into_iter().chain(args.clone()))
        || text("url").into_iter().chain(args).flat_map(Url::parse).any(is_own)
}
