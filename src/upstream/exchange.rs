//! One request to a server, and all that comes of it.

use std::{sync::Arc, time::Duration};

use axum::http::HeaderMap;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::{
    Failure, Patron, Question,
    link::{Link, Origin, Transport},
};
use crate::{
    quota::Share,
    wire::{Message, Method, Notification, Object, Queue, Reply, Request},
};

/// How long an HTTP response may go on after its reply before its connection is given up.
const RESPONSE_TAIL: Duration = Duration::from_secs(1);

pub enum Event {
    Notification(Notification),
    Question(Question),
    /// The last event.
    Reply(Reply),
}

impl Event {
    pub(super) fn from_message(link: &Arc<Link>, message: Message) -> Option<Self> {
        match message {
            Message::Notification(notification) => Some(Self::Notification(notification)),
            Message::Request(request) => Question::open(link, request).map(Self::Question),
            Message::Response { reply, .. } => Some(Self::Reply(reply)),
            Message::Batch(_) => None,
        }
    }
}

/// The client that a request is made for, unless it is the gateway's own.
pub(super) struct Requester<'a> {
    /// Who gets what the server says that names no request.
    pub patron: Option<Patron>,
    /// What the server's messages count against.
    pub share: &'a Share,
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
    /// `params` is given the request's id, which also serves as its progress token.
    pub(super) fn start(
        link: &Arc<Link>,
        method: Method,
        requester: Option<Requester>,
        headers: HeaderMap,
        params: impl FnOnce(u64) -> Object,
    ) -> Self {
        let patron = requester.as_ref().and_then(|requester| requester.patron);
        let inbox =
            Arc::new(requester.map_or_else(Queue::default, |it| Queue::counted_in(it.share)));
        let id = link.pending.lock().add(inbox.clone(), patron);
        // Some servers die of a cancellation, which housekeeping is not worth.
        let is_cancellable =
            method.subject_key().is_some() || matches!(method, Method::Complete | Method::Listen);
        let request = Message::Request(Request { id: id.into(), method, params: params(id) });
        let sending = link.send(request, headers, Some(Origin { id, inbox: inbox.clone() }));
        Self { link: link.clone(), id, inbox, sending: Some(sending), is_cancellable }
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Result<Event, Failure> {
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
            if let Some(event) = Event::from_message(&self.link, message) {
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
            if let Event::Reply(reply) = self.next().await? {
                return Ok(reply);
            }
        }
    }

    pub fn set_parked(&self, is_parked: bool) {
        self.link.pending.lock().set_parked(self.id, is_parked);
    }

    /// Until when the server was, or still is, waiting for a user's answer.
    pub fn waited_until(&self) -> Option<Instant> {
        self.link.questions.lock().waited_until()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_unanswered = self.link.pending.lock().abandon(self.id);
        // Questions that nobody has seen refuse themselves as they drop.
        for message in self.inbox.take_all() {
            drop(Event::from_message(&self.link, message));
        }
        if !is_unanswered {
            // Reading a response to its end lets its connection be used again.
            self.sending.take().map(|rest| tokio::spawn(timeout(RESPONSE_TAIL, rest)));
            return;
        }
        let must_be_told = match &self.link.transport {
            Transport::Pipe(_) => self.sending.is_none(),
            // To a modern server, closing the response says it all.
            Transport::Streamable(http) => http.is_legacy(),
            Transport::Sse(_) => true,
        };
        if must_be_told && self.is_cancellable {
            let params = Object::new().with("requestId", self.id);
            self.link.post(Message::notification(Method::Cancelled, params));
        }
    }
}
