//! Has the server, or a tool of the gateway's own, answer the call.

use super::{Call, CallResult, Plan};
use crate::{
    audit::Outcome,
    gateway::{content::text_block, pause::Resumed, upstream_call::UpstreamCall},
    upstream::StateLoss,
    wire::{Json, Method, RpcError},
};

impl Call<'_> {
    pub(super) async fn execute(&self, plan: Plan) -> CallResult {
        let Self { gateway, caller, method, params, .. } = self;
        let (upstream, loss) = match plan {
            Plan::Search { permit: _held } => {
                return Box::pin(gateway.search(caller, params)).await;
            }
            Plan::Forward { resumed: Resumed::Parked(parked), .. } => match parked.answer(params) {
                Ok(upstream) => (upstream, None),
                Err(unanswered) => return CallResult::Paused(unanswered),
            },
            Plan::Forward { target, headers, permit, .. } => {
                let loss = target.instance().take_state_loss(*method == Method::CallTool);
                (UpstreamCall::new(target, self.deadline, permit, method.clone(), headers), loss)
            }
        };
        let server = self.server.as_deref().unwrap_or_default();
        // Its user may be in the middle of some work, which this call would continue wrongly.
        if let Some(loss @ StateLoss::Evicted(_)) = &loss {
            let error = RpcError::internal(format_args!(
                "Not sent. Server `{server}` {loss}. Call it again to start it afresh"
            ));
            return CallResult::failed(method, Outcome::Error, error);
        }
        let mut result = gateway.forward(caller, upstream, params.clone(), Some(self)).await;
        if let (Some(loss), CallResult::Ended(_, Ok(result))) = (loss, &mut result) {
            let note = text_block(&format!("Note from the gateway: server `{server}` {loss}."));
            let content = result.items("content").into_iter().chain([note.into()]);
            result.set("content", Json::array(content));
        }
        result
    }
}
