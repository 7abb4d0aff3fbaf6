//! Converts requests, input requests and the gateway's own results between revisions.

use rmcp::model::ErrorCode;

use crate::{
    config::{Backend, Scope},
    gateway::{Caller, content::cannot_answer},
    upstream::Lease,
    wire::{Json, Method, Object, RpcError, meta},
};

/// The error with which a legacy server says that the user must first visit some URLs.
pub(crate) const URLS_REQUIRED: ErrorCode = ErrorCode(-32042);

/// Converts a client's `params` for this server. `token` replaces the client's progress token.
pub(crate) fn request(mut params: Object, caller: &Caller, server: &Lease, token: u64) -> Object {
    let is_modern = server.revision.is_modern();
    // The gateway does not advertise the tasks of 2025-11-25, so it ignores a request for one.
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
            let info = caller.client.info.as_ref().unwrap_or(&meta::GATEWAY_INFO);
            meta.set(meta::CLIENT_INFO, info.clone());
            if let Some(level) = caller.log_level() {
                meta.set(meta::LOG_LEVEL, level);
            }
        }
    });
    params
}

/// Returns the client's capabilities that this server may use. A shared server gets none.
fn relayable_capabilities(caller: &Caller, server: &Lease) -> Object {
    let backend = &server.instance().backend;
    if backend.scope == Scope::Shared {
        return Object::new();
    }
    let mut capabilities = caller.client.capabilities.clone();
    if !backend.roots {
        capabilities.remove("roots");
    } else if server.link.context.project_roots.is_some() {
        capabilities.set_default("roots", Object::new());
    }
    if !caller.is_modern() {
        capabilities.remove("tasks");
        capabilities
            .edit("extensions", |extensions| drop(extensions.remove(meta::TASKS_EXTENSION)));
    }
    capabilities
}

/// Turns `params` into the retry that answers an `input_required` result.
pub(crate) fn next_round(params: &mut Object, answers: Object, state: Option<&Json>) {
    params.set_or_remove("inputResponses", (!answers.is_empty()).then(|| answers.into()));
    params.set_or_remove("requestState", state.cloned());
}

/// Answers the requests for roots in an `input_required` result, for a client that has none. Returns
/// whether they were the only requests: `params` are then those of the retry. Otherwise they are
/// removed from `result`, and the server asks again once the client has answered the others.
pub(crate) fn answer_roots(result: &mut Object, params: &mut Object, roots: &Object) -> bool {
    let requests = result.object("inputRequests").unwrap_or_default();
    let (mut answers, mut others) =
        (params.object("inputResponses").unwrap_or_default(), Object::new());
    for (key, request) in requests.iter() {
        match unpack_input_request(request).0 {
            Method::ListRoots => answers.set(key, roots.clone()),
            _ => others.set(key, request.clone()),
        }
    }
    let is_answered = others.is_empty() && !requests.is_empty();
    if is_answered {
        next_round(params, answers, result.get("requestState"));
    } else if !others.is_empty() {
        result.set("inputRequests", others);
    }
    is_answered
}

/// Refuses a modern result with an input request that this server is not allowed to make.
pub(crate) fn check_input_requests(result: &Object, server: &Backend) -> Result<(), RpcError> {
    let requests = result.object("inputRequests").unwrap_or_default();
    let mut methods = requests.iter().map(|(_, request)| unpack_input_request(request).0);
    let forbidden = methods.find(|method| !server.may_request(method));
    forbidden.map_or(Ok(()), |method| Err(cannot_answer(&method)))
}

/// Returns the method and `params` of one of the `inputRequests` of a modern result.
pub(crate) fn unpack_input_request(request: &Json) -> (Method, Object) {
    let request = request.object().unwrap_or_default();
    let method = Method::from(&*request.text("method").unwrap_or_default());
    (method, request.object("params").unwrap_or_default())
}

/// Adds the default `resultType`, which every modern result must have.
pub(crate) fn with_result_type(mut result: Object) -> Object {
    result.set_default("resultType", "complete");
    result
}

/// Adds the gateway's `serverInfo` to a modern result, unless the result has its server's.
pub(crate) fn with_server_info(mut result: Object) -> Object {
    meta::edit(&mut result, |meta| meta.set_default(meta::SERVER_INFO, meta::GATEWAY_INFO.clone()));
    result
}

/// Adds the cache hints for a modern result that may change at any time and depends on the caller.
pub(crate) fn uncached(result: Object) -> Object {
    result.with("ttlMs", 0).with("cacheScope", "private")
}
