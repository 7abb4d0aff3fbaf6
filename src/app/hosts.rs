//! Cleans up after a host that has left.

use futures_util::future::join_all;

use super::App;
use crate::{
    upstream::{Instance, ServerState},
    workspace::Workspace,
};

impl App {
    /// Stops the servers that no other host has used, and waits for their end. A server that is
    /// being listed for the first time goes on: returns whether there is one.
    pub(crate) async fn detach(&self, workspace: &Workspace) -> bool {
        workspace.detached.cancel();
        self.gateway.drop_detached();
        self.stop_abandoned().await
    }

    /// Lets the first listings of abandoned servers finish, and then stops those servers. Otherwise
    /// a slow server would never be listed for a host that runs only briefly.
    pub(crate) async fn finish_first_listings(&self) {
        let instances = self.gateway.pool.instances();
        let abandoned = instances.iter().filter(|it| it.is_abandoned());
        let stop_when_listed = async |instance: &Instance| {
            instance.wait_until_started().await;
            self.stop_abandoned().await;
        };
        join_all(abandoned.map(|it| stop_when_listed(it))).await;
    }

    async fn stop_abandoned(&self) -> bool {
        let (instances, catalog) = (self.gateway.pool.instances(), self.gateway.catalog.clone());
        let is_first_listing = move |instance: &Instance| {
            instance.health().state == ServerState::Starting && catalog.listing(instance).is_none()
        };
        let abandoned: Vec<_> = instances.into_iter().filter(|it| it.is_abandoned()).collect();
        self.gateway.replace_instances(move |it| it.is_abandoned() && !is_first_listing(it)).await;
        let stopping = abandoned.iter().filter(|instance| instance.is_retired());
        join_all(stopping.map(|instance| instance.wait_until_stopped())).await;
        abandoned.iter().any(|instance| !instance.is_retired())
    }
}
