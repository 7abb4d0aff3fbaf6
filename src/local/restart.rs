//! Restarts a server for `mcpbay restart`.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::{admin, app::App, identity::User, upstream::ServerState};

/// How long the answer waits for the old instances to stop. One with a call in flight takes longer.
const STOP_WAIT: Duration = Duration::from_secs(3);
/// How long it then waits for the new one to start. Both waits must end before the command gives up.
const START_WAIT: Duration = Duration::from_secs(15);

/// What was still going on when a restart was answered.
#[derive(Serialize, Deserialize)]
pub(crate) struct Restarted {
    pub is_old_running: bool,
    pub is_new_starting: bool,
}

/// Replaces the server's instances, and starts a new one. It fails if that start fails.
pub(super) async fn restart(app: &App, server: &str) -> Result<Restarted> {
    app.reloader.catch_up().await;
    let gateway = &app.gateway;
    gateway.config.get().server(server)?;
    let mut old = gateway.pool.instances();
    old.retain(|instance| *instance.backend.name == *server);
    old.sort_by_cached_key(|instance| instance.health().state == ServerState::Stopped);
    admin::servers::restart(gateway, server, User::LOCAL).await;
    let stopping = join_all(old.iter().map(|it| it.wait_until_stopped()));
    let is_old_running = timeout(STOP_WAIT, stopping).await.is_err();
    let mut is_new_starting = false;
    // One new instance is listed, since the server's tools may have changed. The others start when
    // they are called.
    if let Some(selector) = old.iter().find_map(|instance| instance.current_selector())
        && let Ok(bound) = gateway.catalog.bind(&selector).await
        && let Some(mount) = bound.view.mount_of(server)
    {
        let new = &bound.instances[mount];
        new.relist();
        is_new_starting = timeout(START_WAIT, new.wait_until_started()).await.is_err();
        let health = new.health();
        if let (ServerState::Failed, Some(failure)) = (health.state, health.last_error) {
            bail!("`{server}` was stopped, and did not start again: {failure}");
        }
    }
    Ok(Restarted { is_old_running, is_new_starting })
}
