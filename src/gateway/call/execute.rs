//! Has the server, or a tool of the gateway's own, answer the call.

use super::{Call, CallResult, Plan, Target};
use crate::{
    audit::Outcome,
    gateway::{content::text_block, pause::Resumed, upstream_call::UpstreamCall},
    wire::{Json, Method, RpcError},
};

impl Call<'_> {
    pub(super) async fn execute(&mut self, plan: Plan) -> CallResult {
        let Self { gateway, caller, .. } = *self;
        let upstream = match plan {
            Plan::Search => return Box::pin(gateway.search(caller, &self.params)).await,
            Plan::Forward { resumed: Resumed::Parked(parked), .. } => {
                match parked.answer(&self.params) {
                    Ok(upstream) => upstream,
                    Err(unanswered) => return CallResult::Paused(unanswered),
                }
            }
            Plan::Forward { target, headers, .. } => {
                let (permit, method) = (self.permit.take(), self.method.clone());
                UpstreamCall::new(target, self.deadline, permit, method, headers)
            }
        };
        let instance = upstream.target.instance().clone();
        let mut result = gateway.forward(caller, upstream, self.params.clone(), Some(self)).await;

        // Only a tool's result has a place for a note.
        if let (Method::CallTool, CallResult::Ended(Outcome::Ok | Outcome::ToolError, Ok(result))) =
            (&self.method, &mut result)
            && let Some(loss) = instance.take_state_loss(&caller.access.user.name)
        {
            let server = &instance.backend.name;
            let note = text_block(&format!("Note from the gateway: server `{server}` {loss}."));
            let content = result.items("content").into_iter().chain([note.into()]);
            result.set("content", Json::array(content));
        }
        result
    }

    /// Refuses the first call after its user's state was evicted.
    pub(in crate::gateway) fn check_state(&self, target: &Target) -> Result<(), CallResult> {
        target.instance().admit_caller(&self.caller.access.user.name).map_err(|loss| {
            let server = target.mount().server.name();
            let why = format_args!("Not sent. Server `{server}` {loss}. It is running again now");
            CallResult::failed(&self.method, Outcome::Error, RpcError::internal(why))
        })
    }
}
