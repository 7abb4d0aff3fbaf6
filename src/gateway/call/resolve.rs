//! Works out what will really be sent, counts it as in flight, and finds its target in the caller's view.

use super::{Call, CallResult, Route};
use crate::{
    audit::Outcome,
    catalog::LookupError,
    gateway::{router, tools::search::MetaTool},
    wire::RpcError,
};

impl Call<'_> {
    pub(super) async fn resolve(&mut self) -> Result<Route, CallResult> {
        let (gateway, caller) = (self.gateway, self.caller);
        self.meta_tool = MetaTool::of(&gateway.config.get(), caller, &self.method, &self.subject);
        if matches!(self.meta_tool, Some(MetaTool::ReadOnly | MetaTool::Any)) {
            self.subject = MetaTool::unwrap_call(&mut self.params);
        }
        let token =
            gateway.paused.open_token(caller, &self.method, &self.subject, &mut self.params);
        self.token = token.map_err(CallResult::denied)?;
        self.is_answer = self.token.as_ref().is_some_and(|it| it.is_answered_by(&self.params));
        // Before anything that may wait, such as for a server to start.
        if !self.is_answer {
            self.permit = Some(caller.share.begin_call().map_err(CallResult::denied)?);
        }
        if self.meta_tool == Some(MetaTool::Search) {
            return Ok(Route::Search);
        }

        let locating =
            self.deadline.run(gateway.router.locate(caller, &self.method, &self.subject));
        let target = match locating.await.map_err(|_| self.too_slow())? {
            Ok(target) => target,
            Err(LookupError::Unknown) if self.meta_tool.is_some() => return Ok(Route::Unknown),
            Err(missing) => {
                if let LookupError::Down { bound, mount, .. } = &missing {
                    self.server = Some(bound.instances[*mount].backend.name.clone());
                }
                return Err(self.not_found(missing));
            }
        };
        self.server = Some(target.instance().backend.name.clone());
        Ok(Route::Server(target))
    }

    /// What is hidden must look like what does not exist.
    pub(super) fn not_found(&self, missing: LookupError) -> CallResult {
        let is_down = matches!(missing, LookupError::Down { .. });
        let error = router::not_found(self.caller, &self.method, &self.subject, missing);
        match is_down {
            true => CallResult::failed(&self.method, Outcome::Error, error),
            false => CallResult::denied(error),
        }
    }

    fn too_slow(&self) -> CallResult {
        let limit = self.gateway.config.get().limits.call_time;
        let error = RpcError::internal(format_args!(
            "Not sent. Its server did not start within limits.call_time ({limit})"
        ));
        CallResult::failed(&self.method, Outcome::Timeout, error)
    }
}
