//! Turns a server's final reply into the client's. Interim results and notifications do not pass
//! here.
//!
//! URIs get the server's prefix, and content that the client's revision does not support is
//! replaced. Everything else keeps its exact bytes.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use rmcp::model::ErrorCode;

use super::translate::{self, URLS_REQUIRED};
use crate::{
    audit::Outcome,
    gateway::{
        Caller,
        content::{fit_block, text_block},
        router::{Router, Target},
    },
    wire::{Json, Method, Object, Reply, Revision, RpcError, meta},
};

/// A reply as the server has sent it. It can be read only through [`Self::filter`].
pub(crate) struct ServerReply {
    reply: Reply,
    target: Target,
    revision: Revision,
}

impl ServerReply {
    pub(super) fn new(reply: Reply, target: Target, revision: Revision) -> Self {
        Self { reply, target, revision }
    }

    /// Returns the outcome, the reply for the client, and the target that has replied. `method` and
    /// `params` are those of the client's request.
    pub(crate) fn filter(
        self,
        router: &Router,
        caller: &Caller,
        method: &Method,
        params: &Object,
    ) -> (Outcome, Reply, Target) {
        let Self { reply, target, revision: server_revision } = self;
        let outcome = match &reply {
            Ok(result) if result.flag("isError") => Outcome::ToolError,
            Ok(_) => Outcome::Ok,
            Err(_) => Outcome::Error,
        };
        let requested_uri = params.get("uri").filter(|_| *method == Method::ReadResource);
        let filter =
            ResultFilter { router, caller, target: &target, requested_uri, server_revision };
        let reply =
            reply.map(|result| filter.result(method, result)).map_err(|it| filter.error(it));
        (outcome, reply, target)
    }
}

/// Filters the tool's result within the status of a task.
pub(super) fn filter_task(router: &Router, caller: &Caller, target: &Target, status: &mut Object) {
    let filter = ResultFilter {
        router,
        caller,
        target,
        requested_uri: None,
        server_revision: Revision::MODERN,
    };
    status.edit("result", |result| filter.content(result));
}

/// Converts one reply for one client.
struct ResultFilter<'a> {
    router: &'a Router,
    caller: &'a Caller,
    target: &'a Target,
    /// In a read, the URI as the client spelled it.
    requested_uri: Option<&'a Json>,
    server_revision: Revision,
}

impl ResultFilter<'_> {
    fn result(&self, method: &Method, mut result: Object) -> Object {
        match method {
            Method::CallTool => self.content(&mut result),
            Method::GetPrompt => result.edit_each("messages", |message| {
                message.edit("content", |block| self.block(block))
            }),
            Method::ReadResource => {
                result.edit_each("contents", |contents| self.expose_uri(contents))
            }
            _ => {}
        }
        let is_read = *method == Method::ReadResource;
        match (self.server_revision.is_modern(), self.caller.is_modern()) {
            (false, false) => result,
            (false, true) => {
                result.set("resultType", "complete");
                translate::with_server_info(if is_read {
                    translate::uncached(result)
                } else {
                    result
                })
            }
            // Another user, or another profile, may not be allowed to read it.
            (true, true) if is_read => result.with("cacheScope", "private"),
            (true, true) => result,
            (true, false) => {
                result.remove("resultType");
                if is_read {
                    result.remove("ttlMs");
                    result.remove("cacheScope");
                }
                meta::edit(&mut result, |meta| drop(meta.remove(meta::SERVER_INFO)));
                result
            }
        }
    }

    /// Filters the content of a tool's result.
    fn content(&self, result: &mut Object) {
        static URI_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""uri""#));
        let client = self.caller.client.revision;
        let lacks_block_types = client < self.server_revision.min(Revision::V2025_06_18);
        // Searching is many times faster than parsing, and most results hold no URI.
        let may_hold_uri = || {
            result.get("content").is_some_and(|content| URI_KEY.find(content.as_bytes()).is_some())
        };
        if lacks_block_types || may_hold_uri() {
            result.edit_each("content", |block| self.block(block));
        }

        let structured = result.get("structuredContent").filter(|_| client < self.server_revision);
        let Some(structured) = structured.cloned() else { return };
        let is_invalid = !structured.is_object() && self.server_revision.is_modern();
        if is_invalid {
            result.remove("structuredContent");
        }
        if (is_invalid || lacks_block_types) && result.items("content").is_empty() {
            result.set("content", Json::array([text_block(structured.as_str())]));
        }
    }

    fn block(&self, block: &mut Object) {
        match block.text("type").as_deref() {
            Some("resource_link") => self.expose_uri(block),
            Some("resource") => block.edit("resource", |resource| self.expose_uri(resource)),
            _ => {}
        }
        if self.caller.client.revision < self.server_revision {
            fit_block(block, self.caller.client.revision);
        }
    }

    /// Replaces the `uri` member of `object` with the URI that the client knows.
    fn expose_uri(&self, object: &mut Object) {
        let Some(uri) = object.text("uri").map(String::from) else { return };
        if let Some(requested) = self.requested_uri
            && self.target.original.text().as_deref() == Some(&uri)
        {
            return object.set("uri", requested.clone());
        }
        let mount = self.target.mount();
        match mount.namespace.expose(&uri) {
            exposed if exposed == uri => self.router.remember_link(self.caller, &uri, mount),
            exposed => object.set("uri", &*exposed),
        }
    }

    /// Converts an error's URI and code for the client.
    fn error(&self, mut error: RpcError) -> RpcError {
        error.0.edit("data", |data| self.expose_uri(data));
        let names_resource = || {
            self.requested_uri.is_some()
                && error.0.object("data").is_some_and(|data| data.has("uri"))
        };
        let code = match (error.code(), self.server_revision.is_modern(), self.caller.is_modern()) {
            (Some(ErrorCode::RESOURCE_NOT_FOUND), false, true) => ErrorCode::INVALID_PARAMS,
            (Some(ErrorCode::INVALID_PARAMS), true, false) if names_resource() => {
                ErrorCode::RESOURCE_NOT_FOUND
            }
            (Some(URLS_REQUIRED), false, true) => ErrorCode::INTERNAL_ERROR,
            _ => return error,
        };
        if let Some(uri) = self.requested_uri {
            error.0.set_default("data", Object::new().with("uri", uri.clone()));
        }
        RpcError(error.0.with("code", Json::of(&code)))
    }
}
