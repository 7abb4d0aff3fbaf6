//! A request on its way to a server and back: one round of it, and its timeouts.

use axum::http::HeaderMap;
use tokio::{task::JoinHandle, time::Instant};

use super::{CallResult, progress::Progress, translate};
use crate::{
    audit::Outcome,
    clock::{self, Deadline},
    gateway::{Caller, Session, content, router::Target},
    quota::CallPermit,
    upstream::{Exchange, Failure, Lease, ServerEvent, ServerRequest},
    wire::{Method, Object, Reply},
};

pub struct UpstreamCall {
    pub target: Target,
    pub deadline: Deadline,
    pub method: Method,
    pub headers: HeaderMap,
    _permit: Option<CallPermit>,
    /// The round that is under way.
    pub round: Option<(Exchange, Lease)>,
}

/// How a round ended, short of failure.
pub(super) enum RoundEnd {
    Replied(Reply),
    InputRequested(ServerRequest),
}

pub(super) enum NoReply {
    Server(Failure),
    Silent,
    Overdue,
}

impl From<Failure> for NoReply {
    fn from(failure: Failure) -> Self {
        Self::Server(failure)
    }
}

impl UpstreamCall {
    pub fn new(
        target: Target,
        deadline: Deadline,
        permit: Option<CallPermit>,
        method: Method,
        headers: HeaderMap,
    ) -> Self {
        Self { target, deadline, method, headers, _permit: permit, round: None }
    }

    /// Sends the request, which starts a round.
    pub(super) async fn send(&mut self, caller: &Caller, lease: Lease, mut params: Object) {
        if let Some(level) = caller.log_level() {
            Box::pin(lease.lower_log_level(level)).await;
        }
        if let Some(key) = self.method.subject_key() {
            params.set(key, self.target.original.clone());
        }
        let headers =
            if lease.revision.is_modern() { self.headers.clone() } else { HeaderMap::new() };
        let exchange =
            lease.relay(self.method.clone(), caller.requester(), &caller.share, headers, |token| {
                translate::request(params, caller, &lease, token)
            });
        self.round = Some((exchange, lease));
    }

    /// Passes on what the server says until it replies, or asks a modern client something.
    pub(super) async fn receive(
        &mut self,
        caller: &Caller,
        progress: &mut Option<Progress>,
    ) -> Result<RoundEnd, NoReply> {
        let mut silence = Deadline::after(self.target.mount().server.timeout.0);
        let Some((exchange, lease)) = &mut self.round else { unreachable!("it has been sent") };
        let mut relayed = Relayed { session: caller.session.as_deref(), questions: Vec::new() };
        loop {
            let now = Instant::now();
            if self.deadline.has_passed(now) {
                return Err(NoReply::Overdue);
            }
            if silence.has_passed(now) {
                // Only a question from this server to this client can be what holds it up.
                let asked_until =
                    caller.session.as_ref().and_then(|session| session.waited_until());
                if let Some(waited_until) = asked_until.min(exchange.waited_until()) {
                    silence.renew(waited_until);
                }
                if silence.has_passed(now) {
                    lease.suspect();
                    return Err(NoReply::Silent);
                }
            }
            let event = tokio::select! {
                biased;
                event = exchange.next() => event?,
                () = clock::step([&mut self.deadline, &mut silence]) => continue,
            };
            match event {
                ServerEvent::Reply(reply) => {
                    relayed.questions.clear();
                    return Ok(RoundEnd::Replied(reply));
                }
                ServerEvent::Notification(notification)
                    if notification.method == Method::Progress =>
                {
                    silence.renew(Instant::now());
                    progress.iter_mut().for_each(|progress| {
                        progress.pass_on(notification.params.clone(), &caller.sink)
                    });
                }
                ServerEvent::Notification(notification)
                    if notification.method == Method::Cancelled => {}
                ServerEvent::Notification(notification) => caller.notify(notification),
                ServerEvent::Request(question) => match &caller.session {
                    Some(session) if !caller.is_modern() => {
                        relayed.questions.retain(|relay| !relay.is_finished());
                        relayed.questions.push(session.relay(question, &caller.sink));
                    }
                    _ if caller.is_modern()
                        && caller.client.features.supports(&question.method, &question.params) =>
                    {
                        exchange.set_parked(true);
                        return Ok(RoundEnd::InputRequested(question));
                    }
                    _ => {
                        let refusal = content::cannot_answer(&question.method);
                        question.answer(Err(refusal));
                    }
                },
            }
        }
    }

    pub(super) fn failed(&self, cause: NoReply) -> CallResult {
        let (outcome, failure) = match cause {
            NoReply::Server(failure) => (Outcome::Error, failure),
            NoReply::Silent => {
                let limit = self.target.mount().server.timeout;
                (
                    Outcome::Timeout,
                    Failure::Broken(format!(
                        "the call made no progress within its `timeout` ({limit}), and was cancelled"
                    )),
                )
            }
            NoReply::Overdue => {
                let limit = self.target.bound.view.config.limits.call_time;
                (
                    Outcome::Timeout,
                    Failure::Broken(format!(
                        "the call outlasted limits.call_time ({limit}), and was cancelled"
                    )),
                )
            }
        };
        CallResult::failed(&self.method, outcome, self.target.instance().unavailable(&failure))
    }
}

/// Questions that went to a legacy client with this call. If it is cut short they are withdrawn,
/// unless the session has another call, to which they may in truth belong.
struct Relayed<'a> {
    session: Option<&'a Session>,
    questions: Vec<JoinHandle<()>>,
}

impl Drop for Relayed<'_> {
    fn drop(&mut self) {
        if !self.questions.is_empty()
            && self.session.is_some_and(|session| session.calls_in_flight() <= 1)
        {
            self.questions.iter().for_each(JoinHandle::abort);
        }
    }
}
