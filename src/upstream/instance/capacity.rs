//! How many children run, and which one is stopped to make room for another.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Instance, RunState, StateLoss};
use crate::{
    config::Limits,
    quota::{blocking, descriptors},
    sysmon,
    upstream::Failure,
};

/// How often to look for room again. A child that has just started may yet prove to be idle.
const RETRY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct Capacity(Mutex<Vec<Weak<Instance>>>);

/// What keeps one more child from running.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Shortage {
    #[error("limits.children_per_user ({0}) is reached")]
    UsersChildren(usize),
    #[error("limits.children ({0}) is reached")]
    Children(usize),
    #[error("the OS's limit on open files allows only {0} children")]
    Descriptors(usize),
    #[error("the machine is short of memory")]
    Memory,
}

struct Full {
    shortage: Shortage,
    /// A child that is starting may turn out to have been wanted for its lists alone.
    some_are_starting: bool,
}

impl Capacity {
    /// About how many children run.
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Makes room for a child.
    pub async fn admit(&self, child: &Arc<Instance>, limits: &Limits) -> Result<(), Failure> {
        let mut retry_until = Instant::now();
        let deadline = retry_until + child.backend.start_timeout.0;
        // A desktop's user could have started the server without a gateway, whatever the machine has.
        let is_member = !child.selector.access.user.is_local();
        loop {
            let lacks_memory = is_member && blocking(sysmon::is_short_of_memory).await;
            let most = if is_member { descriptors::max_children() } else { usize::MAX };
            let Err(Full { shortage, some_are_starting }) =
                self.enter(child, limits, most, lacks_memory)
            else {
                return Ok(());
            };
            if some_are_starting {
                retry_until = deadline.min(Instant::now() + 4 * RETRY);
            }
            if retry_until <= Instant::now() {
                return Err(Failure::Unreachable(format!(
                    "{shortage}, and no child is idle that could make room"
                )));
            }
            sleep(RETRY).await;
        }
    }

    fn enter(
        &self,
        child: &Arc<Instance>,
        limits: &Limits,
        most_by_descriptors: usize,
        lacks_memory: bool,
    ) -> Result<(), Full> {
        let mut children = self.0.lock();
        let mut others: Vec<_> = children.iter().filter_map(Weak::upgrade).collect();
        others.retain(|other| !Arc::ptr_eq(other, child) && is_alive(other));
        *children = others.iter().map(Arc::downgrade).collect();

        let user = &child.owner;
        let own: Vec<_> = others.iter().filter(|it| it.owner == *user).cloned().collect();
        let Limits { children_per_user: per_user, children: in_all, .. } = *limits;
        make_room(&own, per_user, user, Shortage::UsersChildren(per_user))?;
        make_room(&others, in_all, user, Shortage::Children(in_all))?;
        make_room(&others, most_by_descriptors, user, Shortage::Descriptors(most_by_descriptors))?;
        if lacks_memory {
            make_room(&others, others.len().max(1), user, Shortage::Memory)?;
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

/// Stops idle children until fewer than `limit` are left. Those that were only listed go first,
/// since they have no state to lose. Then go the longest idle of the user who has the most, but
/// never those of a user who has fewer than `user` has.
fn make_room(
    children: &[Arc<Instance>],
    limit: usize,
    user: &Arc<str>,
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
        (
            status.has_state(),
            Reverse(count_of(&child.owner)),
            child.backend.keep_alive,
            status.last_used,
        )
    });
    let mut some_are_starting = false;
    for child in children {
        if excess == 0 {
            break;
        }
        let mut status = child.status.lock();
        if status.connection().is_none() {
            some_are_starting = true;
            continue;
        }
        let is_fair = !status.has_state() || count_of(&child.owner) >= count_of(user);
        if is_fair && !status.has_calls() {
            status.stop(StateLoss::Evicted(shortage));
            excess -= 1;
        }
    }
    if excess == 0 { Ok(()) } else { Err(Full { shortage, some_are_starting }) }
}
