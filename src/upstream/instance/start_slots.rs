//! Limits how many children start at the same time.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Instance;
use crate::{config::Limits, weak_map::WeakMap};

/// How long a child may hold its slot. A slower start is probably waiting, not using the CPU.
const SLOT_TIMEOUT: Duration = Duration::from_secs(5);

/// The slots for starting children. One server may take at most half of them, and so may one member
/// of a team. Children that hang while starting therefore cannot block all the others.
pub(super) struct StartSlots {
    all: Arc<Semaphore>,
    half: usize,
    of_user: WeakMap<Arc<str>, Semaphore>,
    of_server: WeakMap<Arc<str>, Semaphore>,
}

impl StartSlots {
    pub(crate) fn new(limits: &Limits) -> Self {
        let slots = limits.starts.get().min(Semaphore::MAX_PERMITS);
        let (all, half) = (Arc::new(Semaphore::new(slots)), slots.div_ceil(2));
        Self { all, half, of_user: WeakMap::default(), of_server: WeakMap::default() }
    }

    /// Waits for a slot, which is held until the guard is dropped.
    pub(crate) async fn take(&self, child: &Instance) -> DropGuard {
        let half = |of: &WeakMap<_, _>, name: &Arc<str>| {
            of.get_or_insert_with(name.clone(), || Semaphore::new(self.half))
        };
        let member = Some(&child.selector.access.user).filter(|user| !user.is_local());
        let of_user = member.map(|user| half(&self.of_user, &user.name));
        let wider = [half(&self.of_server, &child.backend.name), self.all.clone()];
        let mut permits = Vec::new();
        for slots in of_user.into_iter().chain(wider) {
            permits.push(slots.acquire_owned().await);
        }
        let started = CancellationToken::new();
        let starting = timeout(SLOT_TIMEOUT, started.clone().cancelled_owned());
        tokio::spawn(async move {
            let _ = starting.await;
            drop(permits);
        });
        started.drop_guard()
    }
}
