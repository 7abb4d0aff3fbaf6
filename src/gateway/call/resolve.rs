//! Works out what will really be sent, counts it as in flight, and finds its target in the caller's view.

use std::sync::Arc;

use super::{Call, CallResult, Route};
use crate::{
    audit::Outcome,
    catalog::{Item, Missing, Mount, Seat, View},
    gateway::{Caller, Gateway, search::MetaTool, translate},
    upstream::Instance,
    wire::{Json, ListKind, Method, RpcError},
};

/// Where a request goes.
#[derive(Clone)]
pub struct Target {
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

impl Call<'_> {
    pub(super) async fn resolve(&mut self) -> Result<Route, CallResult> {
        let (gateway, caller) = (self.gateway, self.caller);
        self.meta_tool = gateway.meta_tool(caller, &self.method, &self.subject);
        if matches!(self.meta_tool, Some(MetaTool::ReadOnly | MetaTool::Any)) {
            self.subject = MetaTool::unwrap_call(&mut self.params);
        }
        let ticket = gateway.open_ticket(caller, &self.method, &self.subject, &mut self.params);
        self.ticket = ticket.map_err(CallResult::denied)?;
        self.is_answer = self.ticket.as_ref().is_some_and(|it| it.is_answered_by(&self.params));
        // Before anything that may wait, such as for a server to start.
        if !self.is_answer {
            self.permit = Some(self.share.begin_call().map_err(CallResult::denied)?);
        }
        if self.meta_tool == Some(MetaTool::Search) {
            return Ok(Route::Search);
        }

        let locating = self.deadline.limit(gateway.locate(caller, &self.method, &self.subject));
        let target = match locating.await.map_err(|_| self.too_slow())? {
            Ok(target) => target,
            Err(Missing::Unknown) if self.meta_tool.is_some() => return Ok(Route::Unknown),
            Err(missing) => {
                if let Missing::Down { seat, mount, .. } = &missing {
                    self.server = Some(seat.instances[*mount].backend.name.clone());
                }
                return Err(self.not_found(missing));
            }
        };
        self.server = Some(target.instance().backend.name.clone());
        Ok(Route::Server(target))
    }

    /// What is hidden must look like what does not exist.
    pub(super) fn not_found(&self, missing: Missing) -> CallResult {
        let is_down = matches!(missing, Missing::Down { .. });
        let error = translate::missing(self.caller, &self.method, &self.subject, missing);
        match is_down {
            true => CallResult::failed(&self.method, Outcome::Error, error),
            false => CallResult::denied(error),
        }
    }

    fn too_slow(&self) -> CallResult {
        let limit = self.gateway.catalog.config().limits.call_time;
        let error = RpcError::internal(format_args!(
            "Not sent. Its server did not start within limits.call_time ({limit})"
        ));
        CallResult::failed(&self.method, Outcome::Timeout, error)
    }
}

impl Gateway {
    /// Finds a tool, prompt or resource in the caller's view, the only place where it can be found.
    pub(in crate::gateway) async fn locate(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
    ) -> Result<Target, Missing> {
        let (viewpoint, patron) = (caller.viewpoint(), caller.patron());
        if *method == Method::ReadResource {
            let linker = self.links.get(&caller.access.user, &blake3::hash(subject.as_bytes()));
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
        let look = |view: &View| view.item(kind, subject).map(|item| (item.mount, item.clone()));
        let may_have = |view: &View, mount: &Mount| !view.hides(subject) && mount.may_name(subject);
        let (mut seat, (mut index, mut item)) =
            self.catalog.find(&viewpoint, patron, may_have, look).await?;
        if seat.view.mounts[index].is_provisional {
            let settling = Box::pin(self.catalog.seat_for_listing(&viewpoint, patron, kind));
            seat = settling.await.map_err(Missing::NoView)?;
            (index, item) = look(&seat.view).ok_or(Missing::Unknown)?;
        }
        Ok(Target { seat, index, original: item.original.clone(), item: Some(item) })
    }
}
