//! Makes the reply that the client gets. Every result of a call leaves through here.

use super::{Call, CallResult};
use crate::{
    audit::{CallId, Outcome},
    wire::Reply,
};

impl Call<'_> {
    /// `id` is that of the call's record.
    pub(super) fn filter(&self, result: CallResult, id: CallId) -> (Outcome, Reply) {
        let Self { gateway, caller, method, subject, params, .. } = self;
        let (outcome, reply) = match result {
            CallResult::Ended(outcome, reply) => (outcome, reply),
            CallResult::Paused(pause) => {
                (Outcome::Paused, Ok(gateway.pause(caller, method, subject, params, id, pause)))
            }
        };
        let was_ok = reply.is_ok();
        let reply = caller.outlet.fit(reply);
        (if was_ok && reply.is_err() { Outcome::Error } else { outcome }, reply)
    }
}
