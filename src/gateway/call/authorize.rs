//! Checks a call against its profile's rules, and finds the paused call that it continues.

use std::sync::Arc;

use axum::http::HeaderMap;
use tokio::time::timeout;

use super::{Call, CallResult, Plan, Route, Target};
use crate::{
    audit::Outcome,
    catalog::{LookupError, search::CALL},
    config::{Rule, Scope},
    gateway::{
        bridge::SendChecks,
        tools::search::{self, MetaTool},
    },
    policy::{self, RuleContext},
    redact::EVERYONE,
    store::State,
    wire::{Method, Object, RpcError, headers},
};

/// Arguments up to this size are checked inline, which takes less time than waking another thread.
const MAX_INLINE_CHECK_BYTES: usize = 4096;

impl Call<'_> {
    pub(super) async fn authorize(&mut self, mut route: Route) -> Result<Plan, CallResult> {
        let mut headers = HeaderMap::new();
        match &mut route {
            Route::Server(target) => {
                if self.needs_new_listing(target)
                    && let Some(current) = Box::pin(self.authorize_again(target)).await?
                {
                    *target = current;
                }
                headers = self.headers(target).map_err(CallResult::denied)?;
                self.check_access(target).await?;
            }
            Route::Search => {}
            Route::Unknown => {
                let advice = search::suggest(&self.gateway.catalog, self.caller, &self.subject);
                return Err(self.deny_as_tool_error(Box::pin(advice).await));
            }
        }
        // The call is counted only now, because a refused call must not count against any limit.
        let counted =
            self.gateway.rate_limiter.check_and_count(&self.caller.user().name, self.rates(&route));
        counted.map_err(|why| self.deny_as_tool_error(why))?;
        let Route::Server(target) = route else { return Ok(Plan::Search) };
        let resumed = self.gateway.paused.resume(self.caller, &mut self.params, self.token.take());
        Ok(Plan::Forward { target, headers, resumed: resumed.map_err(CallResult::denied)? })
    }

    /// Whether the tool's definition decides if the call is allowed, and may have changed.
    fn needs_new_listing(&self, target: &Target) -> bool {
        let profile = target.bound.view.profile.as_ref();
        self.method == Method::CallTool
            && (target.mount().server.is_pinned
                || self.meta_tool == Some(MetaTool::ReadOnly)
                || target.rules().iter().any(|rule| !rule.conditions.is_empty())
                || profile.is_some_and(|profile| profile.read_only().is_some()))
            && target.instance().may_have_changed_tools()
    }

    /// Waits until the server has listed its tools again.
    async fn refresh(&self, target: &Target) -> Result<(), CallResult> {
        let wait = target.bound.view.config.limits.list_wait;
        timeout(wait.0, target.instance().refresh()).await.map_err(|_| {
            let server = target.mount().server.name();
            let why = format_args!(
                "The tool may have changed, and server `{server}` did not list it again \
                 within limits.list_wait ({wait})"
            );
            self.not_sent(Outcome::Error, why)
        })
    }

    /// Returns the `Mcp-Param-*` headers to send with the call.
    fn headers(&self, target: &Target) -> Result<HeaderMap, RpcError> {
        let annotated = target.item.as_ref().map_or(&[][..], |item| &item.header_params);
        // The client's headers are not compared in two cases. For a meta tool they mirror that
        // tool's arguments and not the real tool's. For a parked call they mirror arguments that
        // are not sent.
        let are_mirrored = self.meta_tool.is_none() && !self.answers_parked_call;
        let mirrored = self.caller.mirrored.as_ref().filter(|_| are_mirrored);
        headers::for_call(annotated, &self.params, mirrored)
    }

    /// Checks the call against the read-only restriction and the tool's rules.
    async fn check_access(&self, target: &Target) -> Result<(), CallResult> {
        let (Some(item), name) = (&target.item, &self.subject) else { return Ok(()) };
        if self.meta_tool == Some(MetaTool::ReadOnly) && !item.is_read_only {
            return Err(self
                .deny_as_tool_error(format_args!("{name} is not read-only: call it with {CALL}")));
        }
        if let Some(Rule { argument, .. }) = item.unmeetable_rule.as_deref() {
            return Err(self.deny_as_tool_error(format_args!(
                "Refused by a rule: it is about `{argument}`, which {name} does not take. \
                 No call of {name} is allowed"
            )));
        }
        if item.rules.is_empty() {
            return Ok(());
        }
        let (state, user) = (&self.gateway.state, &self.caller.user().name);
        let checked =
            if self.params.size() <= MAX_INLINE_CHECK_BYTES && !policy::reads_disk(&item.rules) {
                target.check_rules(state, user, &self.params)
            } else {
                let (state, user) = (state.clone(), user.clone());
                let (target, params) = (target.clone(), self.params.clone());
                let check = move || target.check_rules(&state, &user, &params);
                Box::pin(self.caller.share.run_blocking(check)).await
            };
        checked.map_err(|why| self.deny_as_tool_error(why))
    }
}

impl SendChecks for Call<'_> {
    /// Checks the call against what its running server lists, because the view may have been built
    /// from the cached listing of an older version. Returns the new target if the view has changed.
    async fn authorize_again(&self, target: &Target) -> Result<Option<Target>, CallResult> {
        if self.needs_new_listing(target) {
            Box::pin(self.refresh(target)).await?;
        }
        if self.gateway.catalog.is_current_for(&target.bound, target.index) {
            return Ok(None);
        }
        let again = async {
            let located = self.gateway.router.locate(self.caller, &self.method, &self.subject);
            let current = located.await.map_err(|cause| self.not_found(cause))?;
            // The call must not move to another server, because its audit record names this one.
            if Some(&current.instance().backend.name) != self.server.as_ref() {
                return Err(self.not_found(LookupError::Unknown));
            }
            self.check_access(&current).await.map(|()| Some(current))
        };
        Box::pin(again).await
    }

    /// Refuses a user's first call after their state on the server was evicted.
    fn refuse_after_eviction(&self, target: &Target) -> Result<(), CallResult> {
        target.instance().admit_caller(&self.caller.user().name).map_err(|loss| {
            let server = target.mount().server.name();
            let why = format_args!("Server `{server}` {loss}. It is running again now");
            self.not_sent(Outcome::Error, why)
        })
    }
}

impl Target {
    pub(super) fn rules(&self) -> &[Arc<Rule>] {
        self.item.as_ref().map_or(&[], |item| &item.rules)
    }

    fn check_rules(&self, state: &State, user: &str, params: &Object) -> anyhow::Result<()> {
        let instance = self.instance();
        let context = RuleContext {
            base: self.bound.view.config.source.folder(),
            state,
            user: if instance.backend.scope == Scope::Shared { EVERYONE } else { user },
            is_local: !instance.connector.is_remote(),
        };
        policy::check_arguments(self.rules(), params, &context)
    }
}
