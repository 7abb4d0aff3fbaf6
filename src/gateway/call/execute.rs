//! Runs the call, on its server or in one of the gateway's own tools.

use super::{Call, CallResult, Plan};
use crate::gateway::{
    bridge::{Resumed, UpstreamCall},
    tools::search,
};

impl Call<'_> {
    pub(super) async fn execute(&mut self, plan: Plan) -> CallResult {
        let Self { gateway, caller, deadline, .. } = *self;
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
                let (_permit, method) = (self.permit.take(), self.method.clone());
                UpstreamCall { target, deadline, method, headers, _permit, round: None }
            }
        };
        upstream.forward(&gateway.router, caller, self.params.clone(), self).await
    }
}
