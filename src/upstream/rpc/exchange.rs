//! One request to a server, and all that comes of it.

use std::{sync::Arc, time::Duration};

use axum::http::HeaderMap;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::{Link, ServerRequest, SourceRequest};
use crate::{
    identity::Requester,
    quota::Share,
    upstream::Failure,
    wire::{Message, Method, Notification, Object, Queue, Reply, Request},
};

/// How long an HTTP response may go on after its reply before its connection is given up.
const RESPONSE_TAIL: Duration = Duration::from_secs(1);

pub enum ServerEvent {
    Notification(Notification),
    Request(ServerRequest),
    /// The last event.
    Reply(Reply),
}

impl ServerEvent {
    pub(super) fn from_message(link: &Arc<Link>, message: Message) -> Option<Self> {
        match message {
            Message::Notification(notification) => Some(Self::Notification(notification)),
            Message::Request(request) => ServerRequest::open(link, request).map(Self::Request),
            Message::Response { reply, .. } => Some(Self::Reply(reply)),
            Message::Batch(_) => None,
        }
    }
}

/// Dropping it before its reply cancels the request.
pub struct Exchange {
    link: Arc<Link>,
    id: u64,
    inbox: Arc<Queue>,
    /// Driven by [`Self::next`], which saves each call a task.
    sending: Option<BoxFuture<'static, Result<(), Failure>>>,
    is_cancellable: bool,
}

impl Exchange {
    /// Starts a request. `params` is given the request's id, which is also its progress token.
    ///
    /// `requester` gets the server's messages that name no request, and the messages count against
    /// `share`. The gateway's own requests have neither.
    pub fn start(
        link: &Arc<Link>,
        method: Method,
        requester: Option<Requester>,
        share: Option<&Share>,
        headers: HeaderMap,
        params: impl FnOnce(u64) -> Object,
    ) -> Self {
        let inbox = Arc::new(share.map_or_else(Queue::default, Queue::with_share));
        let id = link.pending.lock().add(inbox.clone(), requester);
        // Some servers die of a cancellation, which housekeeping is not worth.
        let is_cancellable =
            method.subject_key().is_some() || matches!(method, Method::Complete | Method::Listen);
        let request = Message::Request(Request { id: id.into(), method, params: params(id) });
        let sending = link.send(request, headers, Some(SourceRequest { id, inbox: inbox.clone() }));
        Self { link: link.clone(), id, inbox, sending: Some(sending), is_cancellable }
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Result<ServerEvent, Failure> {
        loop {
            let message = match (self.inbox.try_next(), &mut self.sending) {
                (Some(message), _) => Some(message),
                (None, None) => self.inbox.next().await,
                (None, Some(sending)) => tokio::select! {
                    biased;
                    sent = sending => {
                        self.sending = None;
                        sent.inspect_err(|failure| self.give_up(failure))?;
                        continue;
                    }
                    message = self.inbox.next() => message,
                },
            };
            let message = message.ok_or_else(|| self.link.failure_in_flight())?;
            if let Some(event) = ServerEvent::from_message(&self.link, message) {
                return Ok(event);
            }
        }
    }

    /// After some failures nothing ran, and every request would fail alike until a new session.
    fn give_up(&self, failure: &Failure) {
        if matches!(failure, Failure::SessionLost | Failure::Unreachable(_)) {
            self.link.pending.lock().finish(self.id);
            self.link.close(failure.clone());
        }
    }

    /// Waits for the reply alone.
    pub async fn reply(mut self) -> Result<Reply, Failure> {
        loop {
            if let ServerEvent::Reply(reply) = self.next().await? {
                return Ok(reply);
            }
        }
    }

    pub fn set_parked(&self, is_parked: bool) {
        self.link.pending.lock().set_parked(self.id, is_parked);
    }

    /// Until when the server was, or still is, waiting for a user's answer.
    pub fn waited_until(&self) -> Option<Instant> {
        self.link.server_requests.lock().waited_until()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_unanswered = self.link.pending.lock().abandon(self.id);
        // Questions that nobody has seen refuse themselves as they drop.
        for message in self.inbox.take_all() {
            drop(ServerEvent::from_message(&self.link, message));
        }
        if !is_unanswered {
            // Reading a response to its end lets its connection be used again.
            self.sending.take().map(|rest| tokio::spawn(timeout(RESPONSE_TAIL, rest)));
            return;
        }
        if self.is_cancellable && self.link.transport.needs_cancellation(self.sending.is_none()) {
            let params = Object::new().with("requestId", self.id);
            self.link.post(Message::notification(Method::Cancelled, params));
        }
    }
}
