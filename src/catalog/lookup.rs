//! Asking a view, and waiting for servers only where the answer depends on them.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Catalog, Mount, Seat, View};
use crate::{
    upstream::{Failure, Instance, Patron, Viewpoint},
    wire::{ListKind, RpcError},
};

/// How stale a running server's list may get if it never announces changes.
const UNWATCHED_LIFE: Duration = Duration::from_secs(10);
/// How long a list of resources waits for such a server.
const REFRESH_WAIT: Duration = Duration::from_secs(1);

/// Why something was not found.
pub enum Missing {
    Unknown,
    /// The server that might have it could not be asked.
    Down {
        seat: Arc<Seat>,
        mount: usize,
        failure: Failure,
    },
    NoView(RpcError),
}

impl Catalog {
    /// The seat to answer a list from. What is cached serves at once and is checked behind it.
    pub async fn seat_for_listing(
        &self,
        viewpoint: &Viewpoint,
        patron: Patron,
        kind: ListKind,
    ) -> Result<Arc<Seat>, RpcError> {
        let mut seat = self.seat(viewpoint)?;
        seat.reachable().for_each(|instance| instance.add_patron(patron));
        loop {
            let changed = self.changed.notified();
            match self.revalidate(&seat) {
                // The view is not built again until the last server has been heard from.
                Some(deadline)
                    if Arc::ptr_eq(&seat.view.config, &self.config())
                        && !seat.instances.iter().any(|instance| instance.is_retired()) =>
                {
                    drop(timeout_at(deadline, changed).await)
                }
                None if self.is_current(&seat) => break,
                _ => seat = self.seat(viewpoint)?,
            }
        }
        // Resources come and go like files, and a host that asks for them wants today's.
        if kind == ListKind::Resources {
            let unwatched =
                seat.reachable().filter(|instance| instance.unwatched_for(kind).is_some());
            let _ = timeout(REFRESH_WAIT, join_all(unwatched.map(Instance::refresh))).await;
            return self.seat(viewpoint);
        }
        let is_stale =
            |instance: &&Arc<Instance>| instance.unwatched_for(kind) > Some(UNWATCHED_LIFE);
        seat.reachable().filter(is_stale).for_each(Instance::relist);
        Ok(seat)
    }

    /// Has those of a seat's servers listed that are due. Returns until when a list should wait.
    pub fn revalidate(&self, seat: &Seat) -> Option<Instant> {
        let wait = seat.view.config.limits.list_wait.0;
        let shelves = &mut self.workshop.lock().shelves;
        seat.reachable().filter_map(|instance| shelves.revalidate(instance, wait)).max()
    }

    /// Looks something up in the caller's view. If it is not there, first hears from the servers
    /// that `may_have` it and have not been listed yet, since a call may be a client's first word.
    pub async fn find<T>(
        &self,
        viewpoint: &Viewpoint,
        patron: Patron,
        may_have: impl Fn(&View, &Mount) -> bool + Copy,
        look: impl Fn(&View) -> Option<T> + Copy,
    ) -> Result<(Arc<Seat>, T), Missing> {
        let first = self.seat(viewpoint).map_err(Missing::NoView)?;
        if let Some(found) = look(&first.view) {
            return Ok((first, found));
        }
        let unheard = first.view.mounts.iter().zip(&first.instances).enumerate().filter(
            |(_, (mount, instance))| {
                mount.is_reachable
                    && may_have(&first.view, mount)
                    && !self.workshop.lock().shelves.is_fresh(instance)
            },
        );
        let mut starts: FuturesUnordered<_> = unheard
            .map(|(mount, (_, instance))| async move { (mount, instance.lease(patron).await) })
            .collect();
        let mut missing = Missing::Unknown;
        loop {
            let started = starts.next().await;
            let seat = self.seat(viewpoint).map_err(Missing::NoView)?;
            match (look(&seat.view), started) {
                (Some(found), _) => return Ok((seat, found)),
                // A reload has put other instances in the place of those that were heard.
                (None, None) if first.instances.iter().any(|instance| instance.is_retired()) => {
                    return Box::pin(self.find(viewpoint, patron, may_have, look)).await;
                }
                (None, None) => return Err(missing),
                (None, Some((mount, Err(failure)))) => {
                    missing = Missing::Down { seat: first.clone(), mount, failure }
                }
                (None, Some(_)) => {}
            }
        }
    }
}
