//! What differs between revisions in requests, questions and the gateway's own results.

use rmcp::model::ErrorCode;
use serde_json::json;

use super::{Caller, content};
use crate::{
    catalog::Missing,
    config::{Backend, Scope},
    upstream::Lease,
    wire::{Json, Method, Object, Revision, RpcError, meta},
};

/// A client's `params` as this server is to get them, with `token` for its progress.
pub(super) fn request(mut params: Object, caller: &Caller, server: &Lease, token: u64) -> Object {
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
        if server.instance().is_remote() {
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
pub(super) fn next_round(params: &mut Object, answers: Object, state: Option<&Json>) {
    params.set_or_remove("inputResponses", (!answers.is_empty()).then(|| answers.into()));
    params.set_or_remove("requestState", state.cloned());
}

/// Refuses a modern result that asks what this server may not.
pub(super) fn check_questions(result: &Object, server: &Backend) -> Result<(), RpcError> {
    let questions = result.object("inputRequests").unwrap_or_default();
    let mut methods = questions.iter().map(|(_, question)| unpack_question(question).0);
    methods
        .find(|method| !server.may_ask(method))
        .map_or(Ok(()), |method| Err(cannot_answer(&method)))
}

/// One of the `inputRequests` of a modern result.
pub(super) fn unpack_question(question: &Json) -> (Method, Object) {
    let question = question.object().unwrap_or_default();
    (
        Method::from(&*question.text("method").unwrap_or_default()),
        question.object("params").unwrap_or_default(),
    )
}

/// Fits a server's question to the client's revision.
pub(super) fn question(method: &Method, params: &mut Object, client: Revision) {
    match method {
        Method::Elicit if client.is_modern() => drop(params.remove("elicitationId")),
        Method::Elicit if params.is("mode", "url") => {
            params.set_default("elicitationId", &*format!("{:032x}", fastrand::u128(..)));
        }
        Method::Elicit if client < Revision::V2025_11_25 => {
            params.edit("requestedSchema", |schema| {
                schema.edit("properties", |fields| {
                    fields.values_mut().for_each(|field| field.edit(plain_choices))
                });
            })
        }
        Method::Sample => params.edit_each("messages", |message| {
            message.edit("content", |block| content::fit_block(block, client));
        }),
        _ => {}
    }
}

/// Titled choices, in the form that they had before 2025-11-25.
fn plain_choices(field: &mut Object) {
    let choices: Vec<_> = field.items("oneOf").iter().filter_map(Json::object).collect();
    let column =
        |key| choices.iter().map(|choice| choice.get(key).cloned()).collect::<Option<Vec<_>>>();
    if let (Some(values), Some(titles), false) =
        (column("const"), column("title"), choices.is_empty())
    {
        field.remove("oneOf");
        field.set("enum", Json::array(values));
        field.set("enumNames", Json::array(titles));
    }
}

pub(super) fn cannot_answer(method: &Method) -> RpcError {
    RpcError::new(
        ErrorCode::METHOD_NOT_FOUND,
        format_args!("The server asked for {method}, which this client cannot answer"),
    )
}

pub(super) fn missing(
    caller: &Caller,
    method: &Method,
    subject: &str,
    missing: Missing,
) -> RpcError {
    let shown = &subject[..subject.floor_char_boundary(1000)];
    match (missing, method) {
        (Missing::NoView(error), _) => error,
        (Missing::Down { seat, mount, failure }, _) => seat.instances[mount].unavailable(&failure),
        (Missing::Unknown, Method::CallTool) => {
            RpcError::invalid_params(format_args!("Unknown tool: {shown}"))
        }
        (Missing::Unknown, Method::GetPrompt) => {
            RpcError::invalid_params(format_args!("Unknown prompt: {shown}"))
        }
        (Missing::Unknown, _) => {
            let code = if caller.is_modern() {
                ErrorCode::INVALID_PARAMS
            } else {
                ErrorCode::RESOURCE_NOT_FOUND
            };
            RpcError::new(code, "Resource not found").with_data(json!({ "uri": shown }))
        }
    }
}

/// Every modern result says what it is.
pub(super) fn completed(mut result: Object) -> Object {
    result.set_default("resultType", "complete");
    result
}

/// Names the gateway as the author of a modern result, unless its server has signed it.
pub(super) fn signed(mut result: Object) -> Object {
    meta::edit(&mut result, |meta| meta.set_default(meta::SERVER_INFO, meta::GATEWAY_INFO.clone()));
    result
}

/// The hints for a modern result that may change at any time and depends on who asks.
pub(super) fn uncached(result: Object) -> Object {
    result.with("ttlMs", 0).with("cacheScope", "private")
}
