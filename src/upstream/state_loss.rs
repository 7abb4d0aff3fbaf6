//! Stopping a child that may hold its user's state, and telling the user so.

use super::{Failure, Instance, capacity::Shortage, instance::Status};
use crate::config::{Period, Scope};

/// Why the gateway has stopped a child. Each reads as the end of a sentence about the server.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum StateLoss {
    #[error("was stopped because {0}, so what it held in memory is gone")]
    Evicted(Shortage),
    #[error("was stopped after being idle for {0}, so what it held in memory is gone")]
    Idle(Period),
}

impl Status {
    /// Stops the child. It is done under the status's lock, so that no caller gets a connection
    /// that is about to close.
    pub fn stop(&mut self, cause: StateLoss) {
        let Some(connection) = self.connection().cloned() else { return };
        connection.line.link.close(Failure::Stopped);
        self.is_evicted = matches!(cause, StateLoss::Evicted(_));
        if connection.may_hold_state() {
            (self.unrecorded_loss, self.untold_loss) = (Some(cause), Some(cause));
        }
    }
}

impl Instance {
    /// Says once that the state of earlier calls is gone. Only a tool's result has a place for a
    /// note on an idle stop, so that is kept until a caller `takes_notes`.
    pub fn take_state_loss(&self, takes_notes: bool) -> Option<StateLoss> {
        let is_due = |loss: &mut StateLoss| takes_notes || matches!(loss, StateLoss::Evicted(_));
        self.status.lock().untold_loss.take_if(is_due)
    }

    pub(super) fn record_state_loss(&self) {
        let loss = self.status.lock().unrecorded_loss.take();
        if let Some((loss, observer)) = loss.zip(self.shared.observer.upgrade()) {
            let owner = (self.backend.scope != Scope::Shared).then_some(&*self.opener.user.name);
            observer.lost_state(&self.backend.name, owner, &loss);
        }
    }
}
