//! Relays a request between a client and a server, which may speak different eras.
//!
//! A legacy server asks the client for input with a request of its own, while the call stays open.
//! A modern server ends the call with an `input_required` result, and the client retries it with
//! the answers. This module turns either way into the other.

mod forward;
mod parking;
mod pause;
mod progress;
mod result_filter;
mod signer;
mod tasks;
pub(crate) mod translate;
mod upstream_call;

use std::sync::Arc;

pub(crate) use self::{
    forward::{SendChecks, request_once},
    pause::{PausedCalls, ResumeToken, Resumed},
    result_filter::ServerReply,
    signer::Signer,
    tasks::{Task, Tasks},
    upstream_call::UpstreamCall,
};
use super::content::text_block;
use crate::{
    audit::Outcome,
    upstream::ServerRequest,
    wire::{Json, Method, Object, Reply, RpcError},
};

/// The result of a call, before the `filter` phase turns it into a reply.
pub(crate) enum CallResult {
    /// The server's final reply.
    Replied(ServerReply),
    /// A final reply from the gateway itself: a refusal, a failure, or the result of its own tool.
    Own(Outcome, Reply),
    /// The call needs input, and goes back to a modern client to be retried.
    Paused(Pause),
    /// The server has made the call a task, which the client asks about later.
    Task { result: Object, server: Arc<str> },
}

/// Why a call goes back to the client unfinished.
pub(crate) enum Pause {
    /// An `input_required` result.
    Input(Object),
    /// A call that a legacy server keeps open until its request is answered.
    Parked(Box<(UpstreamCall, ServerRequest)>),
}

impl CallResult {
    /// Makes the result of a call that failed in the gateway or on the way to its server. For a
    /// tool call the error becomes a tool result, which the model can read.
    pub(crate) fn failed(method: &Method, outcome: Outcome, error: RpcError) -> Self {
        let as_result = || {
            let content = Json::array([text_block(&error.message())]);
            Object::new().with("content", content).with("isError", Json::of(&true))
        };
        Self::Own(outcome, if *method == Method::CallTool { Ok(as_result()) } else { Err(error) })
    }

    /// Makes a refusal of the request itself, as a protocol error.
    pub(crate) fn denied(error: impl Into<RpcError>) -> Self {
        Self::Own(Outcome::Denied, Err(error.into()))
    }
}
