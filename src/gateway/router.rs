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

/// Where a request goes.
#[derive(Clone)]
pub struct Target {
    pub bound: Arc<BoundView>,
    pub index: usize,
    /// The name or URI that the server knows.
    pub original: Json,
    /// For a tool or a prompt.
    pub item: Option<Arc<Item>>,
}

impl Target {
    pub fn mount(&self) -> &Mount {
        &self.bound.view.mounts[self.index]
    }

    pub fn instance(&self) -> &Arc<Instance> {
        &self.bound.instances[self.index]
    }
}

pub struct Router {
    pub catalog: Arc<Catalog>,
    /// The server that last gave a user a link without a prefix, by the digest of the link's URI.
    links: RecentMap<blake3::Hash, Arc<str>>,
}

impl Router {
    pub fn new(catalog: &Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { catalog: catalog.clone(), links: RecentMap::default() })
    }

    /// Remembers which server gave out this URI, so that a later read of it goes to that server.
    pub fn remember_link(&self, caller: &Caller, uri: &str, mount: &Mount) {
        let server = mount.server.backend.name.clone();
        self.links.insert(caller.user(), blake3::hash(uri.as_bytes()), server);
    }

    /// Like [`Self::locate`], with the error that the client is to get.
    pub async fn locate_or_refuse(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
    ) -> Result<Target, RpcError> {
        let target = self.locate(caller, method, subject).await;
        target.map_err(|missing| not_found(caller, method, subject, missing))
    }

    /// Finds a tool, prompt or resource in the caller's view, the only place where it can be found.
    pub async fn locate(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
    ) -> Result<Target, LookupError> {
        let selector = &caller.selector;
        if *method == Method::ReadResource {
            let linker = self.links.get(caller.user(), &blake3::hash(subject.as_bytes()));
            let look = |view: &View| view.resource(subject, linker.as_deref());
            let may_have = |view: &View, mount: &Mount| {
                mount.namespace.original(subject).is_some()
                    || view.mounts.iter().all(|other| other.namespace.original(subject).is_none())
            };
            let (bound, (index, original)) = self.catalog.find(selector, may_have, look).await?;
            return Ok(Target { bound, index, original: original.as_str().into(), item: None });
        }
        let kind = if *method == Method::CallTool { ListKind::Tools } else { ListKind::Prompts };
        let look = |view: &View| view.item(kind, subject).map(|item| (item.mount, item.clone()));
        let may_have = |view: &View, mount: &Mount| !view.hides(subject) && mount.may_name(subject);
        let (mut bound, (mut index, mut item)) =
            self.catalog.find(selector, may_have, look).await?;
        if bound.view.mounts[index].is_provisional {
            let settling = Box::pin(self.catalog.bind_for_listing(selector, kind));
            bound = settling.await.map_err(LookupError::NoView)?;
            (index, item) = look(&bound.view).ok_or(LookupError::Unknown)?;
        }
        Ok(Target { bound, index, original: item.original.clone(), item: Some(item) })
    }
}

/// The error for a subject that was not found. A hidden one gets the same as one that does not exist.
pub fn not_found(
    caller: &Caller,
    method: &Method,
    subject: &str,
    missing: LookupError,
) -> RpcError {
    let shown = &subject[..subject.floor_char_boundary(1000)];
    match (missing, method) {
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
            let code = if caller.is_modern() {
                ErrorCode::INVALID_PARAMS
            } else {
                ErrorCode::RESOURCE_NOT_FOUND
            };
            RpcError::new(code, "Resource not found").with_data(json!({ "uri": shown }))
        }
    }
}
