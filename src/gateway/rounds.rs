//! Seeing a request through, over as many rounds as the two eras need.

use std::time::Duration;

use axum::http::HeaderMap;
use futures_util::future::try_join_all;
use rmcp::model::ErrorCode;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{
    Caller, Gateway,
    call::Target,
    content,
    flight::{Flight, Landing, Mishap, Turn},
    pause::{Pause, Ticket},
    progress::Progress,
    translate,
};
use crate::{
    audit::Outcome,
    upstream::{Failure, Lease},
    wire::{Json, ListKind, Method, Object, Reply, RpcError, headers},
};

/// How often a modern server may come back for more input from a legacy client.
const MOST_ROUNDS: u32 = 100;

impl Gateway {
    pub(super) async fn fly(
        &self,
        caller: &Caller,
        mut flight: Flight,
        mut params: Object,
        ticket: Option<Ticket>,
    ) -> Landing {
        if let Some(landing) = self.resume(&mut flight, &mut params, ticket) {
            return landing;
        }
        let mut progress = Progress::wanted_by(&params);
        let mut has_retried = false;
        for round in 1..=MOST_ROUNDS {
            let turn = async {
                if flight.leg.is_none() {
                    let taking_off =
                        timeout_at(flight.deadline, flight.take_off(caller, params.clone()));
                    taking_off.await.map_err(|_| Mishap::Overdue)??;
                }
                flight.follow(caller, &mut progress).await
            };
            let reply = match turn.await {
                Ok(Turn::Replied(reply)) => reply,
                Ok(Turn::Asked(question)) => {
                    return Landing::Paused(Pause::Parked(Box::new((flight, question))));
                }
                // The server did not take the request, so sending it again cannot run it twice.
                Err(Mishap::Server(Failure::SessionLost))
                    if !std::mem::replace(&mut has_retried, true) =>
                {
                    flight.leg = None;
                    continue;
                }
                Err(mishap) => return flight.failed(mishap),
            };
            let Some((_, lease)) = flight.leg.take() else { unreachable!("a reply ends a leg") };
            if let Ok(result) = &reply
                && let Err(error) = translate::check_questions(result, &lease.instance().backend)
            {
                return Landing::failed(&flight.method, Outcome::Error, error);
            }
            match reply {
                // Nor did it take one that it refused over its headers or its version.
                Err(error) if lease.revision.is_modern() && is_our_fault(&error) => {
                    if std::mem::replace(&mut has_retried, true) {
                        return flight.failed(Failure::Broken(error.to_string()).into());
                    }
                    Box::pin(flight.catch_up(self, caller, &params, &error, lease)).await;
                }
                Ok(result)
                    if !caller.is_modern() && is_interim(&result, &lease, "input_required") =>
                {
                    match timeout_at(
                        flight.deadline,
                        Box::pin(gather_input(caller, &result, round)),
                    )
                    .await
                    {
                        Ok(Ok(answers)) => {
                            translate::next_round(&mut params, answers, result.get("requestState"))
                        }
                        Ok(Err(error)) => {
                            return Landing::failed(&flight.method, Outcome::Error, error);
                        }
                        Err(_) => return flight.failed(Mishap::Overdue),
                    }
                    progress.iter_mut().for_each(Progress::next_round);
                }
                reply => return self.land(caller, &flight, &params, reply, &lease),
            }
        }
        flight.failed(
            Failure::Broken(format!("it asked for input {MOST_ROUNDS} times in one call")).into(),
        )
    }

    fn land(
        &self,
        caller: &Caller,
        flight: &Flight,
        params: &Object,
        reply: Reply,
        lease: &Lease,
    ) -> Landing {
        let Flight { target, method, .. } = flight;
        let asked_uri = params.get("uri").filter(|_| *method == Method::ReadResource);
        let exposer =
            content::Exposer { gateway: self, caller, target, asked_uri, server: lease.revision };
        match reply {
            Ok(result) if is_interim(&result, lease, "input_required") => {
                Landing::Paused(Pause::Input(result))
            }
            Ok(result) if is_interim(&result, lease, "task") && caller.is_modern() => {
                Landing::Paused(Pause::Task {
                    result,
                    server: target.instance().backend.name.clone(),
                })
            }
            Ok(result) => {
                let outcome = if result.flag("isError") { Outcome::ToolError } else { Outcome::Ok };
                Landing::Ended(outcome, Ok(exposer.result(method, result)))
            }
            Err(error) => match Pause::for_urls(caller, params, &error) {
                Some(pause) => Landing::Paused(pause),
                None => Landing::Ended(Outcome::Error, Err(exposer.error(error))),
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
        match Box::pin(self.fly(
            caller,
            Flight::new(target.clone(), Instant::now(), None, method, HeaderMap::new()),
            params,
            None,
        ))
        .await
        {
            Landing::Ended(_, reply) => reply,
            Landing::Paused(_) => {
                Err(RpcError::internal("The server asked for input where that is not allowed"))
            }
        }
    }
}

impl Flight {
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
            (gateway.catalog.seat(&caller.viewpoint()), params.text("name"))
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
    Ok(try_join_all(answers)
        .await?
        .into_iter()
        .fold(Object::new(), |all, (key, answer)| all.with(key, answer)))
}
