//! Restarts a server for `mcpbay restart`.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::{admin, app::App, identity::User, upstream::ServerState};

/// How long the answer waits for the old instances to stop. One with a call in flight takes longer.
const STOP_WAIT: Duration = Duration::from_secs(3);

/// Replaces the server's instances, and returns whether the old ones have all stopped.
pub(super) async fn restart(app: &App, server: &str) -> Result<bool> {
    app.reloader.catch_up().await;
    let gateway = &app.gateway;
    gateway.config.get().server(server)?;
    let mut old = gateway.pool.instances();
    old.retain(|instance| *instance.backend.name == *server);
    old.sort_by_cached_key(|instance| instance.health().state == ServerState::Stopped);
    admin::servers::restart(gateway, server, User::LOCAL).await;
    if timeout(STOP_WAIT, join_all(old.iter().map(|it| it.wait_until_stopped()))).await.is_err() {
        return Ok(false);
    }
    // One new instance is listed, since the server's tools may have changed. The others start when
    // they are called.
    if let Some(selector) = old.iter().find_map(|instance| instance.current_selector())
        && let Ok(bound) = gateway.catalog.bind(&selector).await
        && let Some(mount) = bound.view.mount_of(server)
    {
        bound.instances[mount].relist();
    }
    Ok(true)
}
