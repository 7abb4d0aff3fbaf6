//! Telling users that a child has stopped, and with it the state that their calls had built up.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Instance, Status, capacity::Shortage};
use crate::{
    config::{Period, Scope},
    upstream::Failure,
};

/// Why a child has stopped. Each reads as the end of a sentence about the server.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum StateLoss {
    #[error("was stopped because {0}, so what it held in memory is gone")]
    Evicted(Shortage),
    #[error("was stopped after being idle for {0}, so what it held in memory is gone")]
    Idle(Period),
    #[error("has failed since your last call, so what it held in memory is gone")]
    Failed,
}

/// The users whose state a child holds, or has lost. Only a shared child has more than one.
#[derive(Default)]
pub(super) struct Callers {
    /// Those who have called the running child.
    served: HashSet<Arc<str>>,
    /// Those who have yet to hear of a loss.
    untold: HashMap<Arc<str>, StateLoss>,
    /// A stop that the audit log has yet to hear of.
    unrecorded: Option<StateLoss>,
}

impl Callers {
    pub fn lose_state(&mut self, loss: StateLoss) {
        self.untold.extend(self.served.drain().map(|user| (user, loss)));
    }

    /// For a child that stops because a reload has replaced it.
    pub fn forget(&mut self) {
        self.served.clear();
    }
}

impl Status {
    /// Whether someone would miss the child.
    pub fn has_state(&self) -> bool {
        !self.callers.served.is_empty() || self.subscriptions > 0
    }

    /// Stops the server. It is done under the status's lock, so that no caller gets a connection
    /// that is about to close.
    pub fn stop(&mut self, cause: StateLoss) {
        if let Some(connection) = self.connection() {
            connection.link.close(Failure::Stopped);
        }
        self.is_evicted = matches!(cause, StateLoss::Evicted(_));
        self.callers.unrecorded = self.has_state().then_some(cause);
        self.callers.lose_state(cause);
    }
}

impl Instance {
    /// Notes that a user's call is about to be sent. It fails once if their state was evicted: they
    /// may be in the middle of some work, which this call would continue wrongly.
    pub fn admit_caller(&self, user: &Arc<str>) -> Result<(), StateLoss> {
        let callers = &mut self.status.lock().callers;
        if let Some(&loss @ StateLoss::Evicted(_)) = callers.untold.get(user) {
            callers.untold.remove(user);
            return Err(loss);
        }
        if self.connector.is_child() && !callers.served.contains(user) {
            callers.served.insert(user.clone());
        }
        Ok(())
    }

    /// Any other loss that this user has not heard of.
    pub fn take_state_loss(&self, user: &str) -> Option<StateLoss> {
        let untold = &mut self.status.lock().callers.untold;
        if untold.is_empty() { None } else { untold.remove(user) }
    }

    pub(super) fn record_state_loss(&self) {
        let loss = self.status.lock().callers.unrecorded.take();
        if let Some((loss, observer)) = loss.zip(self.pool.observer.upgrade()) {
            let owner = (self.backend.scope != Scope::Shared).then_some(&*self.owner);
            observer.lost_state(&self.backend.name, owner, &loss);
        }
    }
}
