//! How many children start at once, and how many run.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Failure, Instance, instance::Phase};
use crate::config::Limits;

/// A child that takes longer than this to start is waiting, not working, and gives up its turn.
const LONGEST_TURN: Duration = Duration::from_secs(5);
/// How often to look for room again, and how long after its start a child may yet prove idle.
const MOMENT: Duration = Duration::from_millis(50);

pub(super) struct Admission {
    turns: Arc<Semaphore>,
    children: Mutex<Vec<Weak<Instance>>>,
}

struct Full {
    setting: &'static str,
    limit: usize,
    /// One that is starting may turn out to have been wanted for its lists alone.
    has_starters: bool,
}

impl Admission {
    pub fn new(limits: &Limits) -> Self {
        let turns = Semaphore::new(limits.starts.get().min(Semaphore::MAX_PERMITS));
        Self { turns: Arc::new(turns), children: Mutex::default() }
    }

    /// Makes room for a child, and waits for its turn to start, which lasts until the guard drops.
    pub async fn admit(
        &self,
        child: &Arc<Instance>,
        limits: &Limits,
    ) -> Result<DropGuard, Failure> {
        let mut hopeful_until = Instant::now();
        let deadline = hopeful_until + child.backend.start_timeout.0;
        while let Err(Full { setting, limit, has_starters }) = self.enter(child, limits) {
            if has_starters {
                hopeful_until = deadline.min(Instant::now() + 4 * MOMENT);
            }
            if hopeful_until <= Instant::now() {
                return Err(Failure::Unreachable(format!(
                    "all the children that limits.{setting} ({limit}) allows are busy"
                )));
            }
            sleep(MOMENT).await;
        }
        let turn = self.turns.clone().acquire_owned().await;
        let over = CancellationToken::new();
        let waiting = timeout(LONGEST_TURN, over.clone().cancelled_owned());
        tokio::spawn(async move { (waiting.await, drop(turn)) });
        Ok(over.drop_guard())
    }

    fn enter(&self, child: &Arc<Instance>, limits: &Limits) -> Result<(), Full> {
        let mut children = self.children.lock();
        let mut others: Vec<_> = children.iter().filter_map(Weak::upgrade).collect();
        others.retain(|other| !Arc::ptr_eq(other, child) && is_alive(other));
        *children = others.iter().map(Arc::downgrade).collect();

        let own: Vec<_> =
            others.iter().filter(|other| other.opener.user == child.opener.user).cloned().collect();
        make_room(&own, limits.children_per_user, "children_per_user")?;
        make_room(&others, limits.children, "children")?;
        children.push(Arc::downgrade(child));
        Ok(())
    }
}

fn is_alive(instance: &Instance) -> bool {
    match &instance.status.lock().phase {
        Phase::Starting => true,
        Phase::Running(connection) => !connection.line.link.closed.is_cancelled(),
        Phase::Stopped | Phase::Down { .. } => false,
    }
}

/// Stops idle children until fewer than `limit` are left: first those that were only listed, which
/// have no state to lose, and then the longest idle.
fn make_room(children: &[Arc<Instance>], limit: usize, setting: &'static str) -> Result<(), Full> {
    let mut children: Vec<_> = children.iter().filter(|child| is_alive(child)).collect();
    let Some(mut excess) = (children.len() + 1).checked_sub(limit).filter(|excess| *excess > 0)
    else {
        return Ok(());
    };
    children.sort_by_cached_key(|child| {
        let status = child.status.lock();
        (child.backend.keep_alive, status.has_served, status.last_used)
    });
    let mut has_starters = false;
    for child in children {
        let status = child.status.lock();
        match status.connection() {
            None => has_starters = true,
            Some(connection) if status.leases == 0 => {
                connection.line.link.close(Failure::Stopped);
                excess -= 1;
                if excess == 0 {
                    return Ok(());
                }
            }
            Some(_) => {}
        }
    }
    Err(Full { setting, limit, has_starters })
}
