//! The path of a tool call, a prompt or a resource read. [`run`] shows the phases in order, and
//! each phase has its own file.

mod admit;
mod authorize;
mod execute;
mod filter;
mod finish;
mod record;
mod resolve;

use std::sync::Arc;

use axum::http::HeaderMap;
use tokio::time::Instant;

pub(super) use self::admit::check_keys;
use super::{
    Caller, Gateway,
    bridge::{CallResult, ResumeToken, Resumed},
    router::Target,
    tools::search::MetaTool,
};
use crate::{
    audit::{CallId, Outcome},
    clock::Deadline,
    quota::CallPermit,
    telemetry::CallSpan,
    wire::{Method, Object, Reply, Request, RpcError},
};

/// One call, and what its phases have found out so far.
struct Call<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    method: Method,
    /// The `params` to send. `UpstreamCall::send` later replaces the name or URI with the server's own.
    params: Object,
    /// The exposed name, or the URI.
    subject: String,
    /// The tool of search mode that the call came through.
    meta_tool: Option<MetaTool>,
    /// The resume token from the previous round, if this request continues a paused call.
    token: Option<ResumeToken>,
    /// Whether the request answers a parked call. That call already has a permit, and has already
    /// counted against the rate limits.
    answers_parked_call: bool,
    permit: Option<CallPermit>,
    server: Option<Arc<str>>,
    began: Instant,
    deadline: Deadline,
    span: Option<CallSpan>,
    outcome: Outcome,
    /// Whether the call gets a log line. Only a call that the journal has recorded gets one, so the
    /// limits of the journal also protect the log.
    is_logged: bool,
}

/// Where a call goes.
enum Route {
    Server(Target),
    Search,
    /// A tool that was named through search mode, and does not exist.
    Unknown,
}

/// What to do with a call that has passed every check.
enum Plan {
    Forward { target: Target, headers: HeaderMap, resumed: Resumed },
    Search,
}

pub(super) async fn run(gateway: &Gateway, caller: &Caller, request: Request) -> Reply {
    let mut call = Call::new(gateway, caller, request)?;
    let checks = async {
        let route = call.resolve().await?;
        call.admit(&route)?;
        call.authorize(route).await
    };
    // A refused call continues, so that it too is recorded and leaves through `filter`.
    let plan = checks.await;
    let resumes = plan.as_ref().ok().and_then(Plan::resumes);
    let entry = call.record(resumes, plan.is_err()).await?;
    let result = match plan {
        Ok(plan) => call.execute(plan).await,
        Err(refusal) => refusal,
    };
    let (outcome, reply) = call.filter(result, entry.id());
    call.finish(entry, outcome, reply).await
}

impl<'a> Call<'a> {
    fn new(gateway: &'a Gateway, caller: &'a Caller, request: Request) -> Result<Self, RpcError> {
        let (Request { method, mut params, .. }, began) = (request, Instant::now());
        let span = gateway.traces.as_ref().map(|traces| traces.begin(&method, &mut params));
        let key = method.subject_key().unwrap_or_default();
        let no_subject = || RpcError::invalid_params(format_args!("`{key}` must be a string"));
        Ok(Self {
            gateway,
            caller,
            subject: params.text(key).ok_or_else(no_subject)?.into_owned(),
            method,
            params,
            meta_tool: None,
            token: None,
            answers_parked_call: false,
            permit: None,
            server: None,
            began,
            deadline: Deadline::starting(began, gateway.config.get().limits.call_time.0),
            span,
            outcome: Outcome::Cancelled,
            is_logged: false,
        })
    }

    /// Makes a refusal that the model can read, so that it can correct its call.
    fn deny_as_tool_error(&self, why: impl std::fmt::Display) -> CallResult {
        CallResult::failed(&self.method, Outcome::Denied, RpcError::invalid_params(why))
    }

    /// Makes the result of a call that failed before it was sent.
    fn not_sent(&self, outcome: Outcome, why: impl std::fmt::Display) -> CallResult {
        CallResult::failed(&self.method, outcome, RpcError::internal(format!("Not sent. {why}")))
    }
}

impl Plan {
    /// The audit row of the paused call that this plan continues.
    fn resumes(&self) -> Option<CallId> {
        let Self::Forward { resumed, .. } = self else { return None };
        resumed.call()
    }
}
