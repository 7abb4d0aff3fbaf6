//! Where the profile's rules and rates meet a call, and where a user's things are taken away.

use super::{Caller, Gateway, call::Target};
use crate::{
    config::Scope,
    policy::{self, Setting},
    upstream::User,
    wire::Object,
};

impl Gateway {
    /// `is_counted` is false for a round that only answers a call that is running already.
    pub(super) fn permit(
        &self,
        caller: &Caller,
        params: &Object,
        target: &Target,
        is_counted: bool,
    ) -> Result<(), String> {
        let (view, user) = (&target.seat.view, &caller.access.user.name);
        let rules = target.item.as_ref().map_or(&[][..], |item| &item.rules);
        if !rules.is_empty() {
            let instance = target.instance();
            let setting = Setting {
                base: view.config.source.folder(),
                state: &self.state,
                user: if instance.backend.scope == Scope::Shared { "" } else { user },
                is_local: !instance.is_remote(),
            };
            policy::check_arguments(rules, params, &setting)?;
        }
        if !is_counted {
            return Ok(());
        }
        let overall = [
            view.config.users.named(user).and_then(|account| account.rate_limit),
            view.profile.as_ref().and_then(|profile| profile.rate_limit),
        ];
        let rates = overall.into_iter().chain(rules.iter().map(|rule| rule.rate_limit));
        self.meter.admit(user, rates.flatten())
    }

    /// Stops the instances, and cancels the parked calls, of each user who no longer `belongs`.
    pub fn dismiss(&self, belongs: impl Fn(&User) -> bool) {
        self.catalog.dismiss(&belongs);
        self.cancel_parked(|user| !belongs(user));
    }
}
