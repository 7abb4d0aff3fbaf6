//! Finds the server for a tool, a prompt or a resource.

use std::sync::Arc;

use rmcp::model::ErrorCode;
use serde_json::json;

use super::{Caller, RecentMap};
use crate::{
    catalog::{BoundView, Catalog, Item, LookupError, Mount, View},
    upstream::Instance,
    wire::{Json, ListKind, Method, RpcError},
};

/// The server that a request goes to, and what the request is about.
#[derive(Clone)]
pub(crate) struct Target {
    pub bound: Arc<BoundView>,
    /// The server's position among the mounts and the instances of `bound`.
    pub index: usize,
    /// The name or URI that the server knows.
    pub original: Json,
    /// The tool or prompt. It is `None` for a resource.
    pub item: Option<Arc<Item>>,
}

impl Target {
    pub(crate) fn mount(&self) -> &Mount {
        &self.bound.view.mounts[self.index]
    }

    pub(crate) fn instance(&self) -> &Arc<Instance> {
        &self.bound.instances[self.index]
    }
}

/// Finds the target of a request in the caller's view.
pub(crate) struct Router {
    pub catalog: Arc<Catalog>,
    /// For each URI without a prefix, the server that last sent it to the user as a link. The key
    /// is the digest of the URI.
    uri_servers: RecentMap<blake3::Hash, Arc<str>>,
}

impl Router {
    pub(crate) fn new(catalog: &Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { catalog: catalog.clone(), uri_servers: RecentMap::default() })
    }

    /// Remembers which server sent this URI, so that a later read of it goes to that server.
    pub(crate) fn remember_link(&self, caller: &Caller, uri: &str, mount: &Mount) {
        let server = mount.server.backend.name.clone();
        self.uri_servers.insert(caller.user(), blake3::hash(uri.as_bytes()), server);
    }

    /// Like [`Self::locate`], but fails with the error for the client.
    pub(crate) async fn locate_or_refuse(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
    ) -> Result<Target, RpcError> {
        let target = self.locate(caller, method, subject).await;
        target.map_err(|cause| not_found(caller, method, subject, cause))
    }

    /// Finds a tool, prompt or resource in the caller's view. There is no other way to reach one.
    pub(crate) async fn locate(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
    ) -> Result<Target, LookupError> {
        let selector = &caller.selector;
        if *method == Method::ReadResource {
            let linked_by = self.uri_servers.get(caller.user(), &blake3::hash(subject.as_bytes()));
            let lookup = |view: &View| view.resource(subject, linked_by.as_deref());
            let may_have = |view: &View, mount: &Mount| {
                mount.namespace.original(subject).is_some()
                    || view.mounts.iter().all(|other| other.namespace.original(subject).is_none())
            };
            let (bound, (index, original)) = self.catalog.find(selector, may_have, lookup).await?;
            return Ok(Target { bound, index, original: original.as_str().into(), item: None });
        }
        let kind = if *method == Method::CallTool { ListKind::Tools } else { ListKind::Prompts };
        let lookup = |view: &View| view.item(kind, subject).map(|item| (item.mount, item.clone()));
        let may_have = |view: &View, mount: &Mount| !view.hides(subject) && mount.may_name(subject);
        let (mut bound, (mut index, mut item)) =
            self.catalog.find(selector, may_have, lookup).await?;
        if bound.view.mounts[index].is_provisional {
            let listing = Box::pin(self.catalog.bind_for_listing(selector, kind));
            bound = listing.await.map_err(LookupError::NoView)?;
            (index, item) = lookup(&bound.view).ok_or(LookupError::Unknown)?;
        }
        Ok(Target { bound, index, original: item.original.clone(), item: Some(item) })
    }
}

/// Returns the error for a subject that was not found. A hidden subject gets the same error as one
/// that does not exist.
pub(crate) fn not_found(
    caller: &Caller,
    method: &Method,
    subject: &str,
    cause: LookupError,
) -> RpcError {
    let shown = &subject[..subject.floor_char_boundary(1000)];
    match (cause, method) {
        (LookupError::NoView(error), _) => error,
        (LookupError::Down { bound, mount, failure }, _) => {
            bound.instances[mount].unavailable(&failure)
        }
        (LookupError::Unknown, Method::CallTool) => {
            RpcError::invalid_params(format_args!("Unknown tool: {shown}"))
        }
        (LookupError::Unknown, Method::GetPrompt) => {
            RpcError::invalid_params(format_args!("Unknown prompt: {shown}"))
        }
        (LookupError::Unknown, _) => {
            let code = match caller.is_modern() {
                true => ErrorCode::INVALID_PARAMS,
                false => ErrorCode::RESOURCE_NOT_FOUND,
            };
            RpcError::new(code, "Resource not found").with_data(json!({ "uri": shown }))
        }
    }
}
