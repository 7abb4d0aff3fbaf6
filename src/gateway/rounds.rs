//! Seeing a request through, over as many rounds as the two eras need.

use std::{sync::Arc, time::Duration};

use axum::http::HeaderMap;
use futures_util::future::try_join_all;
use rmcp::model::ErrorCode;
use tokio::time::{sleep, timeout};

use super::{
    Caller, Gateway,
    call::{Call, CallResult, Target},
    content,
    pause::Pause,
    progress::Progress,
    translate,
    upstream_call::{NoReply, Turn, UpstreamCall},
};
use crate::{
    audit::Outcome,
    clock::Deadline,
    upstream::{Failure, Lease},
    wire::{Json, ListKind, Method, Object, Reply, RpcError, headers},
};

/// How often a modern server may come back for more input from a legacy client.
const MOST_ROUNDS: u32 = 100;

impl Gateway {
    /// A `call` is authorized again each time before it is sent.
    pub(super) async fn forward(
        &self,
        caller: &Caller,
        mut upstream: UpstreamCall,
        mut params: Object,
        call: Option<&Call<'_>>,
    ) -> CallResult {
        let mut progress = Progress::wanted_by(&params);
        let mut has_retried = false;
        for round in 1..=MOST_ROUNDS {
            if upstream.round.is_none() {
                let mut deadline = upstream.deadline;
                let sending = async {
                    let lease = upstream.lease(caller, call).await?;
                    upstream.send(caller, &self.share_of(caller), lease, params.clone()).await;
                    Ok(())
                };
                match deadline.limit(sending).await {
                    Ok(Ok(())) => upstream.deadline = deadline,
                    Ok(Err(unsent)) => return unsent,
                    Err(_) => return upstream.failed(NoReply::Overdue),
                }
            }
            let reply = match upstream.follow(caller, &mut progress).await {
                Ok(Turn::Replied(reply)) => reply,
                Ok(Turn::Asked(question)) => {
                    return CallResult::Paused(Pause::Parked(Box::new((upstream, question))));
                }
                // The server did not take the request, so sending it again cannot run it twice.
                Err(NoReply::Server(Failure::SessionLost))
                    if !std::mem::replace(&mut has_retried, true) =>
                {
                    upstream.round = None;
                    continue;
                }
                Err(cause) => return upstream.failed(cause),
            };
            let Some((_, lease)) = upstream.round.take() else {
                unreachable!("a reply ends a round")
            };
            let was_small = !caller.is_large();
            if let Err(over) = caller.reserve_reply(&reply) {
                let error = format_args!("It has run, but its result is withheld. {over}");
                return CallResult::failed(
                    &upstream.method,
                    Outcome::Error,
                    RpcError::internal(error),
                );
            }
            if was_small && caller.is_large() {
                // Lets the endpoint move the rest of the call to a worker thread.
                tokio::task::yield_now().await;
            }
            if let Ok(result) = &reply
                && let Err(error) = translate::check_questions(result, &lease.instance().backend)
            {
                return CallResult::failed(&upstream.method, Outcome::Error, error);
            }
            match reply {
                // Nor did it take one that it refused over its headers or its version.
                Err(error) if lease.revision.is_modern() && is_our_fault(&error) => {
                    if std::mem::replace(&mut has_retried, true) {
                        return upstream.failed(Failure::Broken(error.to_string()).into());
                    }
                    Box::pin(upstream.catch_up(self, caller, &params, &error, lease)).await;
                }
                Ok(result)
                    if !caller.is_modern() && is_interim(&result, &lease, "input_required") =>
                {
                    let gathering = Box::pin(gather_input(caller, &result, round));
                    match upstream.deadline.limit(gathering).await {
                        Ok(Ok(answers)) => {
                            translate::next_round(&mut params, answers, result.get("requestState"))
                        }
                        Ok(Err(error)) => {
                            return CallResult::failed(&upstream.method, Outcome::Error, error);
                        }
                        Err(_) => return upstream.failed(NoReply::Overdue),
                    }
                    progress.iter_mut().for_each(Progress::next_round);
                }
                reply => return self.conclude(caller, &upstream, &params, reply, &lease),
            }
        }
        upstream.failed(
            Failure::Broken(format!("it asked for input {MOST_ROUNDS} times in one call")).into(),
        )
    }

    fn conclude(
        &self,
        caller: &Caller,
        upstream: &UpstreamCall,
        params: &Object,
        reply: Reply,
        lease: &Lease,
    ) -> CallResult {
        let UpstreamCall { target, method, .. } = upstream;
        let asked_uri = params.get("uri").filter(|_| *method == Method::ReadResource);
        let exposer =
            content::Exposer { gateway: self, caller, target, asked_uri, server: lease.revision };
        match reply {
            Ok(result) if is_interim(&result, lease, "input_required") => {
                CallResult::Paused(Pause::Input(result))
            }
            Ok(result) if is_interim(&result, lease, "task") && caller.is_modern() => {
                CallResult::Paused(Pause::Task {
                    result,
                    server: target.instance().backend.name.clone(),
                })
            }
            Ok(result) => {
                let outcome = if result.flag("isError") { Outcome::ToolError } else { Outcome::Ok };
                CallResult::Ended(outcome, Ok(exposer.result(method, result)))
            }
            Err(error) => match Pause::for_urls(caller, params, &error) {
                Some(pause) => CallResult::Paused(pause),
                None => CallResult::Ended(Outcome::Error, Err(exposer.error(error))),
            },
        }
    }

    /// Relays a request that is not a call: it leaves no record, and is not continued.
    pub(super) async fn ask_once(
        &self,
        caller: &Caller,
        target: &Target,
        method: Method,
        params: Object,
    ) -> Reply {
        let deadline = Deadline::after(target.seat.view.config.limits.call_time.0);
        let upstream = UpstreamCall::new(target.clone(), deadline, None, method, HeaderMap::new());
        match Box::pin(self.forward(caller, upstream, params, None)).await {
            CallResult::Ended(_, reply) => reply,
            CallResult::Paused(_) => {
                Err(RpcError::internal("The server asked for input where that is not allowed"))
            }
        }
    }
}

impl UpstreamCall {
    /// Starts the server if need be. If what it then lists has moved the target, that is followed.
    async fn lease(
        &mut self,
        caller: &Caller,
        call: Option<&Call<'_>>,
    ) -> Result<Lease, CallResult> {
        loop {
            let lease = self.target.instance().lease(caller.patron()).await;
            let lease = lease.map_err(|failure| self.failed(failure.into()))?;
            let Some(call) = call else { return Ok(lease) };
            if let Some(target) = call.authorize_again(&self.target).await? {
                self.target = target;
            }
            // It is not checked a third time, or a server that keeps changing would never be called.
            if Arc::ptr_eq(self.target.instance(), lease.instance()) {
                return call.check_state(&self.target).map(|()| lease);
            }
        }
    }

    /// Mends what made a modern server refuse the request: a stale schema, or a stale revision.
    async fn catch_up(
        &mut self,
        gateway: &Gateway,
        caller: &Caller,
        params: &Object,
        error: &RpcError,
        lease: Lease,
    ) {
        if error.is(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION) {
            return lease.renegotiate();
        }
        let _ =
            timeout(self.target.seat.view.config.limits.list_wait.0, lease.instance().refresh())
                .await;
        let (Ok(seat), Some(name)) =
            (gateway.catalog.seat(&caller.viewpoint()).await, params.text("name"))
        else {
            return;
        };
        let tool = seat.view.item(ListKind::Tools, &name);
        if let Some(headers) =
            tool.and_then(|tool| headers::for_call(&tool.header_params, params, None).ok())
        {
            self.headers = headers;
        }
    }
}

/// To a legacy server `resultType` is a field like any other, and a retry would be a second call.
fn is_interim(result: &Object, server: &Lease, kind: &str) -> bool {
    server.revision.is_modern() && result.is("resultType", kind)
}

fn is_our_fault(error: &RpcError) -> bool {
    error.is(ErrorCode::HEADER_MISMATCH) || error.is(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION)
}

/// Puts a modern server's questions to a legacy client, all at once.
async fn gather_input(caller: &Caller, interim: &Object, round: u32) -> Result<Object, RpcError> {
    let questions = interim.object("inputRequests").unwrap_or_default();
    if questions.is_empty() {
        // It only wants to be asked again.
        sleep(Duration::from_millis(50) * round).await;
    }
    let answers = questions.iter().map(|(key, question)| async move {
        let (method, params) = translate::unpack_question(question);
        let session = caller.session.as_ref().ok_or_else(|| translate::cannot_answer(&method))?;
        let answer = session.ask(method, params, &caller.outlet).await?;
        Ok::<_, RpcError>((key, Json::from(answer)))
    });
    Ok(try_join_all(answers).await?.into_iter().collect())
}
