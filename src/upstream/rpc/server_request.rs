//! A request from a legacy server to the client, such as an elicitation.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::link::Link;
use crate::wire::{Json, Message, Method, Object, Reply, Request, RpcError};

/// A server request that awaits its answer. Dropping it without an answer sends an error, so the
/// server never waits for an answer that cannot come.
pub(crate) struct ServerRequest {
    pub method: Method,
    pub params: Object,
    id: Json,
    link: Arc<Link>,
    cancelled: CancellationToken,
    answer: Option<Reply>,
}

impl ServerRequest {
    /// Registers the request. If the server has too many open requests, this refuses it and returns
    /// `None`.
    pub(super) fn open(link: &Arc<Link>, request: Request) -> Option<Self> {
        let Request { id, method, params } = request;
        let cancelled = link.closed.child_token();
        let fits = link.server_requests.lock().insert(id.clone(), cancelled.clone());
        let request = Self { method, params, id, link: link.clone(), cancelled, answer: None };
        fits.then_some(request)
    }

    pub(crate) fn answer(mut self, reply: Reply) {
        self.answer = Some(reply);
    }

    /// Completes when the server has cancelled the request, or the link has closed.
    pub(crate) async fn cancelled(&self) {
        self.cancelled.cancelled().await;
    }
}

/// The error for a server request that cannot be delivered to any client.
pub(super) fn no_owner_error() -> RpcError {
    RpcError::internal(
        "The gateway has no client that is known to own this request and can answer it",
    )
}

impl Drop for ServerRequest {
    fn drop(&mut self) {
        self.link.server_requests.lock().remove(&self.id);
        if !self.cancelled.is_cancelled() {
            let reply = self.answer.take().unwrap_or_else(|| Err(no_owner_error()));
            self.link.send_in_background(Message::Response { id: self.id.clone(), reply });
        }
    }
}
