//! What differs between revisions in requests, questions and the gateway's own results.

use rmcp::model::ErrorCode;

use crate::{
    config::{Backend, Scope},
    gateway::{Caller, content::cannot_answer},
    upstream::Lease,
    wire::{Json, Method, Object, RpcError, meta},
};

/// The error with which a legacy server says that the user must first visit some URLs.
pub const URLS_REQUIRED: ErrorCode = ErrorCode(-32042);

/// A client's `params` as this server is to get them, with `token` for its progress.
pub fn request(mut params: Object, caller: &Caller, server: &Lease, token: u64) -> Object {
    let is_modern = server.revision.is_modern();
    // The tasks of 2025-11-25 are not advertised, and a request for one is then ignored.
    params.remove("task");
    if !is_modern {
        params.remove("inputResponses");
        params.remove("requestState");
    }
    meta::edit(&mut params, |meta| {
        if meta.get(meta::PROGRESS_TOKEN).is_some() {
            meta.set(meta::PROGRESS_TOKEN, token);
        }
        if server.instance().connector.is_remote() {
            meta.remove("baggage");
        }
        if !is_modern {
            for key in [meta::VERSION, meta::CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL] {
                meta.remove(key);
            }
            return;
        }
        meta.set(meta::CAPABILITIES, relayable_capabilities(caller, server));
        if !caller.is_modern() {
            meta.set(meta::VERSION, server.revision.as_str());
            meta.set(
                meta::CLIENT_INFO,
                caller.client.info.as_ref().unwrap_or(&meta::GATEWAY_INFO).clone(),
            );
            if let Some(level) = caller.log_level() {
                meta.set(meta::LOG_LEVEL, level);
            }
        }
    });
    params
}

fn relayable_capabilities(caller: &Caller, server: &Lease) -> Object {
    let backend = &server.instance().backend;
    if backend.scope == Scope::Shared {
        return Object::new();
    }
    let mut capabilities = caller.client.capabilities.clone();
    if !backend.roots {
        capabilities.remove("roots");
    }
    if !caller.is_modern() {
        capabilities.remove("tasks");
        capabilities
            .edit("extensions", |extensions| drop(extensions.remove(meta::TASKS_EXTENSION)));
    }
    capabilities
}

/// Turns `params` into the retry that answers an `input_required` result.
pub fn next_round(params: &mut Object, answers: Object, state: Option<&Json>) {
    params.set_or_remove("inputResponses", (!answers.is_empty()).then(|| answers.into()));
    params.set_or_remove("requestState", state.cloned());
}

/// Refuses a modern result that asks what this server may not.
pub fn check_input_requests(result: &Object, server: &Backend) -> Result<(), RpcError> {
    let questions = result.object("inputRequests").unwrap_or_default();
    let mut methods = questions.iter().map(|(_, question)| unpack_input_request(question).0);
    methods
        .find(|method| !server.may_request(method))
        .map_or(Ok(()), |method| Err(cannot_answer(&method)))
}

/// One of the `inputRequests` of a modern result.
pub fn unpack_input_request(question: &Json) -> (Method, Object) {
    let question = question.object().unwrap_or_default();
    (
        Method::from(&*question.text("method").unwrap_or_default()),
        question.object("params").unwrap_or_default(),
    )
}

/// Every modern result says what it is.
pub fn completed(mut result: Object) -> Object {
    result.set_default("resultType", "complete");
    result
}

/// Names the gateway as the author of a modern result, unless its server has signed it.
pub fn signed(mut result: Object) -> Object {
    meta::edit(&mut result, |meta| meta.set_default(meta::SERVER_INFO, meta::GATEWAY_INFO.clone()));
    result
}

/// The hints for a modern result that may change at any time and depends on who asks.
pub fn uncached(result: Object) -> Object {
    result.with("ttlMs", 0).with("cacheScope", "private")
}
