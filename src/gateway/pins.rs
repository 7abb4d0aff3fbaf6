//! Recording changed tools, and following the approvals that another process may give.

use std::time::Duration;

use tokio::time::sleep;

use super::Gateway;
use crate::{
    catalog::{Pins, pins},
    config::Config,
    store::Database,
    upstream::{Instance, Listing},
};

/// How often to look for approvals, while a tool is withheld for want of one.
const POLL: Duration = Duration::from_secs(2);

impl Gateway {
    /// If that fails, the tools of pinned servers stay as they are: at first, withheld.
    pub async fn read_pins(&self, config: &Config) {
        if config.servers.iter().any(|server| server.is_pinned) {
            match Pins::read(&Database::new(&self.state)).await {
                Ok(pins) => {
                    if self.catalog.set_pins(pins) {
                        self.listeners.review();
                    }
                }
                Err(error) => tracing::error!("cannot read the approved tools: {error:#}"),
            }
        }
    }

    /// Runs for as long as it is polled, and costs nothing while no tool waits.
    pub async fn follow_pins(&self) {
        loop {
            self.catalog.until_a_tool_waits().await;
            sleep(POLL).await;
            self.read_pins(&self.catalog.config().clone()).await;
        }
    }

    pub(super) fn note_listing(&self, instance: &Instance, before: Option<&Listing>) {
        let (name, Some(after)) = (instance.backend.name.clone(), instance.listing()) else {
            return;
        };
        let has_changed = before.filter(|before| before.digest != after.digest);
        if let Some(changes) = has_changed.and_then(|before| pins::changes(before, &after)) {
            self.journal.event("tools_changed", None, &format!("server `{name}`: {changes}"));
        }
        let is_pinned = self
            .catalog
            .config()
            .servers
            .iter()
            .any(|server| server.is_pinned && *server.name() == *name);
        if let Some(stock) = is_pinned.then(|| self.catalog.stock(instance)).flatten() {
            let database = Database::new(&self.state);
            self.calls.spawn(async move {
                if let Err(error) = pins::note(&database, &name, &stock).await {
                    tracing::error!(
                        "cannot keep the tools of server `{name}` for approval: {error:#}"
                    );
                }
            });
        }
    }
}
