//! Limits the number of running children, and evicts idle ones to make room.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Instance, RunState, StateLoss, state_loss::Shortage};
use crate::{
    config::Limits,
    quota::{blocking, descriptors},
    sysmon,
    upstream::Failure,
};

/// How often to check for room again. A child that is starting may become idle soon.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The instances whose child is starting or running.
#[derive(Default)]
pub(super) struct Capacity(Mutex<Vec<Weak<Instance>>>);

/// The error when no room can be made.
struct Full {
    shortage: Shortage,
    /// Whether some children are starting. One that is started only to be listed can be evicted
    /// soon.
    some_are_starting: bool,
}

impl Capacity {
    /// Returns the approximate number of running children.
    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Registers a new child, and evicts idle children if a limit requires it.
    pub(crate) async fn admit(
        &self,
        child: &Arc<Instance>,
        limits: &Limits,
    ) -> Result<(), Failure> {
        let mut retry_until = Instant::now();
        let deadline = retry_until + child.backend.start_timeout.0;
        // The machine's limits do not apply to the local user, who could also start the server
        // without a gateway.
        let is_remote_user = !child.selector.access.user.is_local();
        loop {
            let lacks_memory = is_remote_user && blocking(sysmon::is_short_of_memory).await;
            let max_by_files =
                if is_remote_user { descriptors::max_children() } else { usize::MAX };
            let admitted = self.try_admit(child, limits, max_by_files, lacks_memory);
            let Err(Full { shortage, some_are_starting }) = admitted else { return Ok(()) };
            if some_are_starting {
                retry_until = deadline.min(Instant::now() + 4 * RETRY_INTERVAL);
            }
            if retry_until <= Instant::now() {
                let reason = format!("{shortage}, and no child is idle that could make room");
                return Err(Failure::Unreachable(reason));
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    fn try_admit(
        &self,
        child: &Arc<Instance>,
        limits: &Limits,
        max_by_files: usize,
        lacks_memory: bool,
    ) -> Result<(), Full> {
        let mut children = self.0.lock();
        let mut others: Vec<_> = children.iter().filter_map(Weak::upgrade).collect();
        others.retain(|other| !Arc::ptr_eq(other, child) && is_alive(other));
        *children = others.iter().map(Arc::downgrade).collect();

        let own: Vec<_> = others.iter().filter(|it| it.owner == child.owner).cloned().collect();
        let Limits { children_per_user: per_user, children: in_all, .. } = *limits;
        make_room(&own, per_user, child, Shortage::UsersChildren(per_user))?;
        make_room(&others, in_all, child, Shortage::Children(in_all))?;
        make_room(&others, max_by_files, child, Shortage::Descriptors(max_by_files))?;
        if lacks_memory {
            make_room(&others, others.len().max(1), child, Shortage::Memory)?;
        }
        children.push(Arc::downgrade(child));
        Ok(())
    }
}

fn is_alive(instance: &Instance) -> bool {
    match &instance.status.lock().run_state {
        RunState::Starting => true,
        RunState::Running(connection) => !connection.is_closed(),
        RunState::Stopped | RunState::Down { .. } => false,
    }
}

/// Stops idle children until fewer than `limit` are left. Children that were only listed go first,
/// because they have no state to lose. Next is the longest idle child of the user who has the most
/// children. A child with state is never taken from a user who has fewer children than the owner of
/// `new`, nor for a check.
fn make_room(
    children: &[Arc<Instance>],
    limit: usize,
    new: &Instance,
    shortage: Shortage,
) -> Result<(), Full> {
    if children.len() < limit {
        return Ok(());
    }
    let mut children: Vec<_> = children.iter().filter(|child| is_alive(child)).collect();
    let mut excess = (children.len() + 1).saturating_sub(limit);
    let mut counts = HashMap::<_, usize>::new();
    children.iter().for_each(|child| *counts.entry(&child.owner).or_default() += 1);
    let count_of = |user: &Arc<str>| counts.get(user).copied().unwrap_or_default();
    children.sort_by_cached_key(|child| {
        let status = child.status.lock();
        let most_children_first = Reverse(count_of(&child.owner));
        (status.has_state(), most_children_first, child.backend.keep_alive, status.last_used)
    });
    let (is_check, mut some_are_starting) = (new.status.lock().is_only_checked(), false);
    for child in children {
        if excess == 0 {
            break;
        }
        let mut status = child.status.lock();
        if status.connection().is_none() {
            some_are_starting = true;
            continue;
        }
        let is_fair =
            !status.has_state() || !is_check && count_of(&child.owner) >= count_of(&new.owner);
        if is_fair && !status.has_calls() {
            status.stop(StateLoss::Evicted(shortage));
            excess -= 1;
        }
    }
    if excess == 0 { Ok(()) } else { Err(Full { shortage, some_are_starting }) }
}
