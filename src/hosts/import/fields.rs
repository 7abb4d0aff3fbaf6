//! Typed access to the keys of a server entry.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::{config::is_mangled_path, hosts::json::Members};

/// Keys that do not affect how a server runs.
const IGNORED_KEYS: &str = "id name description tags provider providerUrl logoUrl reference \
    searchKey configSample shouldConfig sortOrder installSource installedAt isTrusted trustedAt \
    createdAt updatedAt dxtVersion gallery version longRunning";

/// The keys of an entry. Reading a key removes it, so that the unsupported keys can be reported at
/// the end. An error says why the entry is skipped.
pub(crate) struct Fields(pub Members);

impl Fields {
    pub(crate) fn of(entry: &Value) -> Self {
        let mut members = entry.as_object().cloned().unwrap_or_default();
        members.retain(|key, value| {
            let is_blank =
                value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
            !is_blank && !IGNORED_KEYS.split_whitespace().any(|ignored| ignored == key)
        });
        Self(members)
    }

    /// Returns the remaining keys in backticks, except those whose value is `false` or empty.
    pub(crate) fn unused_keys(&self) -> Vec<String> {
        let is_off = |value: &Value| matches!(&*value.to_string(), "false" | "[]" | "{}");
        let unused = self.0.iter().filter(|(_, value)| !is_off(value));
        unused.map(|(key, _)| format!("`{key}`")).collect()
    }

    /// Removes and returns the first of these keys that is present.
    fn take<'k>(&mut self, keys: &[&'k str]) -> Option<(&'k str, Value)> {
        keys.iter().find_map(|&key| Some((key, self.0.shift_remove(key)?)))
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        let parse = |text: String| {
            text.to_lowercase().parse().ok().context(format!("`{key}` should be true or false"))
        };
        self.text(&[key])?.map(parse).transpose()
    }

    pub(crate) fn text(&mut self, keys: &[&str]) -> Result<Option<String>> {
        self.take(keys).map(|(key, value)| text(key, &value)).transpose()
    }

    pub(crate) fn list(&mut self, keys: &[&str]) -> Result<Option<Vec<String>>> {
        let items = |(key, value): (&str, Value)| {
            let items = value.as_array().context(format!("`{key}` should be a list"))?;
            // Codex also accepts a name in the form `{ name = "…" }`.
            items.iter().map(|item| text(key, item.get("name").unwrap_or(item))).collect()
        };
        self.take(keys).map(items).transpose()
    }

    pub(crate) fn pairs(&mut self, key: &str) -> Result<Vec<(String, String)>> {
        let Some((_, value)) = self.take(&[key]) else { return Ok(Vec::new()) };
        let members = value.as_object().context(format!("`{key}` should hold names and values"))?;
        let set = members.iter().filter(|(_, value)| !value.is_null());
        set.map(|(name, value)| Ok((name.clone(), text(name, value)?))).collect()
    }
}

fn text(key: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(_) if is_mangled_path(&value.to_string()) => {
            bail!("a Windows path in `{key}` has single backslashes; double each one")
        }
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => bail!("`{key}` holds something other than text"),
    }
}

pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}
