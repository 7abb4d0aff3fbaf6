//! Reads a host's config file, and detects which host it belongs to.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Value, json};

use super::{Candidate, Origin, cherry, claude_code::Permissions, convert};
use crate::{
    config::paths,
    hosts::{Host, Members, json, toml},
};

/// Keys that only one host uses, at the top of its file or in a server entry.
const IDENTIFYING_KEYS: [(Host, &str); 6] = [
    (Host::Codex, "mcp_servers"),
    (Host::CherryStudio, "isActive longRunning registryUrl disabledAutoApproveTools baseUrl"),
    (Host::VsCode, "servers inputs"),
    (Host::Gemini, "httpUrl includeTools excludeTools trust ui general security"),
    (Host::ClaudeCode, "numStartups projects"),
    (Host::ClaudeDesktop, "globalShortcut"),
];

/// Reads the servers in the file at `path`. A given `host` overrides detection by path and content.
pub(crate) fn read_file(path: &Path, host: Option<Host>) -> anyhow::Result<Vec<Candidate>> {
    let read = || {
        let path = paths::absolute(path)?;
        let mut start = Vec::new();
        let mut file = fs::File::open(&path)?;
        (&mut file).take(16).read_to_end(&mut start)?;
        if start == b"SQLite format 3\0" {
            return Ok(candidates(cherry::read_database(&path)?, Some(Host::CherryStudio), None));
        }
        let (detected, project) = host_by_path(&path).unzip();
        anyhow::Ok(candidates(parse(start.chain(file))?, host.or(detected), project.flatten()))
    };
    read().with_context(|| format!("cannot import {}", path.display()))
}

/// Reads the servers in a config that has no path, such as one that is pasted.
pub(crate) fn read_text(input: impl Read, host: Option<Host>) -> anyhow::Result<Vec<Candidate>> {
    Ok(candidates(parse(input).context("cannot import the input")?, host, None))
}

/// Converts each entry of a parsed file. Without a `host`, it is detected from the file's keys.
fn candidates(root: Value, host: Option<Host>, project: Option<PathBuf>) -> Vec<Candidate> {
    let entries = entries(&root);
    let has = |key| root.get(key).is_some() || entries.iter().any(|(_, it)| it.get(key).is_some());
    let detected = IDENTIFYING_KEYS.iter().find(|(_, keys)| keys.split(' ').any(has));
    let host = host.or(detected.map(|(host, _)| *host));

    let projects = members(&root["projects"]).map(|(folder, project)| {
        (Some(Path::new(folder)), members(&project["mcpServers"]).collect())
    });
    let mut servers = Vec::new();
    for (project, entries) in [(project.as_deref(), entries)].into_iter().chain(projects) {
        let origin = Origin { host, project, root: &root };
        let found = entries.iter().map(|(name, entry)| convert::candidate(name, entry, origin));
        let mut found: Vec<_> = found.collect();
        if host == Some(Host::ClaudeCode) && !found.is_empty() {
            let permissions = Permissions::read(project);
            found.iter_mut().for_each(|server| permissions.apply(server));
        }
        servers.extend(found);
    }
    servers
}

/// Detects the host from a file's path. For a project's file, it also returns the project's folder.
fn host_by_path(path: &Path) -> Option<(Host, Option<PathBuf>)> {
    let real = |path: &Path| fs::canonicalize(path).ok();
    let name = path.file_name()?.to_string_lossy();
    Host::all().find_map(|host| {
        let own = host.file().ok()?;
        let has_same_name = matches!(host, Host::ClaudeDesktop | Host::ClaudeCode | Host::Windsurf)
            && name.ends_with(own.file_name()?.to_str()?);
        if has_same_name || real(&own).is_some() && real(&own) == real(path) {
            return Some((host, None));
        }
        let in_project = host.project_file().filter(|file| path.ends_with(file))?;
        Some((host, path.ancestors().nth(in_project.iter().count()).map(Path::to_owned)))
    })
}

fn parse(input: impl Read) -> anyhow::Result<Value> {
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let text = io::read_to_string(decoder).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => anyhow!("it is not UTF-8; save it as UTF-8"),
        _ => error.into(),
    })?;
    // Text that is copied from a web page often includes a Markdown code fence.
    let unfenced = |line| if str::trim_start(line).starts_with("```") { "" } else { line };
    let text = text.lines().map(unfenced).collect::<Vec<_>>().join("\n");
    let starts = || text.split(['\n', '\r']).map(|line| line.trim_start().trim_start_matches('['));
    let is_toml = starts().any(|line| line.starts_with("mcp_servers"))
        || text.trim_start().starts_with(|c: char| c.is_alphabetic() || "#[".contains(c))
            && toml::parse(&text).is_ok();
    let root: Members = if is_toml { toml::parse(&text)? } else { json::parse_fragment(&text)? };
    ensure!(
        !is_toml || !root.contains_key("servers"),
        "it is a gateway.toml, not a host's config; use it with --config"
    );
    Ok(if is_entry(&root) { json!({ "": root }) } else { root.into() })
}

/// Returns the server entries with their names. They are under the host's usual key, or at the top
/// level in a pasted fragment.
fn entries(root: &Value) -> Vec<(&str, &Value)> {
    let places =
        [&root["mcpServers"], &root["mcp_servers"], &root["servers"], &root["mcp"]["servers"]];
    match places.into_iter().find(|place| !place.is_null()) {
        Some(Value::Array(entries)) => entries.iter().map(|entry| ("", entry)).collect(),
        Some(place) => members(place).collect(),
        None => members(root).filter(|(_, it)| it.as_object().is_some_and(is_entry)).collect(),
    }
}

fn is_entry(members: &Members) -> bool {
    let mut keys = convert::URL_KEYS.iter().chain(&["command"]);
    keys.any(|key| members.get(*key).is_some_and(Value::is_string))
}

fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> {
    value.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
}
