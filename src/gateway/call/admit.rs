//! The cheap checks: rate, size and nesting, on what will really be sent.

use super::{Call, CallResult, Route};
use crate::{
    config::Rate,
    wire::{Json, Object, RpcError, meta},
};

/// The members of `params` that the gateway reads, and that a server must read the same way.
const DECISIVE_KEYS: [&str; 8] =
    ["name", "uri", "arguments", "ref", "taskId", "requestState", "inputResponses", meta::META];

/// A request's envelope and its `params`.
const LEVELS_ABOVE_ARGUMENTS: usize = 2;

impl Call<'_> {
    pub(super) fn admit(&self, route: &Route) -> Result<(), CallResult> {
        let user = &self.caller.user().name;
        self.gateway.rate_limiter.check(user, self.rates(route)).map_err(|why| self.refuse(why))?;
        check_keys(&self.params).and_then(|()| self.check_size()).map_err(CallResult::denied)
    }

    /// The rate limits that the call is under.
    pub(super) fn rates<'r>(
        &self,
        route: &'r Route,
    ) -> impl Iterator<Item = Rate> + Clone + use<'r> {
        let rules = match route {
            Route::Server(target) => target.rules(),
            Route::Search | Route::Unknown => &[],
        };
        let overall = self.caller.access().rates(&self.gateway.config.get());
        let is_counted = !self.is_answer;
        overall.chain(rules.iter().filter_map(|rule| rule.rate_limit)).filter(move |_| is_counted)
    }

    /// An endpoint has checked the message that it read. This is for arguments that were text in
    /// that message, or that came in some other way, such as the console's form.
    fn check_size(&self) -> Result<(), RpcError> {
        if self.meta_tool.is_none() && self.caller.reservation.is_some() {
            return Ok(());
        }
        let limits = &self.gateway.config.get().limits;
        if self.params.size() as u64 > limits.message.as_u64() {
            return Err(RpcError::too_large(limits.message));
        }
        let nesting = self.params.get("arguments").map_or(0, Json::nesting);
        if LEVELS_ABOVE_ARGUMENTS + nesting > limits.nesting {
            return Err(RpcError::invalid_params(format_args!(
                "The arguments nest deeper than limits.nesting ({})",
                limits.nesting
            )));
        }
        Ok(())
    }
}

/// What the gateway checked must be what the server reads.
pub fn check_keys(params: &Object) -> Result<(), RpcError> {
    let in_meta = match params.object(meta::META) {
        Some(meta) => meta.ambiguous(&[meta::PROGRESS_TOKEN, meta::VERSION, meta::CAPABILITIES]),
        None if params.has(meta::META) => {
            return Err(RpcError::invalid_params("`_meta` cannot be read as an object"));
        }
        None => None,
    };
    params
        .ambiguous(&DECISIVE_KEYS)
        .or(in_meta)
        .map_or(Ok(()), |key| Err(RpcError::ambiguous_key(key)))
}
