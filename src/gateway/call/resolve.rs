//! Works out what will really be sent, counts the call as in flight, and finds its target in the
//! caller's view.

use super::{Call, CallResult, Route};
use crate::{
    audit::Outcome,
    catalog::LookupError,
    gateway::{router, tools::search::MetaTool},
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
        self.answers_parked_call =
            self.token.as_ref().is_some_and(|it| it.is_answered_by(&self.params));
        // The permit is taken before any wait, such as the wait for a server to start.
        if !self.answers_parked_call {
            self.permit = Some(caller.share.begin_call().map_err(CallResult::denied)?);
        }
        if self.meta_tool == Some(MetaTool::Search) {
            return Ok(Route::Search);
        }

        let locating =
            self.deadline.run(gateway.router.locate(caller, &self.method, &self.subject));
        let target = match locating.await.map_err(|_| self.start_timed_out())? {
            Ok(target) => target,
            Err(LookupError::Unknown) if self.meta_tool.is_some() => return Ok(Route::Unknown),
            Err(cause) => {
                if let LookupError::Down { bound, mount, .. } = &cause {
                    self.server = Some(bound.instances[*mount].backend.name.clone());
                }
                return Err(self.not_found(cause));
            }
        };
        self.server = Some(target.instance().backend.name.clone());
        Ok(Route::Server(target))
    }

    /// Makes the result for a failed lookup. A hidden item must look like one that does not exist.
    pub(super) fn not_found(&self, cause: LookupError) -> CallResult {
        let is_down = matches!(cause, LookupError::Down { .. });
        let error = router::not_found(self.caller, &self.method, &self.subject, cause);
        match is_down {
            true => CallResult::failed(&self.method, Outcome::Error, error),
            false => CallResult::denied(error),
        }
    }

    fn start_timed_out(&self) -> CallResult {
        let limit = self.gateway.config.get().limits.call_time;
        let why = format_args!("Its server did not start within limits.call_time ({limit})");
        self.not_sent(Outcome::Timeout, why)
    }
}
