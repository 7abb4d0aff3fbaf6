//! Gets the lists of servers for a command, from the cache wherever it has them.

use std::sync::Arc;

use futures_util::{TryFutureExt, future::join_all};
use tokio::time::timeout;

use super::terminal;
use crate::{
    catalog::{BoundView, CheckReason, Mount},
    gateway::{Caller, Gateway},
    quota::blocking,
    upstream::Instance,
};

/// How long a command waits for a server that has never been listed.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// As long as a client's list request would.
    LikeAClient,
    /// Until the server has started or has failed.
    UntilStarted,
}

/// Starts the chosen servers that have never been listed, and returns the caller's view with their
/// lists. It prints a note about each server whose list is missing or may be out of date.
pub(super) async fn bind_listed(
    gateway: &Gateway,
    caller: &Caller,
    wait: Wait,
    is_chosen: impl Fn(&Mount) -> bool,
) -> anyhow::Result<Arc<BoundView>> {
    let bound = gateway.catalog.bind(&caller.selector).await?;
    let list_wait = bound.view.config.limits.list_wait.0;
    let note_for = async |mount: &Mount, instance: &Arc<Instance>| {
        if let Some(cached) = &mount.validated {
            let (catalog, instance) = (gateway.catalog.clone(), instance.clone());
            let listing = cached.listing.clone();
            let reason = blocking(move || catalog.listing_files(&instance).check_reason(&listing));
            let note = "it may have changed since it was listed; `mcpbay check` lists it again";
            return (reason.await == Some(CheckReason::Files)).then(|| note.to_owned());
        }
        let start = instance.lease(caller.requester()).map_ok(drop);
        let started = match wait {
            Wait::LikeAClient => timeout(list_wait, start).await,
            Wait::UntilStarted => Ok(start.await),
        };
        match started {
            Ok(started) => started.err().map(|failure| failure.to_string()),
            Err(_) => Some("it has not answered yet; `mcpbay check` waits for it".to_owned()),
        }
    };
    let chosen: Vec<_> = bound.servers().filter(|(mount, _)| is_chosen(mount)).collect();
    let notes = join_all(chosen.iter().map(|(mount, instance)| note_for(mount, instance))).await;
    for ((mount, _), note) in chosen.iter().zip(notes) {
        if let Some(note) = note {
            terminal::notify_indented(&format!("server `{}`: {note}", mount.server.name()));
        }
    }
    Ok(gateway.catalog.bind(&caller.selector).await?)
}
