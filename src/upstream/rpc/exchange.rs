//! One request to a server, with its notifications, server requests and reply.

use std::{sync::Arc, time::Duration};

use axum::http::HeaderMap;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::{Link, Outgoing, ServerRequest, SourceRequest};
use crate::{
    identity::Requester,
    quota::Share,
    upstream::Failure,
    wire::{Message, Method, Notification, Object, Queue, Reply, Request},
};

/// How long an HTTP response is still read after its reply, before its connection is dropped.
const RESPONSE_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A message from a server.
pub(crate) enum ServerEvent {
    Notification(Notification),
    Request(ServerRequest),
    /// The reply, which is the last event of an exchange.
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

/// A request in flight. Dropping it before the reply arrives cancels the request.
pub(crate) struct Exchange {
    link: Arc<Link>,
    id: u64,
    inbox: Arc<Queue>,
    /// The send in progress, which over HTTP includes reading the response. [`Self::next`] polls
    /// it, so that a call needs no extra task.
    sending: Option<BoxFuture<'static, Result<(), Failure>>>,
    is_cancellable: bool,
}

impl Exchange {
    /// Starts a request. `params` is given the request's id, which is also its progress token.
    ///
    /// `requester` is the client that the request is made for. It may get server messages that name
    /// no request. The messages count against `share`. The gateway's own requests have neither.
    pub(crate) fn start(
        link: &Arc<Link>,
        method: Method,
        requester: Option<Requester>,
        share: Option<&Share>,
        headers: HeaderMap,
        params: impl FnOnce(u64) -> Object,
    ) -> Self {
        let inbox = Arc::new(share.map_or_else(Queue::default, Queue::with_share));
        let id = link.pending.lock().add(inbox.clone(), requester);
        // Some servers crash on a cancellation, so the gateway's own requests are not cancelled.
        let is_cancellable =
            method.subject_key().is_some() || matches!(method, Method::Complete | Method::Listen);
        let message = Message::Request(Request { id: id.into(), method, params: params(id) });
        let source = Some(SourceRequest { id, inbox: inbox.clone() });
        let sending =
            link.transport.clone().send(link.clone(), Outgoing { message, headers, source });
        Self { link: link.clone(), id, inbox, sending: Some(sending), is_cancellable }
    }

    /// Waits for the next event. This method is cancel safe.
    pub(crate) async fn next(&mut self) -> Result<ServerEvent, Failure> {
        loop {
            let message = match (self.inbox.try_next(), &mut self.sending) {
                (Some(message), _) => Some(message),
                (None, None) => self.inbox.next().await,
                (None, Some(sending)) => tokio::select! {
                    biased;
                    sent = sending => {
                        self.sending = None;
                        sent.inspect_err(|failure| self.close_if_fatal(failure))?;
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

    /// Closes the link if the request did not run and every other request would fail in the same
    /// way. The next caller then opens a new session.
    fn close_if_fatal(&self, failure: &Failure) {
        if matches!(failure, Failure::SessionLost | Failure::Unreachable(_)) {
            self.link.pending.lock().finish(self.id);
            self.link.close(failure.clone());
        }
    }

    /// Waits for the reply, and drops all other events.
    pub(crate) async fn reply(mut self) -> Result<Reply, Failure> {
        loop {
            if let ServerEvent::Reply(reply) = self.next().await? {
                return Ok(reply);
            }
        }
    }

    /// Marks the call as parked: its client was asked for input, and has not resumed the call yet.
    pub(crate) fn set_parked(&self, is_parked: bool) {
        self.link.pending.lock().set_parked(self.id, is_parked);
    }

    /// Returns the last time at which the server was waiting for an answer to a server request.
    pub(crate) fn waited_until(&self) -> Option<Instant> {
        self.link.server_requests.lock().waited_until()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_unanswered = self.link.pending.lock().abandon(self.id);
        // Dropping an undelivered server request refuses it.
        for message in self.inbox.take_all() {
            drop(ServerEvent::from_message(&self.link, message));
        }
        if !is_unanswered {
            // Reading a response to its end lets its connection be used again.
            self.sending.take().map(|rest| tokio::spawn(timeout(RESPONSE_DRAIN_TIMEOUT, rest)));
            return;
        }
        if self.is_cancellable && self.link.transport.needs_cancellation(self.sending.is_none()) {
            let params = Object::new().with("requestId", self.id);
            self.link.send_in_background(Message::notification(Method::Cancelled, params));
        }
    }
}
