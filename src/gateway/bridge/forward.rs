//! Runs a request on its server, over as many rounds as the two eras need.

use std::{mem::replace, sync::Arc, time::Duration};

use axum::http::HeaderMap;
use futures_util::future::try_join_all;
use rmcp::model::ErrorCode;
use tokio::time::{sleep, timeout};

use super::{
    CallResult, Pause, ServerReply,
    progress::Progress,
    translate,
    upstream_call::{NoReply, RoundEnd, UpstreamCall},
};
use crate::{
    audit::Outcome,
    clock::Deadline,
    gateway::{
        Caller, content,
        router::{Router, Target},
    },
    upstream::{Failure, Lease},
    wire::{Json, ListKind, Method, Object, Reply, RpcError, headers},
};

/// How many times a modern server may ask a legacy client for more input within one call.
const MAX_ROUNDS: u32 = 100;

/// The checks that run each time before a request is sent, once its server is running.
pub(crate) trait SendChecks: Sync {
    /// Checks the request against what the server lists now. Returns the new target if it has
    /// changed.
    fn authorize_again(
        &self,
        target: &Target,
    ) -> impl Future<Output = Result<Option<Target>, CallResult>> + Send;

    /// Makes the last check, on the target that will get the request.
    fn refuse_after_eviction(&self, target: &Target) -> Result<(), CallResult>;
}

/// A request that is not a call has no such checks.
impl SendChecks for () {
    async fn authorize_again(&self, _: &Target) -> Result<Option<Target>, CallResult> {
        Ok(None)
    }

    fn refuse_after_eviction(&self, _: &Target) -> Result<(), CallResult> {
        Ok(())
    }
}

/// Relays a request that is not a call. It has no audit record, and cannot be paused.
pub(crate) async fn request_once(
    router: &Router,
    caller: &Caller,
    target: &Target,
    method: Method,
    params: Object,
) -> Reply {
    let deadline = Deadline::after(target.bound.view.config.limits.call_time.0);
    let (target, headers) = (target.clone(), HeaderMap::new());
    let call = UpstreamCall { target, deadline, method, headers, _permit: None, round: None };
    let method = call.method.clone();
    match Box::pin(call.forward(router, caller, params.clone(), &())).await {
        CallResult::Replied(reply) => reply.filter(router, caller, &method, &params).1,
        CallResult::Own(_, reply) => reply,
        CallResult::Paused(_) | CallResult::Task { .. } => {
            Err(RpcError::internal("The server asked for input where that is not allowed"))
        }
    }
}

impl UpstreamCall {
    /// Sends the request, or continues its round, until it has a result for the client.
    pub(crate) async fn forward(
        mut self,
        router: &Router,
        caller: &Caller,
        mut params: Object,
        checks: &impl SendChecks,
    ) -> CallResult {
        let mut progress = Progress::for_request(&params);
        let mut has_retried = false;
        for round in 1..=MAX_ROUNDS {
            if self.round.is_none() {
                let mut deadline = self.deadline;
                let sending = async {
                    let lease = self.lease(caller, checks).await?;
                    self.send(caller, lease, params.clone()).await;
                    Ok(())
                };
                match deadline.run(sending).await {
                    Ok(Ok(())) => self.deadline = deadline,
                    Ok(Err(unsent)) => return unsent,
                    Err(_) => return self.failed(NoReply::CallTimeExceeded),
                }
            }
            let mut reply = match self.receive(caller, &mut progress).await {
                Ok(RoundEnd::Replied(reply)) => reply,
                Ok(RoundEnd::InputRequested(request)) => {
                    return CallResult::Paused(Pause::Parked(Box::new((self, request))));
                }
                // The server did not accept the request, so sending it again cannot run it twice.
                Err(NoReply::Server(Failure::SessionLost)) if !replace(&mut has_retried, true) => {
                    self.round = None;
                    continue;
                }
                Err(cause) => return self.failed(cause),
            };
            let Some((_, lease)) = self.round.take() else { unreachable!("a reply ends a round") };
            if let Err(error) = accept_reply(caller, &reply, &lease).await {
                return self.error(error);
            }
            if let (Ok(result), Some(roots)) = (&mut reply, &lease.link.context.project_roots)
                && !caller.client.features.roots
                && is_interim(result, &lease, "input_required")
                && translate::answer_roots(result, &mut params, roots)
            {
                continue;
            }
            match reply {
                // A request that was refused for its headers or its version has not run either.
                Err(error) if lease.revision.is_modern() && is_stale_request(&error) => {
                    if replace(&mut has_retried, true) {
                        return self.failed(NoReply::Server(Failure::Broken(error.to_string())));
                    }
                    Box::pin(self.prepare_retry(router, caller, &params, &error, lease)).await;
                }
                Ok(result)
                    if !caller.is_modern() && is_interim(&result, &lease, "input_required") =>
                {
                    let collecting = Box::pin(collect_input(caller, &result, round));
                    let answers = match self.deadline.run(collecting).await {
                        Ok(Ok(answers)) => answers,
                        Ok(Err(error)) => return self.error(error),
                        Err(_) => return self.failed(NoReply::CallTimeExceeded),
                    };
                    translate::next_round(&mut params, answers, result.get("requestState"));
                    progress.iter_mut().for_each(Progress::next_round);
                }
                reply => return self.finish(caller, &params, reply, &lease),
            }
        }
        let why = format!("it asked for input {MAX_ROUNDS} times in one call");
        self.failed(NoReply::Server(Failure::Broken(why)))
    }

    fn error(&self, error: RpcError) -> CallResult {
        CallResult::failed(&self.method, Outcome::Error, error)
    }

    /// Turns the reply of the last round into the result of the call.
    fn finish(self, caller: &Caller, params: &Object, reply: Reply, lease: &Lease) -> CallResult {
        match reply {
            Ok(result) if is_interim(&result, lease, "input_required") => {
                CallResult::Paused(Pause::Input(result))
            }
            Ok(result) if is_interim(&result, lease, "task") && caller.is_modern() => {
                CallResult::Task { result, server: self.target.instance().backend.name.clone() }
            }
            Err(ref error) if let Some(pause) = Pause::for_urls(caller, params, error) => {
                CallResult::Paused(pause)
            }
            reply => CallResult::Replied(ServerReply::new(reply, self.target, lease.revision)),
        }
    }

    /// Leases the instance, which starts it if necessary. If its new lists move the target to
    /// another instance, that one is leased instead.
    async fn lease(
        &mut self,
        caller: &Caller,
        checks: &impl SendChecks,
    ) -> Result<Lease, CallResult> {
        loop {
            self.target.instance().start_for(caller.access());
            let lease = self.target.instance().lease(caller.requester()).await;
            let lease = lease.map_err(|failure| self.failed(NoReply::Server(failure)))?;
            if let Some(target) = checks.authorize_again(&self.target).await? {
                self.target = target;
            }
            // The new target is not checked again. Otherwise a server whose lists keep changing
            // could never be called.
            if Arc::ptr_eq(self.target.instance(), lease.instance()) {
                return checks.refuse_after_eviction(&self.target).map(|()| lease);
            }
        }
    }

    /// Updates what made a modern server refuse the request: the revision, or the tool's schema.
    async fn prepare_retry(
        &mut self,
        router: &Router,
        caller: &Caller,
        params: &Object,
        error: &RpcError,
        lease: Lease,
    ) {
        if error.is(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION) {
            return lease.renegotiate();
        }
        let wait = self.target.bound.view.config.limits.list_wait.0;
        let _ = timeout(wait, lease.instance().refresh()).await;
        if let Ok(bound) = router.catalog.bind(&caller.selector).await
            && let Some(name) = params.text("name")
            && let Some(tool) = bound.view.item(ListKind::Tools, &name)
            && let Ok(headers) = headers::for_call(&tool.header_params, params, None)
        {
            self.headers = headers;
        }
    }
}

/// Counts a reply against the caller's quota, and refuses one with an input request that its server
/// is not allowed to make.
async fn accept_reply(caller: &Caller, reply: &Reply, server: &Lease) -> Result<(), RpcError> {
    let was_small = !caller.is_large();
    caller.reserve_reply(reply).map_err(|over| {
        RpcError::internal(format_args!("It has run, but its result is withheld. {over}"))
    })?;
    if was_small && caller.is_large() {
        // Lets the endpoint move the rest of the call to a worker thread.
        tokio::task::yield_now().await;
    }
    let backend = &server.instance().backend;
    reply.as_ref().map_or(Ok(()), |result| translate::check_input_requests(result, backend))
}

/// Whether a modern server has answered with this `resultType`. From a legacy server that field
/// means nothing, and a retry would be a second call.
fn is_interim(result: &Object, server: &Lease, kind: &str) -> bool {
    server.revision.is_modern() && result.is("resultType", kind)
}

fn is_stale_request(error: &RpcError) -> bool {
    error.is(ErrorCode::HEADER_MISMATCH) || error.is(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION)
}

/// Sends a modern server's input requests to a legacy client concurrently, and collects the
/// answers.
async fn collect_input(caller: &Caller, interim: &Object, round: u32) -> Result<Object, RpcError> {
    let requests = interim.object("inputRequests").unwrap_or_default();
    if requests.is_empty() {
        // The server only wants to be asked again.
        sleep(Duration::from_millis(50) * round).await;
    }
    let answers = requests.iter().map(|(key, request)| async move {
        let (method, params) = translate::unpack_input_request(request);
        let session = caller.session.as_ref().ok_or_else(|| content::cannot_answer(&method))?;
        let answer = session.request(method, params, &caller.sink).await?;
        Ok::<_, RpcError>((key, Json::from(answer)))
    });
    Ok(try_join_all(answers).await?.into_iter().collect())
}
