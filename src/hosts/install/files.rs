//! Writes the entry into a host's files, and leaves the rest of each file unchanged.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use toml_edit::DocumentMut;

use super::Entry;
use crate::{
    config::{in_style_of, replace_file},
    hosts::{
        ENTRY_NAME, Host,
        host::claude_settings,
        json::{self, Members, add_unique, object_at, strings},
        servers::first_free,
        starts_gateway, toml,
    },
};

/// The keys that say how to reach the gateway. They are replaced in an existing entry, and its
/// other keys are kept, because the user set them.
const TRANSPORT_KEYS: [&str; 8] =
    ["type", "command", "args", "url", "httpUrl", "serverUrl", "headers", "bearer_token_env_var"];
/// The keys that Codex rejects in an entry with a URL.
const PROGRAM_KEYS: [&str; 3] = ["env", "env_vars", "cwd"];

/// A file's new text, not yet saved.
pub(crate) struct Change {
    pub path: PathBuf,
    before: Option<String>,
    after: String,
    is_private: bool,
}

impl Entry {
    /// Computes the changes to the host's files, without saving any. The change to the approvals
    /// comes first, so that the host never has the tools without them.
    pub(crate) fn install(&self, host: Host, file: Option<PathBuf>) -> Result<Vec<Change>> {
        let has_file = host != Host::CherryStudio;
        ensure!(has_file, "Cherry Studio has no config file; paste the entry into it");
        let settings = self.settings(host);
        let is_private = host.needs_values() && settings.contains_key("env");
        let entry = Change::new(file.map_or_else(|| host.file(), Ok)?, |file| {
            self.merge_into(object_at(object_at(file, host.servers_key())?, &self.name)?, settings)
        })?;
        Ok(self.approvals(host)?.into_iter().chain([Change { is_private, ..entry }]).collect())
    }

    /// Merges `settings` into `entry`. Fails if the entry exists and belongs to another server.
    fn merge_into(&self, entry: &mut Members, settings: Members) -> Result<()> {
        let old = Value::from(entry.clone());
        let is_same = |&key: &&str| old.get(key).is_some_and(|it| Some(it) == settings.get(key));
        let is_ours = entry.is_empty()
            || self.name == ENTRY_NAME
            || starts_gateway(old["command"].as_str().into_iter().chain(strings(&old["args"])))
            || ["args", "url", "httpUrl", "serverUrl"].iter().any(is_same);
        ensure!(is_ours, "`{}` is another server there; choose another --name", self.name);

        let is_stale = |key: &str| {
            TRANSPORT_KEYS.contains(&key)
                || PROGRAM_KEYS.contains(&key) && !settings.contains_key("command")
        };
        entry.retain(|key, _| settings.contains_key(key) || !is_stale(key));
        for (key, value) in settings {
            match (entry.get_mut(&key), value) {
                (Some(Value::Object(old)), Value::Object(new)) => old.extend(new),
                (_, value) if key == "env_vars" => add_unique(entry, &key, strings(&value)),
                (_, value) => drop(entry.insert(key, value)),
            }
        }
        Ok(())
    }

    /// Returns the change to the approvals file, for a host that keeps approvals outside the entry.
    fn approvals(&self, host: Host) -> Result<Option<Change>> {
        let Self { name, confirm, .. } = self;
        let change = match host {
            _ if confirm.is_empty() => return Ok(None),
            Host::ClaudeCode => Change::new(claude_settings(), |settings| {
                let rules = confirm.iter().map(|tool| format!("mcp__{name}__{tool}"));
                add_unique(object_at(settings, "permissions")?, "ask", rules);
                Ok(())
            }),
            Host::VsCode => Change::new(host.file()?.with_file_name("settings.json"), |settings| {
                let eligible = object_at(settings, "chat.tools.eligibleForAutoApproval")?;
                eligible.extend(confirm.iter().map(|tool| (tool.clone(), false.into())));
                Ok(())
            }),
            Host::Gemini => {
                let path = host.file()?.with_file_name("policies").join(format!("{name}.toml"));
                Change::new(path, |policy| {
                    let rules = confirm.iter().map(|tool| {
                        json!({
                            "mcpName": name, "toolName": tool,
                            "decision": "ask_user", "priority": 999,
                        })
                    });
                    add_unique(policy, "rule", rules);
                    Ok(())
                })
            }
            _ => return Ok(None),
        };
        change.map(Some)
    }
}

impl Change {
    fn new(path: PathBuf, change: impl FnOnce(&mut Members) -> Result<()>) -> Result<Self> {
        let before = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.with_context(|| format!("cannot read {}", path.display()))?),
        };
        let after = rewritten(&path, before.as_deref().unwrap_or_default(), change);
        let after = after.with_context(|| format!("cannot edit {}", path.display()))?;
        Ok(Self { path, before, after, is_private: false })
    }

    pub(crate) fn changes_anything(&self) -> bool {
        self.before.as_ref() != Some(&self.after)
    }

    /// Saves the file, and returns the path of the old file's backup. An earlier backup is never
    /// replaced.
    pub(crate) fn save(&self) -> Result<Option<PathBuf>> {
        let name = format!("{}.bak", self.path.file_name().unwrap_or_default().display());
        let name = first_free(&name, |name| self.path.with_file_name(name).exists());
        let backup = self.path.with_file_name(name);
        if let Some(before) = &self.before {
            replace_file(&backup, before, true)?;
        }
        replace_file(&self.path, &self.after, self.is_private)?;
        Ok(self.before.is_some().then_some(backup))
    }
}

/// Applies `change` to the text of a JSON or TOML file, and keeps its comments and layout.
fn rewritten(
    path: &Path,
    original: &str,
    change: impl FnOnce(&mut Members) -> Result<()>,
) -> Result<String> {
    let is_toml = path.extension().is_some_and(|extension| extension == "toml");
    let text = original.trim_start_matches('\u{feff}');
    let old = if is_toml { toml::parse(text)? } else { json::parse(text)? };
    let mut new = old.clone();
    change(&mut new)?;
    if new == old {
        return Ok(original.to_owned());
    }
    let text = if is_toml {
        let mut document: DocumentMut = text.parse()?;
        toml::update(&mut document, &old, &new);
        document.to_string()
    } else {
        json::rewrite(text, &old, &new)?
    };
    Ok(in_style_of(original, &text))
}
