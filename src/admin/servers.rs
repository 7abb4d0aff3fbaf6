//! Changing the servers in the config file, and which of their tools are offered.

use std::sync::Arc;

use anyhow::Result;

use super::{Notify, record};
use crate::{
    audit::Journal,
    config::{Edit, Location, switch::Switch},
    gateway::Gateway,
    hosts::{
        Members,
        import::{self, Candidate, ImportResult},
        servers,
    },
    quota::blocking,
};

/// Adds a server. `settings` are the keys of its table in the config.
pub(crate) async fn add(
    location: &Location,
    name: &str,
    settings: Members,
    notify: Notify,
) -> Result<()> {
    let config = location.edit(|file| servers::add(file, name, settings))?.save()?;
    record(&config, "server_added", None, name, notify).await
}

/// Removes all of the servers, or none if one of them does not exist.
pub(crate) async fn remove(location: &Location, names: &[String], notify: Notify) -> Result<()> {
    let edit = location.edit(|file| names.iter().try_for_each(|it| servers::remove(file, it)))?;
    record(&edit.save()?, "server_removed", None, &names.join(", "), notify).await
}

/// Prepares the edit that adds a host's servers, and says what it does with each of them.
/// Nothing is saved until the edit is passed to [`import()`].
pub(crate) fn plan_import(
    location: &Location,
    found: Vec<Candidate>,
) -> Result<(Edit, Vec<ImportResult>)> {
    let mut outcomes = Vec::new();
    let mut edit = location.edit(|file| import::merge(file, found).map(|it| outcomes = it))?;
    // An API key can be anywhere in a command line or a URL, and can look like anything.
    edit.is_private = true;
    Ok((edit, outcomes))
}

/// Saves a planned import, and returns whether the config has changed.
pub(crate) async fn import(edit: Edit, notify: Notify) -> Result<bool> {
    let is_changed = edit.changes_anything();
    let config = edit.save()?;
    if is_changed {
        let path = config.source.path.to_string_lossy();
        record(&config, "servers_imported", None, &path, notify).await?;
    }
    Ok(is_changed)
}

/// Switches a tool on or off. The edit and its event are one blocking job, so both happen even if
/// this future is dropped.
pub(crate) async fn switch_tool(
    location: Location,
    journal: Arc<Journal>,
    user: String,
    switch: Switch,
    is_on: bool,
) -> Result<()> {
    let event = if is_on { "tool_switched_on" } else { "tool_switched_off" };
    blocking(move || {
        location.edit(|file| switch.apply(file, is_on))?.save()?;
        journal.event(event, Some(&user), &switch.describe());
        Ok(())
    })
    .await
}

/// Replaces everyone's instances of a server. Calls in flight finish on the old ones.
pub(crate) async fn restart(gateway: &Arc<Gateway>, server: &str, admin: &str) {
    let name = server.to_owned();
    gateway.replace_instances(move |instance| *instance.backend.name == *name).await;
    gateway.journal.event("server_restarted", Some(admin), server);
}
