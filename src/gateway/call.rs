//! A tool call, a prompt or a read: found in the view, recorded, sent on, and recorded again.

use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::json;
use tokio::time::timeout;

use super::{
    Caller, Gateway, Held,
    dispatch::check_keys,
    flight::{Flight, Landing},
    pause::Ticket,
    search::Door,
    translate,
};
use crate::{
    audit::{self, CallId, Outcome},
    catalog::{Item, Missing, Mount, Seat, View},
    telemetry,
    upstream::Instance,
    wire::{Json, ListKind, Method, Object, Reply, Request, RpcError, headers},
};

/// Where a request goes.
#[derive(Clone)]
pub(super) struct Target {
    pub seat: Arc<Seat>,
    pub index: usize,
    /// The name or URI that the server knows.
    pub original: Json,
    /// For a tool or a prompt.
    pub item: Option<Arc<Item>>,
}

impl Target {
    pub fn mount(&self) -> &Mount {
        &self.seat.view.mounts[self.index]
    }

    pub fn instance(&self) -> &Arc<Instance> {
        &self.seat.instances[self.index]
    }
}

/// A call that has passed every check.
struct Clearance {
    turn: Held,
    headers: HeaderMap,
    /// From the round before, if this one continues a paused call.
    ticket: Option<Ticket>,
}

/// What is to become of a call, decided before anything is recorded or sent.
enum Plan {
    Relay(Target, Clearance),
    Search,
    Refuse(Landing),
}

impl Gateway {
    pub(super) async fn call(self: &Arc<Self>, caller: &Caller, request: Request) -> Reply {
        let Request { method, mut params, .. } = request;
        let span = self.traces.as_ref().map(|traces| traces.begin(&method, &mut params));
        let door = self.open_door(caller, &method, &mut params);
        let key = method.subject_key().unwrap_or_default();
        let nameless = || RpcError::invalid_params(format_args!("`{key}` must be a string"));
        let subject = &*params.text(key).ok_or_else(nameless)?.into_owned();

        let mut observed = self.observe(caller, &method, subject, span);
        let plan;
        (observed.server, plan) = self.plan(caller, &method, subject, &params, door).await;
        let trace_id = telemetry::trace_id(&params);
        let record = audit::Call {
            resumes: plan.resumes(),
            user: &caller.access.user.name,
            client: &caller.client.name,
            profile: caller.access.profile.as_deref(),
            server: observed.server.as_deref(),
            method: &method,
            tool: subject,
            arguments: params.get("arguments"),
            trace_id: trace_id.as_deref(),
        };
        let entry = self.journal.begin(record).await.map_err(|unwritable| {
            observed.outcome = Outcome::Error;
            RpcError::internal(format_args!("Not sent. {unwritable}"))
        })?;

        let landing = match plan {
            Plan::Relay(target, Clearance { turn, headers, ticket }) => {
                let flight =
                    Flight::new(target, observed.began, Some(turn), method.clone(), headers);
                self.fly(caller, flight, params, ticket).await
            }
            Plan::Search => Box::pin(self.search(caller, &params)).await,
            Plan::Refuse(landing) => landing,
        };
        match landing {
            Landing::Ended(outcome, reply) => {
                let was_ok = reply.is_ok();
                let reply = caller.outlet.fit(reply);
                observed.outcome = if was_ok && reply.is_err() { Outcome::Error } else { outcome };
                entry.finish(observed.outcome, &reply).await.map_err(|unwritable| {
                    RpcError::internal(format_args!(
                        "It has run, but its result is withheld. {unwritable}"
                    ))
                })?;
                reply
            }
            Landing::Paused(pause) => {
                let result = self.pause(caller, &method, subject, entry.id(), pause);
                entry.pause();
                observed.outcome = Outcome::Paused;
                caller.outlet.fit(Ok(result))
            }
        }
    }

    /// With the name of the server that the call is for, if there is one.
    async fn plan(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
        params: &Object,
        door: Option<Door>,
    ) -> (Option<Arc<str>>, Plan) {
        if door == Some(Door::Search) {
            return (None, Plan::Search);
        }
        let limit = self.catalog.config().limits.call_time;
        let Ok(located) = timeout(limit.0, self.locate(caller, method, subject)).await else {
            let error = RpcError::internal(format_args!(
                "Not sent. Its server did not start within limits.call_time ({limit})"
            ));
            return (None, Plan::Refuse(Landing::failed(method, Outcome::Timeout, error)));
        };
        let missing = match located {
            Ok(target) => {
                let server = Some(target.instance().backend.name.clone());
                return match self.clear(caller, method, subject, params, &target, door) {
                    Ok(clearance) => (server, Plan::Relay(target, clearance)),
                    Err(landing) => (server, Plan::Refuse(landing)),
                };
            }
            Err(missing) => missing,
        };
        let error = |missing| translate::missing(caller, method, subject, missing);
        let (server, landing) = match &missing {
            Missing::Down { seat, mount, .. } => (
                Some(seat.instances[*mount].backend.name.clone()),
                Landing::failed(method, Outcome::Error, error(missing)),
            ),
            // What is hidden must look like what does not exist.
            _ if door.is_some() => (None, self.suggest(caller, subject)),
            _ => (None, Landing::Ended(Outcome::Denied, Err(error(missing)))),
        };
        (server, Plan::Refuse(landing))
    }

    /// Finds a tool, prompt or resource in the caller's view, the only place where it can be found.
    pub(super) async fn locate(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
    ) -> Result<Target, Missing> {
        let (viewpoint, patron) = (caller.viewpoint(), caller.patron());
        if *method == Method::ReadResource {
            let linker = self.links.linker(&caller.access.user, subject);
            let look = |view: &View| view.resource(subject, linker.as_deref());
            let may_have = |view: &View, mount: &Mount| {
                mount.namespace.original(subject).is_some()
                    || view.mounts.iter().all(|other| other.namespace.original(subject).is_none())
            };
            let (seat, (index, original)) =
                self.catalog.find(&viewpoint, patron, may_have, look).await?;
            return Ok(Target { seat, index, original: original.as_str().into(), item: None });
        }
        let kind = if *method == Method::CallTool { ListKind::Tools } else { ListKind::Prompts };
        let look = |view: &View| view.item(kind, subject).cloned();
        let may_have = |view: &View, mount: &Mount| !view.hides(subject) && mount.may_name(subject);
        let (mut seat, mut item) = self.catalog.find(&viewpoint, patron, may_have, look).await?;
        if seat.view.mounts[item.mount].is_provisional {
            let settling = Box::pin(self.catalog.seat_for_listing(&viewpoint, patron, kind));
            seat = settling.await.map_err(Missing::NoView)?;
            item = look(&seat.view).ok_or(Missing::Unknown)?;
        }
        Ok(Target { seat, index: item.mount, original: item.original.clone(), item: Some(item) })
    }

    fn clear(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
        params: &Object,
        target: &Target,
        door: Option<Door>,
    ) -> Result<Clearance, Landing> {
        let denied = |error| Landing::Ended(Outcome::Denied, Err(error));
        check_keys(params).map_err(denied)?;
        door.map_or(Ok(()), |door| door.admits(subject, target))?;
        let turn = self
            .quota
            .call(&caller.access.user, &target.seat.view.config.limits)
            .map_err(denied)?;
        let annotated = target.item.as_ref().map_or(&[][..], |item| &item.header_params);
        // Through a door, the client's headers mirror the door's arguments and not the tool's.
        let mirrored = caller.mirrored.as_ref().filter(|_| door.is_none());
        let headers = headers::for_call(annotated, params, mirrored).map_err(denied)?;
        let ticket = self.ticket(caller, method, subject, params).map_err(denied)?;
        let is_counted = !ticket.as_ref().is_some_and(Ticket::is_parked);
        self.permit(caller, params, target, is_counted).map_err(|why| {
            Landing::failed(method, Outcome::Denied, RpcError::invalid_params(why))
        })?;
        Ok(Clearance { turn, headers, ticket })
    }
}

impl Plan {
    fn resumes(&self) -> Option<CallId> {
        let Self::Relay(_, clearance) = self else { return None };
        clearance.ticket.as_ref().map(|ticket| ticket.call)
    }
}

impl Landing {
    /// A failure on the way to a server. For a tool it is a result, which the model gets to read.
    pub fn failed(method: &Method, outcome: Outcome, error: RpcError) -> Self {
        let as_result = || {
            let content = json!([{ "type": "text", "text": error.message() }]);
            Object::new().with("content", content).with("isError", Json::of(&true))
        };
        Self::Ended(outcome, if *method == Method::CallTool { Ok(as_result()) } else { Err(error) })
    }
}
