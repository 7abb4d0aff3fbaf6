//! The status of the gateway and its servers, which explains why a tool is missing.

use super::App;
use crate::{
    gateway::Gateway,
    identity::ViewSelector,
    sysmon::{GatewayStatus, ServerStatus},
    upstream::{Health, Instance, ServerState},
    wire::RpcError,
};

impl App {
    /// The instance's health. One that has not been started has failed if an equal one has.
    pub(crate) fn health(gateway: &Gateway, instance: &Instance) -> Health {
        let (health, shared_failure) = (instance.health(), gateway.catalog.failure(instance));
        let has_failed = health.state == ServerState::Stopped && shared_failure.is_some();
        let state = if has_failed { ServerState::Failed } else { health.state };
        Health { state, last_error: health.last_error.or(shared_failure), ..health }
    }

    /// Reports on the caller's own instances. Servers that the profile hides are left out.
    pub(crate) async fn status(&self, selector: &ViewSelector) -> Result<GatewayStatus, RpcError> {
        let bound = self.gateway.catalog.bind(selector).await?;
        let servers = bound.reported().map(|(mount, instance)| {
            let health = Self::health(&self.gateway, instance);
            let listed_revision = mount.validated.as_ref().map(|it| it.listing.revision);
            ServerStatus {
                name: mount.server.name().to_owned(),
                state: health.state.as_str().to_owned(),
                revision: health.revision.or(listed_revision).map(|revision| revision.to_string()),
                tools: mount.tool_count,
                restarts: health.restarts,
                last_error: health.last_error.map(|it| it.to_string()),
                notes: mount.warnings.clone(),
                pid: health.pid,
            }
        });
        let is_admin = selector.access.user.is_admin;
        Ok(GatewayStatus {
            config: is_admin.then(|| self.reloader.location().path.display().to_string()),
            config_error: self.reloader.error().filter(|_| is_admin),
            servers: servers.collect(),
        })
    }
}
