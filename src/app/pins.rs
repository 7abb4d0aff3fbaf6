//! Records changed tools, and picks up the approvals that any process may give.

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

/// How often approvals are read while a tool awaits one.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// How long a gateway that stops waits for listings to be recorded. The store may be down.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Keeps the catalog's approvals and the store in step.
pub(crate) struct PinSync {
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

    /// Reads the approvals into the catalog. If that fails, the previous approvals stay in force.
    /// At the start there are none, so the tools of pinned servers are withheld.
    pub(crate) async fn read(&self, config: &Config) {
        if !config.servers.iter().any(|server| server.is_pinned) {
            return;
        }
        let Gateway { state, catalog, sessions, .. } = &*self.gateway;
        match Pins::read(&Database::new(state)).await.map(|pins| catalog.set_pins(pins)) {
            Ok(true) => sessions.listeners.schedule_check(),
            Ok(false) => {}
            Err(error) => tracing::error!("cannot read the approved tools: {error:#}"),
        }
    }

    /// Picks up new approvals for as long as it is polled. It does no work while no tool awaits
    /// one.
    pub(crate) async fn follow(&self) {
        loop {
            self.gateway.catalog.wait_for_unapproved_tool().await;
            sleep(POLL_INTERVAL).await;
            self.read(&self.gateway.config.get().clone()).await;
        }
    }

    /// Records how an instance's tools have changed, and keeps those of a pinned server for
    /// approval.
    pub(super) fn record_listing(&self, instance: &Instance, before: Option<Arc<Listing>>) {
        let Some(after) = instance.listing() else { return };
        let name = instance.backend.name.clone();
        let pins_it = |server: &Arc<Server>| server.is_pinned && *server.name() == *name;
        let is_pinned = self.gateway.config.get().servers.iter().any(pins_it);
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
                && let Err(error) = pins::record(&database, &name, versions).await
            {
                tracing::error!("cannot keep the tools of server `{name}` for approval: {error:#}");
            }
        });
    }
}
