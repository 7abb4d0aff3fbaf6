//! A request from a legacy server to the client, such as an elicitation.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::link::Link;
use crate::wire::{Json, Message, Method, Object, Reply, Request, RpcError};

const NO_OWNER: &str =
    "The gateway has no client that is known to own this request and can answer it";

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

    /// Gives up the request without a response, so that it can be opened again for its owner.
    pub(super) fn into_message(self) -> Message {
        self.cancelled.cancel();
        let (id, method, params) = (self.id.clone(), self.method.clone(), self.params.clone());
        Message::Request(Request { id, method, params })
    }

    pub(crate) fn answer(mut self, reply: Reply) {
        self.answer = Some(reply);
    }

    /// Completes when the server has cancelled the request, or the link has closed.
    pub(crate) async fn cancelled(&self) {
        self.cancelled.cancelled().await;
    }
}

impl Link {
    /// Sends the `answer` to a server request. If no client has given one, a request for roots gets
    /// the project, and any other gets an error.
    pub(super) fn respond(self: &Arc<Self>, id: Json, method: &Method, answer: Option<Reply>) {
        let roots = self.context.project_roots.as_ref().filter(|_| *method == Method::ListRoots);
        let reply = match (answer, roots) {
            (Some(Ok(answer)), _) => Ok(answer),
            (_, Some(roots)) => Ok(roots.clone()),
            (Some(Err(error)), None) => Err(error),
            (None, None) => Err(RpcError::internal(NO_OWNER)),
        };
        self.send_in_background(Message::Response { id, reply });
    }
}

impl Drop for ServerRequest {
    fn drop(&mut self) {
        self.link.server_requests.lock().remove(&self.id);
        let is_answered = self.answer.is_some() || self.cancelled.is_cancelled();
        self.link.pending.lock().close_question(&self.id, is_answered);
        if !self.cancelled.is_cancelled() {
            self.link.respond(self.id.clone(), &self.method, self.answer.take());
        }
    }
}
