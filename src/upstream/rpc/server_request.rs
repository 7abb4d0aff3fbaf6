//! A legacy server's request to the client.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::link::Link;
use crate::wire::{Json, Message, Method, Object, Reply, Request, RpcError};

const MOST_OPEN: usize = 1024;

/// Dropped unanswered, it is refused, so a server never waits for an answer that cannot come.
pub struct ServerRequest {
    pub method: Method,
    pub params: Object,
    id: Json,
    link: Arc<Link>,
    withdrawn: CancellationToken,
    answer: Option<Reply>,
}

/// The questions on one link that await an answer.
#[derive(Default)]
pub(super) struct OpenRequests {
    open: HashMap<Json, CancellationToken>,
    last_closed: Option<Instant>,
}

impl OpenRequests {
    pub fn withdraw(&self, id: &Json) {
        if let Some(withdrawn) = self.open.get(id) {
            withdrawn.cancel();
        }
    }

    /// Until when the server was, or still is, waiting for the user.
    pub fn waited_until(&self) -> Option<Instant> {
        if self.open.is_empty() { self.last_closed } else { Some(Instant::now()) }
    }
}

impl ServerRequest {
    /// `None`, and refused, if the server has too many open already.
    pub(super) fn open(link: &Arc<Link>, request: Request) -> Option<Self> {
        let Request { id, method, params } = request;
        let withdrawn = link.closed.child_token();
        let question = Self { method, params, id, link: link.clone(), withdrawn, answer: None };
        let mut questions = link.server_requests.lock();
        questions.open.insert(question.id.clone(), question.withdrawn.clone());
        let fits = questions.open.len() <= MOST_OPEN;
        drop(questions);
        fits.then_some(question)
    }

    pub fn answer(mut self, reply: Reply) {
        self.answer = Some(reply);
    }

    /// Resolves when the server no longer wants an answer.
    pub async fn withdrawn(&self) {
        self.withdrawn.cancelled().await;
    }
}

pub(super) fn unanswerable() -> RpcError {
    RpcError::internal(
        "The gateway has no client that is known to own this request and can answer it",
    )
}

impl Drop for ServerRequest {
    fn drop(&mut self) {
        let mut questions = self.link.server_requests.lock();
        questions.open.remove(&self.id);
        questions.last_closed = Some(Instant::now());
        if !self.withdrawn.is_cancelled() {
            let reply = self.answer.take().unwrap_or_else(|| Err(unanswerable()));
            self.link.post(Message::Response { id: self.id.clone(), reply });
        }
    }
}
