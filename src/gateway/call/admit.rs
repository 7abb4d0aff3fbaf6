//! The cheap checks: rate, size and nesting. They apply to what will really be sent.

use super::{Call, CallResult, Route};
use crate::{
    config::Rate,
    wire::{Json, Object, RpcError, meta},
};

/// The members of `params` that the gateway reads, and that a server must read the same way.
const CHECKED_KEYS: [&str; 8] =
    ["name", "uri", "arguments", "ref", "taskId", "requestState", "inputResponses", meta::META];

/// The nesting levels around the arguments: the request's envelope and its `params`.
const LEVELS_ABOVE_ARGUMENTS: usize = 2;

impl Call<'_> {
    pub(super) fn admit(&self, route: &Route) -> Result<(), CallResult> {
        let user = &self.caller.user().name;
        self.gateway
            .rate_limiter
            .check(user, self.rates(route))
            .map_err(|why| self.deny_as_tool_error(why))?;
        check_keys(&self.params).and_then(|()| self.check_size()).map_err(CallResult::denied)
    }

    /// The rate limits that apply to the call. None applies to the answer to a parked call.
    pub(super) fn rates(&self, route: &Route) -> impl Iterator<Item = Rate> + Clone {
        let rules = match route {
            Route::Server(target) => target.rules(),
            Route::Search | Route::Unknown => &[],
        };
        let overall = self.caller.access().rates(&self.gateway.config.get());
        let is_counted = !self.answers_parked_call;
        overall.chain(rules.iter().filter_map(|rule| rule.rate_limit)).filter(move |_| is_counted)
    }

    /// Checks the size and nesting of arguments that no endpoint has checked: those that a
    /// search-mode call may carry as text, and those from another source, such as the console's
    /// form.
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
            let message =
                format!("The arguments nest deeper than limits.nesting ({})", limits.nesting);
            return Err(RpcError::invalid_params(message));
        }
        Ok(())
    }
}

/// Refuses `params` with an ambiguous key, because the server might then read another value than
/// the one that the gateway checked.
pub(crate) fn check_keys(params: &Object) -> Result<(), RpcError> {
    let in_meta = match params.object(meta::META) {
        Some(meta) => meta.ambiguous(&[meta::PROGRESS_TOKEN, meta::VERSION, meta::CAPABILITIES]),
        None if params.has(meta::META) => {
            return Err(RpcError::invalid_params("`_meta` cannot be read as an object"));
        }
        None => None,
    };
    let ambiguous = params.ambiguous(&CHECKED_KEYS).or(in_meta);
    ambiguous.map_or(Ok(()), |key| Err(RpcError::ambiguous_key(key)))
}
