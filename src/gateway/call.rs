//! A tool call, a prompt or a read: found in the view, recorded, sent on, and recorded again.

use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Caller, Gateway, Held,
    dispatch::check_keys,
    flight::{Flight, Landing},
    pause::Ticket,
    translate,
};
use crate::{
    audit::{self, Outcome},
    catalog::{Item, Missing, Mount, Seat, View},
    upstream::Instance,
    wire::{Json, ListKind, Method, Object, Reply, Request, RpcError, headers, meta},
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

impl Gateway {
    pub(super) async fn call(self: &Arc<Self>, caller: &Caller, request: Request) -> Reply {
        let Request { method, params, .. } = request;
        let began = Instant::now();
        let key = method.subject_key().unwrap_or_default();
        let subject = params
            .text(key)
            .ok_or_else(|| RpcError::invalid_params(format_args!("`{key}` must be a string")))?
            .into_owned();

        let target = self.locate(caller, &method, &subject).await;
        let server = match &target {
            Ok(target) => Some(target.mount().server.clone()),
            Err(Missing::Down { seat, mount, .. }) => Some(seat.view.mounts[*mount].server.clone()),
            Err(_) => None,
        };
        let cleared = match target {
            Ok(target) => self
                .clear(caller, &method, &subject, &params, &target)
                .map(|clearance| (target, clearance)),
            Err(missing) => Err(refuse_missing(caller, &method, &subject, missing)),
        };

        let entry = self
            .journal
            .begin(audit::Call {
                resumes: cleared
                    .as_ref()
                    .ok()
                    .and_then(|(_, clearance)| Some(clearance.ticket.as_ref()?.call)),
                user: &caller.access.user.name,
                client: &caller.client.name,
                profile: caller.access.profile.as_deref(),
                server: server.as_ref().map(|server| server.name()),
                method: &method,
                tool: &subject,
                arguments: params.get("arguments"),
                trace_id: trace_id(&params).as_deref(),
            })
            .await;
        let entry = entry
            .map_err(|unwritable| RpcError::internal(format_args!("Not sent. {unwritable}")))?;

        let landing = match cleared {
            Ok((target, Clearance { turn, headers, ticket })) => {
                let flight = Flight::new(target, Some(turn), method.clone(), headers);
                self.fly(caller, flight, params, ticket).await
            }
            Err(landing) => landing,
        };
        let (outcome, reply) = match landing {
            Landing::Ended(outcome, reply) => {
                let was_ok = reply.is_ok();
                let reply = caller.outlet.fit(reply);
                let outcome = if was_ok && reply.is_err() { Outcome::Error } else { outcome };
                let recorded = entry.finish(outcome, &reply).await;
                let withheld = |unwritable| {
                    RpcError::internal(format_args!(
                        "It has run, but its result is withheld. {unwritable}"
                    ))
                };
                (outcome, recorded.map_err(withheld).and(reply))
            }
            Landing::Paused(pause) => {
                let result = self.pause(caller, &method, &subject, entry.id(), pause);
                entry.pause();
                (Outcome::Paused, caller.outlet.fit(Ok(result)))
            }
        };
        let tool = &*self.journal.redact(&subject, 200);
        tracing::info!(target: "call", tool, duration_us = began.elapsed().as_micros() as u64, outcome = outcome.as_str());
        reply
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
        let (seat, item) = self.catalog.find(&viewpoint, patron, may_have, look).await?;
        Ok(Target { seat, index: item.mount, original: item.original.clone(), item: Some(item) })
    }

    fn clear(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
        params: &Object,
        target: &Target,
    ) -> Result<Clearance, Landing> {
        let denied = |error| Landing::Ended(Outcome::Denied, Err(error));
        check_keys(params).map_err(denied)?;
        let turn = self
            .quota
            .call(&caller.access.user, &target.seat.view.config.limits)
            .map_err(denied)?;
        let annotated = target.item.as_ref().map_or(&[][..], |item| &item.header_params);
        let headers =
            headers::for_call(annotated, params, caller.mirrored.as_ref()).map_err(denied)?;
        let ticket = self.ticket(caller, method, subject, params).map_err(denied)?;
        let is_counted = !ticket.as_ref().is_some_and(Ticket::is_parked);
        self.permit(caller, params, target, is_counted).map_err(|why| {
            Landing::failed(method, Outcome::Denied, RpcError::invalid_params(why))
        })?;
        Ok(Clearance { turn, headers, ticket })
    }
}

fn refuse_missing(caller: &Caller, method: &Method, subject: &str, missing: Missing) -> Landing {
    match missing {
        Missing::Down { .. } => Landing::failed(
            method,
            Outcome::Error,
            translate::missing(caller, method, subject, missing),
        ),
        // What is hidden must look like what does not exist.
        _ => Landing::Ended(
            Outcome::Denied,
            Err(translate::missing(caller, method, subject, missing)),
        ),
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

fn trace_id(params: &Object) -> Option<String> {
    let meta = params.object(meta::META)?;
    let id = meta.text("traceparent")?.split('-').nth(1)?.to_owned();
    (id.len() == 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(id)
}
