//! Makes the reply that the client gets. Every result of a call leaves through here.

use super::{Call, CallResult, Target};
use crate::{
    audit::{CallId, Outcome},
    gateway::content::text_block,
    wire::{Json, Method, Object, Reply},
};

impl Call<'_> {
    /// Returns the call's outcome and the client's reply. `id` identifies the call's audit record.
    pub(super) fn filter(&self, result: CallResult, id: CallId) -> (Outcome, Reply) {
        let Self { gateway, caller, method, subject, params, .. } = self;
        let (outcome, reply) = match result {
            CallResult::Replied(reply) => {
                let (outcome, reply, target) =
                    reply.filter(&gateway.router, caller, method, params);
                (outcome, reply.map(|result| self.report_state_loss(result, &target)))
            }
            CallResult::Own(outcome, reply) => (outcome, reply),
            CallResult::Paused(pause) => {
                let result = gateway.paused.pause(caller, method, subject, params, id, pause);
                (Outcome::Paused, Ok(result))
            }
            CallResult::Task { result, server } => {
                (Outcome::Paused, Ok(gateway.tasks.begin(caller, subject, &server, id, result)))
            }
        };
        let was_ok = reply.is_ok();
        let reply = caller.sink.fit(reply);
        (if was_ok && reply.is_err() { Outcome::Error } else { outcome }, reply)
    }

    /// Adds a notice for the model if the server has lost its state since this user's last call.
    /// Only a tool's result has a place for it.
    fn report_state_loss(&self, mut result: Object, target: &Target) -> Object {
        if self.method == Method::CallTool
            && let Some(loss) = target.instance().take_state_loss(&self.caller.user().name)
        {
            let server = target.mount().server.name();
            let notice = text_block(&format!("Note from the gateway: server `{server}` {loss}."));
            let content = result.items("content").into_iter().chain([notice.into()]);
            result.set("content", Json::array(content));
        }
        result
    }
}
