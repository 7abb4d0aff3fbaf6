//! Edits that turn exactly one tool on or off through an `allow` and a `deny` list.

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, Item, TableLike};

use super::document::{remove_item, section};
use crate::config::{Filter, Server};

/// The place in the config where one tool can be turned on or off.
pub(crate) struct Switch {
    /// The path of the table that has the lists.
    table: Vec<String>,
    /// The tool's name in those lists.
    name: String,
    /// Whether `allow` already includes the tool.
    is_allowed: bool,
}

impl Switch {
    /// Returns the switch in the server's own lists, which applies to all profiles. Returns `None`
    /// if adding or removing the tool's exact name would not switch just this tool.
    pub(crate) fn of_server(server: &Server, original: &str) -> Option<Self> {
        let table =
            if server.backend.is_builtin() { &["sysmon"][..] } else { &["servers", server.name()] };
        Self::new(table, server.filter(), original)
    }

    /// Like [`Self::of_server`], but for the lists of one profile.
    pub(crate) fn of_profile(profile: &str, filter: Filter, full_name: &str) -> Option<Self> {
        Self::new(&["profiles", profile], filter, full_name)
    }

    fn new(table: &[&str], filter: Filter, name: &str) -> Option<Self> {
        let is_pattern = name.contains(['*', '?']);
        let is_denied_with_others =
            filter.deny.iter().any(|it| it.matches(name) && it.to_string() != name);
        (!is_pattern && !is_denied_with_others).then(|| Self {
            table: table.iter().map(|&key| key.to_owned()).collect(),
            name: name.to_owned(),
            is_allowed: Filter { deny: &[], ..filter }.allows(name, name),
        })
    }

    pub(crate) fn is_for_all_profiles(&self) -> bool {
        self.table[0] != "profiles"
    }

    pub(crate) fn describe(&self) -> String {
        format!("{} in [{}]", self.name, self.table.join("."))
    }

    pub(crate) fn apply(&self, file: &mut DocumentMut, on: bool) -> Result<()> {
        let mut table = section(file, &self.table[0])?;
        for key in &self.table[1..] {
            let inner = table.get_mut(key).and_then(Item::as_table_like_mut);
            table = inner.with_context(|| format!("`{key}` is no longer in the config"))?;
        }
        if !on {
            return self.add_to(table, "deny");
        }
        remove_item(table, "deny", &self.name);
        if self.is_allowed { Ok(()) } else { self.add_to(table, "allow") }
    }

    fn add_to(&self, table: &mut dyn TableLike, key: &str) -> Result<()> {
        let list = table.entry(key).or_insert(toml_edit::value(Array::new())).as_array_mut();
        let list = list.with_context(|| format!("`{key}` in the config is not a list"))?;
        if !list.iter().any(|pattern| pattern.as_str() == Some(&self.name)) {
            list.push(&self.name);
        }
        Ok(())
    }
}
