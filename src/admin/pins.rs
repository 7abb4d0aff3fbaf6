//! Approving the tools of pinned servers.

use anyhow::Result;

use crate::{
    catalog::pins::{self, Candidate},
    gateway::Gateway,
    store::Database,
};

/// Approves these versions in one transaction, and records an event for each.
pub(crate) async fn approve(
    gateway: &Gateway,
    user: Option<&str>,
    versions: &[Candidate],
) -> Result<()> {
    pins::approve(&Database::new(&gateway.state), versions).await?;
    versions.iter().for_each(|it| gateway.journal.event("tool_approved", user, &tool_name(it)));
    Ok(())
}

/// The name of a version's tool as it is shown and recorded, with invisible characters escaped.
pub(crate) fn tool_name(version: &Candidate) -> String {
    format!("{}__{}", version.server, pins::escape_invisible(version.name()))
}
