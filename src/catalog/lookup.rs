//! Asking a view, and waiting for servers only where the answer depends on them.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, timeout, timeout_at};

use super::{BoundView, Catalog, Mount, View};
use crate::{
    identity::ViewSelector,
    upstream::{Failure, Instance},
    wire::{ListKind, RpcError},
};

/// How long a request waits for a running server to list again.
const REFRESH_WAIT: Duration = Duration::from_secs(1);

/// Why something was not found.
pub enum LookupError {
    Unknown,
    /// The server that might have it could not be asked.
    Down {
        bound: Arc<BoundView>,
        mount: usize,
        failure: Failure,
    },
    NoView(RpcError),
}

impl Catalog {
    /// The seat to answer a list from. What is cached serves at once and is checked behind it.
    pub async fn bind_for_listing(
        self: &Arc<Self>,
        selector: &ViewSelector,
        kind: ListKind,
    ) -> Result<Arc<BoundView>, RpcError> {
        let mut bound = self.bind(selector).await?;
        bound.reachable().for_each(|instance| instance.add_requester(selector.requester()));
        let mut has_waited = false;
        loop {
            let changed = self.changed.notified();
            let deadline = self.revalidate(&bound);
            let is_replaced = !Arc::ptr_eq(&bound.view.config, &self.config.get())
                || bound.instances.iter().any(|instance| instance.is_retired());
            match deadline {
                _ if is_replaced => bound = self.bind(selector).await?,
                // The view is not built again until the last server has been heard from.
                Some(deadline) => {
                    has_waited = true;
                    let _ = timeout_at(deadline, changed).await;
                }
                None => break,
            }
        }
        // The host may end the gateway as soon as it has the list, and the next should not wait again.
        if has_waited {
            let _ = timeout(REFRESH_WAIT, self.listings.flush()).await;
        }
        // Resources come and go like files, and a host that asks for them wants today's.
        if kind == ListKind::Resources {
            let unwatched =
                bound.reachable().filter(|instance| instance.unwatched_for(kind).is_some());
            let _ = timeout(REFRESH_WAIT, join_all(unwatched.map(Instance::refresh))).await;
        } else {
            let is_stale = |instance: &&Arc<Instance>| instance.has_old_list(kind);
            bound.reachable().filter(is_stale).for_each(Instance::relist);
        }
        self.bind(selector).await
    }

    /// Has those of a seat's servers listed that are due. Returns until when a list should wait.
    pub fn revalidate(&self, bound: &BoundView) -> Option<Instant> {
        let wait = bound.view.config.limits.list_wait.0;
        bound.reachable().filter_map(|instance| self.listings.revalidate(instance, wait)).max()
    }

    /// Looks something up in the caller's view. `look` also says which mount has it.
    pub async fn find<T>(
        self: &Arc<Self>,
        selector: &ViewSelector,
        may_have: impl Fn(&View, &Mount) -> bool + Copy,
        look: impl Fn(&View) -> Option<(usize, T)> + Copy,
    ) -> Result<(Arc<BoundView>, (usize, T)), LookupError> {
        if let Some(bound) = self.last_bound(selector)
            && let Some(found) = look(&bound.view)
            && self.is_current_for(&bound, found.0)
        {
            return Ok((bound, found));
        }
        Box::pin(self.find_afresh(selector, may_have, look)).await
    }

    /// If it is not in the current view, first hears from the servers that `may_have` it and have
    /// not been listed yet, or have announced a change. A call may be a client's first request.
    async fn find_afresh<T>(
        self: &Arc<Self>,
        selector: &ViewSelector,
        may_have: impl Fn(&View, &Mount) -> bool + Copy,
        look: impl Fn(&View) -> Option<T> + Copy,
    ) -> Result<(Arc<BoundView>, T), LookupError> {
        let first = self.bind(selector).await.map_err(LookupError::NoView)?;
        if let Some(found) = look(&first.view) {
            return Ok((first, found));
        }
        let unheard = first.view.mounts.iter().zip(&first.instances).enumerate().filter(
            |(_, (mount, instance))| {
                mount.is_reachable
                    && may_have(&first.view, mount)
                    && (!self.listings.is_fresh(instance) || instance.has_announced_tools())
            },
        );
        let hear = async |mount: usize| {
            let instance = &first.instances[mount];
            let started = instance.lease(selector.requester()).await;
            if instance.has_announced_tools() {
                let _ = timeout(REFRESH_WAIT, instance.refresh()).await;
            }
            (mount, started)
        };
        let mut starts: FuturesUnordered<_> = unheard.map(|(mount, _)| hear(mount)).collect();
        let mut missing = LookupError::Unknown;
        loop {
            let started = starts.next().await;
            let bound = self.bind(selector).await.map_err(LookupError::NoView)?;
            match (look(&bound.view), started) {
                (Some(found), _) => return Ok((bound, found)),
                // A reload has put other instances in the place of those that were heard.
                (None, None) if first.instances.iter().any(|instance| instance.is_retired()) => {
                    return Box::pin(self.find_afresh(selector, may_have, look)).await;
                }
                (None, None) => return Err(missing),
                (None, Some((mount, Err(failure)))) => {
                    missing = LookupError::Down { bound: first.clone(), mount, failure }
                }
                (None, Some(_)) => {}
            }
        }
    }
}
