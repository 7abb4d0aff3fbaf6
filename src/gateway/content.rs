//! A server's reply as its caller is to get it: URIs in the server's namespace, and nothing that
//! the caller's revision lacks. All else keeps its bytes.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use rmcp::model::ErrorCode;

use super::{Caller, Gateway, call::Target, pause::URLS_REQUIRED, translate};
use crate::wire::{Json, Method, Object, Revision, RpcError, meta};

pub(super) struct Exposer<'a> {
    pub gateway: &'a Gateway,
    pub caller: &'a Caller,
    pub target: &'a Target,
    /// In a read, the URI as the client spelled it.
    pub asked_uri: Option<&'a Json>,
    pub server: Revision,
}

impl Exposer<'_> {
    pub fn result(&self, method: &Method, mut result: Object) -> Object {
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
        match (self.server.is_modern(), self.caller.is_modern()) {
            (false, false) => result,
            (false, true) => {
                result.set("resultType", "complete");
                translate::signed(if is_read { translate::uncached(result) } else { result })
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

    /// The content of a tool's result.
    pub fn content(&self, result: &mut Object) {
        static URI_KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""uri""#));
        let client = self.caller.client.revision;
        let lacks_block_types = client < self.server.min(Revision::V2025_06_18);
        // Searching is many times faster than parsing, and most results hold no URI.
        let may_hold_uri = || {
            result.get("content").is_some_and(|content| URI_KEY.find(content.as_bytes()).is_some())
        };
        if lacks_block_types || may_hold_uri() {
            result.edit_each("content", |block| self.block(block));
        }

        let Some(structured) =
            result.get("structuredContent").filter(|_| client < self.server).cloned()
        else {
            return;
        };
        let is_invalid = !structured.is_object() && self.server.is_modern();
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
        if self.caller.client.revision < self.server {
            fit_block(block, self.caller.client.revision);
        }
    }

    fn expose_uri(&self, holder: &mut Object) {
        let Some(uri) = holder.text("uri").map(String::from) else { return };
        if let Some(asked) =
            self.asked_uri.filter(|_| self.target.original.text().as_deref() == Some(&uri))
        {
            return holder.set("uri", asked.clone());
        }
        let mount = self.target.mount();
        match mount.namespace.expose(&uri) {
            exposed if exposed == uri => self.gateway.links.insert(
                &self.caller.access.user,
                blake3::hash(uri.as_bytes()),
                mount.server.backend.name.clone(),
            ),
            exposed => holder.set("uri", &*exposed),
        }
    }

    pub fn error(&self, mut error: RpcError) -> RpcError {
        error.0.edit("data", |data| self.expose_uri(data));
        let names_resource = || {
            self.asked_uri.is_some() && error.0.object("data").is_some_and(|data| data.has("uri"))
        };
        let code = match (error.code(), self.server.is_modern(), self.caller.is_modern()) {
            (Some(ErrorCode::RESOURCE_NOT_FOUND), false, true) => ErrorCode::INVALID_PARAMS,
            (Some(ErrorCode::INVALID_PARAMS), true, false) if names_resource() => {
                ErrorCode::RESOURCE_NOT_FOUND
            }
            (Some(URLS_REQUIRED), false, true) => ErrorCode::INTERNAL_ERROR,
            _ => return error,
        };
        if let Some(uri) = self.asked_uri {
            error.0.set_default("data", Object::new().with("uri", uri.clone()));
        }
        RpcError(error.0.with("code", Json::of(&code)))
    }
}

/// Turns a block of a type that came after the client's revision into text.
pub(super) fn fit_block(block: &mut Object, client: Revision) {
    let text = match block.text("type").as_deref() {
        Some("audio") if client < Revision::V2025_03_26 => {
            let kind = block.text("mimeType").unwrap_or_default();
            format!("[Audio ({kind}), which MCP {client} cannot carry]")
        }
        Some("resource_link") if client < Revision::V2025_06_18 => block.to_json().to_string(),
        _ => return,
    };
    *block = text_block(&text);
}

pub(super) fn text_block(text: &str) -> Object {
    Object::new().with("type", "text").with("text", text)
}
