//! Recording changed tools, and following the approvals that another process may give.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use crate::{
    audit::Source,
    catalog::{Pins, pins},
    config::{Config, Server},
    gateway::Gateway,
    store::Database,
    upstream::{Instance, Listing},
};

/// How often to look for approvals, while a tool is withheld for want of one.
const POLL: Duration = Duration::from_secs(2);

/// How long a gateway that stops waits for listings to be recorded. The store may be down.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct PinSync {
    gateway: Arc<Gateway>,
    /// The tasks that are recording what servers have listed.
    recording: TaskTracker,
}

impl PinSync {
    pub(super) fn new(gateway: &Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self { gateway: gateway.clone(), recording: TaskTracker::new() })
    }

    pub(super) async fn flush(&self) {
        self.recording.close();
        let _ = timeout(FLUSH_TIMEOUT, self.recording.wait()).await;
    }

    /// If that fails, the tools of pinned servers stay as they are: at first, withheld.
    pub async fn read(&self, config: &Config) {
        if config.servers.iter().any(|server| server.is_pinned) {
            match Pins::read(&Database::new(&self.gateway.state)).await {
                Ok(pins) => {
                    if self.gateway.catalog.set_pins(pins) {
                        self.gateway.sessions.listeners.review();
                    }
                }
                Err(error) => tracing::error!("cannot read the approved tools: {error:#}"),
            }
        }
    }

    /// Runs for as long as it is polled, and costs nothing while no tool waits.
    pub async fn follow(&self) {
        loop {
            self.gateway.catalog.until_a_tool_waits().await;
            sleep(POLL).await;
            self.read(&self.gateway.config.get().clone()).await;
        }
    }

    /// Records how an instance's tools have changed, and keeps those of a pinned server for approval.
    pub(super) fn record_listing(&self, instance: &Instance, before: Option<Arc<Listing>>) {
        let (name, Some(after)) = (instance.backend.name.clone(), instance.listing()) else {
            return;
        };
        let is_it_pinned = |server: &Arc<Server>| server.is_pinned && *server.name() == *name;
        let is_pinned = self.gateway.config.get().servers.iter().any(is_it_pinned);
        let before = before.filter(|before| before.digest != after.digest);
        if before.is_none() && !is_pinned {
            return;
        }
        let (catalog, journal, server) =
            (self.gateway.catalog.clone(), self.gateway.journal.clone(), name.clone());
        let compare = move || {
            if let Some(changes) = before.and_then(|before| pins::changes(&before, &after)) {
                let detail = format!("server `{server}`: {changes}");
                journal.event_from(&Source::Server(server), "tools_changed", &detail);
            }
            is_pinned.then(|| pins::Versions::of(&catalog.validate(after)))
        };
        let (share, database) = (instance.share().clone(), Database::new(&self.gateway.state));
        self.recording.spawn(async move {
            if let Some(versions) = share.run_blocking(compare).await
                && let Err(error) = pins::note(&database, &name, versions).await
            {
                tracing::error!("cannot keep the tools of server `{name}` for approval: {error:#}");
            }
        });
    }
}
