//! The path of a tool call, a prompt or a read. Each phase is one file.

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

pub(super) use self::resolve::Target;
use super::{
    Caller, Gateway,
    content::text_block,
    pause::{Pause, Resumed, Ticket},
    search::MetaTool,
};
use crate::{
    audit::{CallId, Outcome},
    clock::Deadline,
    quota::{CallPermit, Share},
    telemetry::CallSpan,
    wire::{Json, Method, Object, Reply, Request, RpcError},
};

pub(super) struct Call<'a> {
    gateway: &'a Arc<Gateway>,
    caller: &'a Caller,
    share: Share,
    method: Method,
    /// As the server is to get them, but for the name or URI.
    params: Object,
    /// The exposed name, or the URI.
    subject: String,
    /// The tool of search mode that the call came through.
    meta_tool: Option<MetaTool>,
    /// From the round before, if this one continues a paused call.
    ticket: Option<Ticket>,
    /// It brings the answer to a parked call, which has a permit and has counted against the rates.
    is_answer: bool,
    permit: Option<CallPermit>,
    server: Option<Arc<str>>,
    began: Instant,
    deadline: Deadline,
    span: Option<CallSpan>,
    outcome: Outcome,
    /// Only a call that the journal has let through gets a log line, so both have the same bounds.
    is_logged: bool,
}

/// Who is to answer a call.
enum Route {
    Server(Target),
    Search,
    /// A tool that was named through search mode, and does not exist.
    Unknown,
}

/// A call that has passed every check.
enum Plan {
    Forward { target: Target, headers: HeaderMap, resumed: Resumed },
    Search,
}

pub(super) enum CallResult {
    Ended(Outcome, Reply),
    /// Back to a modern client, unfinished.
    Paused(Pause),
}

impl Gateway {
    pub(super) async fn call(self: &Arc<Self>, caller: &Caller, request: Request) -> Reply {
        let mut call = Call::new(self, caller, request)?;
        let plan = async {
            let route = call.resolve().await?;
            call.admit(&route)?;
            call.authorize(route).await
        };
        let plan = plan.await;
        let resumes = plan.as_ref().ok().and_then(Plan::resumes);
        let entry = call.record(resumes, plan.is_err()).await?;
        let result = match plan {
            Ok(plan) => call.execute(plan).await,
            Err(refusal) => refusal,
        };
        let (outcome, reply) = call.filter(result, entry.id());
        call.finish(entry, outcome, reply).await
    }
}

impl<'a> Call<'a> {
    fn new(
        gateway: &'a Arc<Gateway>,
        caller: &'a Caller,
        request: Request,
    ) -> Result<Self, RpcError> {
        let (Request { method, mut params, .. }, began) = (request, Instant::now());
        let span = gateway.traces.as_ref().map(|traces| traces.begin(&method, &mut params));
        let key = method.subject_key().unwrap_or_default();
        let nameless = || RpcError::invalid_params(format_args!("`{key}` must be a string"));
        Ok(Self {
            gateway,
            caller,
            share: gateway.share_of(caller),
            subject: params.text(key).ok_or_else(nameless)?.into_owned(),
            method,
            params,
            meta_tool: None,
            ticket: None,
            is_answer: false,
            permit: None,
            server: None,
            began,
            deadline: Deadline::starting(began, gateway.catalog.config().limits.call_time.0),
            span,
            outcome: Outcome::Cancelled,
            is_logged: false,
        })
    }

    /// A refusal that the model gets to read, so that it can do better.
    fn refuse(&self, why: impl std::fmt::Display) -> CallResult {
        CallResult::failed(&self.method, Outcome::Denied, RpcError::invalid_params(why))
    }
}

impl Plan {
    fn resumes(&self) -> Option<CallId> {
        let Self::Forward { resumed, .. } = self else { return None };
        resumed.call()
    }
}

impl CallResult {
    /// A failure on the way to a server. For a tool it is a result, which the model gets to read.
    pub fn failed(method: &Method, outcome: Outcome, error: RpcError) -> Self {
        let as_result = || {
            let content = Json::array([text_block(&error.message())]);
            Object::new().with("content", content).with("isError", Json::of(&true))
        };
        Self::Ended(outcome, if *method == Method::CallTool { Ok(as_result()) } else { Err(error) })
    }

    /// A refusal of the request itself, as a protocol error.
    fn denied(error: impl Into<RpcError>) -> Self {
        Self::Ended(Outcome::Denied, Err(error.into()))
    }
}
