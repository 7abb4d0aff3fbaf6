//! The answer to "why is my tool missing?".

use super::Gateway;
use crate::{
    sysmon::{GatewayStatus, ServerStatus},
    upstream::Viewpoint,
    wire::RpcError,
};

impl Gateway {
    /// It tells of the caller's own instances, and of no server that the profile hides.
    pub async fn status_from(&self, viewpoint: &Viewpoint) -> Result<GatewayStatus, RpcError> {
        let seat = self.catalog.seat(viewpoint).await?;
        let mounts = seat.view.mounts.iter().zip(&seat.instances);
        let shown = mounts.filter(|(mount, _)| {
            mount.is_reachable
                && (mount.is_visible || mount.stock.is_none() || seat.view.profile.is_none())
        });
        let servers = shown.map(|(mount, instance)| {
            let health = instance.health();
            let shared_failure = self.catalog.failure(instance);
            ServerStatus {
                name: mount.server.name().to_owned(),
                state: if health.state == "stopped" && shared_failure.is_some() {
                    "failed"
                } else {
                    health.state
                }
                .to_owned(),
                revision: health
                    .revision
                    .or(mount.stock.as_ref().map(|stock| stock.listing.revision))
                    .map(|revision| revision.to_string()),
                tools: mount.tool_count,
                restarts: health.restarts,
                last_error: health.last_error.or(shared_failure),
                notes: mount.notes.clone(),
                pid: health.pid,
            }
        });
        let is_admin = viewpoint.user.is_admin;
        Ok(GatewayStatus {
            config: is_admin.then(|| self.location.path.display().to_string()),
            config_error: self.config_error.lock().clone().filter(|_| is_admin),
            servers: servers.collect(),
        })
    }
}
