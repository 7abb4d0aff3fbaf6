//! The cheap checks: rate, size and nesting, on what will really be sent.

use super::{Call, CallResult, Route};
use crate::{
    config::{Config, Rate},
    gateway::{Access, dispatch::check_keys},
    wire::{Json, RpcError},
};

/// A request's envelope and its `params`.
const LEVELS_ABOVE_ARGUMENTS: usize = 2;

impl Call<'_> {
    pub(super) fn admit(&self, route: &Route) -> Result<(), CallResult> {
        let user = &self.caller.access.user.name;
        self.gateway.meter.check(user, self.rates(route)).map_err(|why| self.refuse(why))?;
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
        let overall = self.caller.access.rates(&self.gateway.catalog.config());
        let is_counted = !self.is_answer;
        overall.chain(rules.iter().filter_map(|rule| rule.rate_limit)).filter(move |_| is_counted)
    }

    /// An endpoint has checked the message that it read. This is for arguments that were text in
    /// that message, or that came in some other way, such as the console's form.
    fn check_size(&self) -> Result<(), RpcError> {
        if self.meta_tool.is_none() && self.caller.reservation.is_some() {
            return Ok(());
        }
        let limits = &self.gateway.catalog.config().limits;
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

impl Access {
    /// The rate limits of its user and of its profile.
    pub(in crate::gateway) fn rates(
        &self,
        config: &Config,
    ) -> impl Iterator<Item = Rate> + Clone + use<> {
        let of_user = config.users.named(&self.user.name).and_then(|account| account.rate_limit);
        let profile = config.profile(self.profile.as_deref()).ok().flatten();
        of_user.into_iter().chain(profile.and_then(|profile| profile.rate_limit))
    }
}
