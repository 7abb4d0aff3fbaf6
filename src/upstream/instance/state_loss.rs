//! Tracks which users must be notified that a child has stopped, because the state that their calls
//! built up in its memory is lost.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::Instance;
use crate::config::{Period, Scope};

/// The reason why a child has stopped. Each message is worded to end a sentence about the server.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum StateLoss {
    #[error("was stopped because {0}, so what it held in memory is gone")]
    Evicted(Shortage),
    #[error("was stopped after being idle for {0}, so what it held in memory is gone")]
    Idle(Period),
    #[error("has failed since your last call, so what it held in memory is gone")]
    Failed,
}

/// The limit that prevents another child from running.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Shortage {
    #[error("limits.children_per_user ({0}) is reached")]
    UsersChildren(usize),
    #[error("limits.children ({0}) is reached")]
    Children(usize),
    #[error("the OS's limit on open files allows only {0} children")]
    Descriptors(usize),
    #[error("the machine is short of memory")]
    Memory,
}

/// The users whose state a child holds, or has lost. Only a shared child has more than one.
#[derive(Default)]
pub(super) struct UsersWithState {
    /// The users who have called the running child.
    pub served: HashSet<Arc<str>>,
    /// The users who have not been notified of a loss yet.
    unnotified: HashMap<Arc<str>, StateLoss>,
    /// A stop that is not in the audit log yet.
    pub unrecorded: Option<StateLoss>,
}

impl UsersWithState {
    pub(crate) fn lose_state(&mut self, loss: StateLoss) {
        self.unnotified.extend(self.served.drain().map(|user| (user, loss)));
    }
}

impl Instance {
    /// Records that a user's call is about to be sent. This fails once after an eviction, because
    /// the call may continue some work whose state was lost.
    pub(crate) fn admit_caller(&self, user: &Arc<str>) -> Result<(), StateLoss> {
        let users = &mut self.status.lock().users;
        if let Some(&loss @ StateLoss::Evicted(_)) = users.unnotified.get(user) {
            users.unnotified.remove(user);
            return Err(loss);
        }
        if self.connector.is_child() && !users.served.contains(user) {
            users.served.insert(user.clone());
        }
        Ok(())
    }

    /// Takes the loss that this user has not been notified of yet, if there is one.
    pub(crate) fn take_state_loss(&self, user: &str) -> Option<StateLoss> {
        let unnotified = &mut self.status.lock().users.unnotified;
        if unnotified.is_empty() { None } else { unnotified.remove(user) }
    }

    pub(super) fn record_state_loss(&self) {
        let loss = self.status.lock().users.unrecorded.take();
        if let Some((loss, observer)) = loss.zip(self.pool.observer.upgrade()) {
            let owner = (self.backend.scope != Scope::Shared).then_some(&*self.owner);
            observer.lost_state(&self.backend.name, owner, &loss);
        }
    }
}
