//! Adding imported servers to those that are there, so that importing again changes nothing.

use serde_json::Value;
use toml_edit::DocumentMut;
use url::Url;

use super::Candidate;
use crate::{
    config::{Address, Http},
    hosts::{
        ENTRY_NAME,
        json::{Members, texts, unite},
        servers::{self, first_free},
        starts_gateway, toml,
    },
};

/// What is run or reached.
const TARGET: [&str; 4] = ["command", "args", "cwd", "url"];
/// As whom.
const IDENTITY: [&str; 2] = ["env", "headers"];
/// A second host's copy of a server adds to these, so that nothing it guarded is let through.
const GUARDS: [&str; 2] = ["deny", "confirm"];

pub struct Arrival {
    pub server: Candidate,
    pub outcome: Outcome,
}

pub enum Outcome {
    /// Under this name, and with this `prefix` if any.
    Added(String, Option<String>),
    /// It was there already, under this name.
    Present(String),
    Skipped(String),
}

pub fn merge(
    document: &mut DocumentMut,
    mut found: Vec<Candidate>,
) -> anyhow::Result<Vec<Arrival>> {
    let http = toml::parse(&document.to_string())?.remove("http").unwrap_or_default();
    // Of two copies of a server, the one in use is taken.
    found.sort_by_key(|server| !server.is_enabled());
    servers::edit(document, |servers| {
        let earlier = servers.clone();
        let arrive = |mut server: Candidate| {
            let outcome = match server.settings.clone() {
                Err(why) => Outcome::Skipped(why),
                Ok(settings) if is_gateway(&server.name, &settings, &http) => {
                    Outcome::Skipped("it is the gateway itself".into())
                }
                Ok(settings) => match twin(&server.name, &settings, servers, &earlier) {
                    Some(name) => join(name, settings, servers, &mut server.notes),
                    None => {
                        let is_taken = |name: &str| name == "sysmon" || servers.contains_key(name);
                        let name = first_free(&server.name, is_taken);
                        servers::insert(servers, &name, settings);
                        let prefix = servers[&name]["prefix"].as_str().map(str::to_owned);
                        Outcome::Added(name, prefix)
                    }
                },
            };
            Arrival { server, outcome }
        };
        Ok(found.into_iter().map(arrive).collect())
    })
}

/// The same server by any name, or else the one of this name whose owner has since edited it.
fn twin(name: &str, settings: &Members, servers: &Members, earlier: &Members) -> Option<String> {
    let agrees =
        |other: &Value, keys: &[&str]| keys.iter().all(|&key| other.get(key) == settings.get(key));
    let same = servers.iter().find(|(_, other)| agrees(other, &TARGET) && agrees(other, &IDENTITY));
    let edited = || earlier.get_key_value(name).filter(|(_, other)| agrees(other, &TARGET));
    same.or_else(edited).map(|(name, _)| name.clone())
}

fn join(
    name: String,
    settings: Members,
    servers: &mut Members,
    notes: &mut Vec<String>,
) -> Outcome {
    let twin = servers[&name].as_object_mut().expect("it has a command or a URL");
    let mut unlike = Vec::new();
    for (key, value) in &settings {
        if GUARDS.contains(&&**key) {
            unite(twin, key, texts(value));
        } else if key != "enabled" && twin.get(key) != Some(value) {
            unlike.push(format!("`{key}`"));
        }
    }
    if !unlike.is_empty() {
        notes.push(format!("gateway.toml keeps its own {}", unlike.join(", ")));
    }
    if twin.get("enabled").is_some_and(|it| it == false) && !settings.contains_key("enabled") {
        notes.push("it is disabled in gateway.toml".into());
    }
    Outcome::Present(name)
}

fn is_gateway(name: &str, settings: &Members, http: &Value) -> bool {
    let text = |key| settings.get(key).and_then(Value::as_str);
    let args = texts(settings.get("args").unwrap_or(&Value::Null));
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
