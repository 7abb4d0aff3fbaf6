//! Has the server, or a tool of the gateway's own, answer the call.

use super::{Call, CallResult, Plan, Target};
use crate::{
    audit::Outcome,
    gateway::{
        bridge::{Resumed, SendChecks, UpstreamCall},
        tools::search,
    },
    wire::RpcError,
};

impl Call<'_> {
    pub(super) async fn execute(&mut self, plan: Plan) -> CallResult {
        let Self { gateway, caller, .. } = *self;
        let upstream = match plan {
            Plan::Search => {
                return Box::pin(search::search(&gateway.catalog, caller, &self.params)).await;
            }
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
        upstream.forward(&gateway.router, caller, self.params.clone(), self).await
    }
}

impl SendChecks for Call<'_> {
    fn authorize_again(
        &self,
        target: &Target,
    ) -> impl Future<Output = Result<Option<Target>, CallResult>> {
        Call::authorize_again(self, target)
    }

    /// Refuses the first call after its user's state was evicted.
    fn check_state(&self, target: &Target) -> Result<(), CallResult> {
        target.instance().admit_caller(&self.caller.user().name).map_err(|loss| {
            let server = target.mount().server.name();
            let why = format_args!("Not sent. Server `{server}` {loss}. It is running again now");
            CallResult::failed(&self.method, Outcome::Error, RpcError::internal(why))
        })
    }
}
