//! Looks things up in a view, and waits for servers only if the answer depends on them.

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
pub(crate) enum LookupError {
    Unknown,
    /// The server that might have the item could not be started.
    Down {
        bound: Arc<BoundView>,
        mount: usize,
        failure: Failure,
    },
    /// The caller's view could not be built.
    NoView(RpcError),
}

impl Catalog {
    /// Returns the bound view from which to answer a list request. A cached listing is used
    /// immediately. A remote server's is checked against that server in the background.
    pub(crate) async fn bind_for_listing(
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
            let has_new_config = !Arc::ptr_eq(&bound.view.config, &self.config.get());
            match deadline {
                _ if has_new_config || bound.has_retired() => bound = self.bind(selector).await?,
                // The view is rebuilt only once, after the last server has listed.
                Some(deadline) => {
                    has_waited = true;
                    let _ = timeout_at(deadline, changed).await;
                }
                None => break,
            }
        }
        // The host may end the gateway as soon as it has the list. The cache is flushed first, so
        // that the next gateway need not wait again.
        if has_waited {
            let _ = timeout(REFRESH_WAIT, self.listings.flush()).await;
        }
        // Resources change as often as files do, so a request for them waits for a fresh list.
        if kind == ListKind::Resources {
            let unwatched =
                bound.reachable().filter(|instance| instance.unwatched_list_age(kind).is_some());
            let _ = timeout(REFRESH_WAIT, join_all(unwatched.map(Instance::refresh))).await;
        } else {
            let is_stale = |instance: &&Arc<Instance>| instance.has_stale_list(kind);
            bound.reachable().filter(is_stale).for_each(Instance::relist);
        }
        self.bind(selector).await
    }

    /// Lists each server in the view that has no cached listing, and each remote one whose listing
    /// has expired. Returns the time until which a list request should wait for them.
    pub(crate) fn revalidate(&self, bound: &BoundView) -> Option<Instant> {
        let wait = bound.view.config.limits.list_wait.0;
        bound.reachable().filter_map(|instance| self.listings.revalidate(instance, wait)).max()
    }

    /// Looks something up in the caller's view. `lookup` also returns the index of the item's
    /// mount.
    pub(crate) async fn find<T>(
        self: &Arc<Self>,
        selector: &ViewSelector,
        may_have: impl Fn(&View, &Mount) -> bool + Copy,
        lookup: impl Fn(&View) -> Option<(usize, T)> + Copy,
    ) -> Result<(Arc<BoundView>, (usize, T)), LookupError> {
        if let Some(bound) = self.last_bound(selector)
            && let Some(found) = lookup(&bound.view)
            && self.is_current_for(&bound, found.0)
        {
            return Ok((bound, found));
        }
        Box::pin(self.find_slow(selector, may_have, lookup)).await
    }

    /// Looks something up in the current view. If it is not there, this first waits for the servers
    /// that `may_have` it and that have not been listed yet or have announced a change. That is
    /// needed because a call may be a client's first request.
    async fn find_slow<T>(
        self: &Arc<Self>,
        selector: &ViewSelector,
        may_have: impl Fn(&View, &Mount) -> bool + Copy,
        lookup: impl Fn(&View) -> Option<T> + Copy,
    ) -> Result<(Arc<BoundView>, T), LookupError> {
        let first = self.bind(selector).await.map_err(LookupError::NoView)?;
        if let Some(found) = lookup(&first.view) {
            return Ok((first, found));
        }
        let unlisted = first.servers().enumerate().filter(|(_, (mount, instance))| {
            mount.is_reachable
                && may_have(&first.view, mount)
                && (!self.listings.is_fresh(instance) || instance.has_unfetched_tool_change())
        });
        let list = async |mount: usize| {
            let instance = &first.instances[mount];
            instance.start_for(&selector.access);
            let started = instance.lease(selector.requester()).await;
            if instance.has_unfetched_tool_change() {
                let _ = timeout(REFRESH_WAIT, instance.refresh()).await;
            }
            (mount, started)
        };
        let mut starts: FuturesUnordered<_> = unlisted.map(|(mount, _)| list(mount)).collect();
        let mut error = LookupError::Unknown;
        loop {
            let started = starts.next().await;
            let bound = self.bind(selector).await.map_err(LookupError::NoView)?;
            match (lookup(&bound.view), started) {
                (Some(found), _) => return Ok((bound, found)),
                // A reload has replaced the instances that were listed.
                (None, None) if first.has_retired() => {
                    return Box::pin(self.find_slow(selector, may_have, lookup)).await;
                }
                (None, None) => return Err(error),
                (None, Some((mount, Err(failure)))) => {
                    error = LookupError::Down { bound: first.clone(), mount, failure }
                }
                (None, Some(_)) => {}
            }
        }
    }
}
