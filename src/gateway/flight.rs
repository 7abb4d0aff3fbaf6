//! A request on its way to a server and back: one round of it, and its timeouts.

use std::pin::pin;

use axum::http::HeaderMap;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep_until},
};

use super::{Caller, Held, Session, call::Target, pause::Pause, progress::Progress, translate};
use crate::{
    audit::Outcome,
    upstream::{Event, Exchange, Failure, Lease, Question},
    wire::{Method, Object, Reply},
};

pub(super) enum Landing {
    Ended(Outcome, Reply),
    /// Back to a modern client, unfinished.
    Paused(Pause),
}

pub(super) struct Flight {
    pub target: Target,
    pub deadline: Instant,
    pub method: Method,
    pub headers: HeaderMap,
    _turn: Option<Held>,
    /// The round that is under way.
    pub leg: Option<(Exchange, Lease)>,
}

/// How a round ended, short of failure.
pub(super) enum Turn {
    Replied(Reply),
    Asked(Question),
}

pub(super) enum Mishap {
    Server(Failure),
    Silent,
    Overdue,
}

impl From<Failure> for Mishap {
    fn from(failure: Failure) -> Self {
        Self::Server(failure)
    }
}

impl Flight {
    pub fn new(
        target: Target,
        began: Instant,
        turn: Option<Held>,
        method: Method,
        headers: HeaderMap,
    ) -> Self {
        let deadline = began + target.seat.view.config.limits.call_time.0;
        Self { target, deadline, method, headers, _turn: turn, leg: None }
    }

    pub async fn take_off(&mut self, caller: &Caller, mut params: Object) -> Result<(), Failure> {
        let lease = self.target.instance().lease(caller.patron()).await?;
        if let Some(level) = caller.log_level() {
            Box::pin(lease.lower_log_level(level)).await;
        }
        if let Some(key) = self.method.subject_key() {
            params.set(key, self.target.original.clone());
        }
        let headers =
            if lease.revision.is_modern() { self.headers.clone() } else { HeaderMap::new() };
        let exchange = lease.relay(self.method.clone(), caller.patron(), headers, |token| {
            translate::request(params, caller, &lease, token)
        });
        self.leg = Some((exchange, lease));
        Ok(())
    }

    /// Passes on what the server says until it replies, or asks a modern client something.
    pub async fn follow(
        &mut self,
        caller: &Caller,
        progress: &mut Option<Progress>,
    ) -> Result<Turn, Mishap> {
        let patience = self.target.mount().server.timeout.0;
        let Some((exchange, lease)) = &mut self.leg else { unreachable!("it has taken off") };
        let mut last_sign = Instant::now();
        let mut alarm = pin!(sleep_until(self.deadline.min(last_sign + patience)));
        let mut relayed = Relayed { session: caller.session.as_deref(), questions: Vec::new() };
        loop {
            let event = tokio::select! {
                biased;
                () = &mut alarm => {
                    // Only a question from this server to this client can be what holds it up.
                    let asked_until = caller.session.as_ref().and_then(|session| session.waited_until());
                    let waited_until = asked_until.min(exchange.waited_until());
                    let quiet_until = last_sign.max(waited_until.unwrap_or(last_sign)) + patience;
                    if self.deadline <= Instant::now() {
                        return Err(Mishap::Overdue);
                    } else if quiet_until <= Instant::now() {
                        lease.suspect();
                        return Err(Mishap::Silent);
                    }
                    alarm.as_mut().reset(self.deadline.min(quiet_until));
                    continue;
                }
                event = exchange.next() => event?,
            };
            match event {
                Event::Reply(reply) => {
                    relayed.questions.clear();
                    return Ok(Turn::Replied(reply));
                }
                Event::Notification(notification) if notification.method == Method::Progress => {
                    last_sign = Instant::now();
                    progress.iter_mut().for_each(|progress| {
                        progress.pass_on(notification.params.clone(), &caller.outlet)
                    });
                }
                Event::Notification(notification) if notification.method == Method::Cancelled => {}
                Event::Notification(notification) => caller.tell(notification),
                Event::Question(question) => match &caller.session {
                    Some(session) if !caller.is_modern() => {
                        relayed.questions.retain(|relay| !relay.is_finished());
                        relayed.questions.push(session.relay(question, &caller.outlet));
                    }
                    _ if caller.is_modern()
                        && caller.client.offers.answers(&question.method, &question.params) =>
                    {
                        exchange.set_parked(true);
                        return Ok(Turn::Asked(question));
                    }
                    _ => {
                        let refusal = translate::cannot_answer(&question.method);
                        question.answer(Err(refusal));
                    }
                },
            }
        }
    }

    pub fn failed(&self, mishap: Mishap) -> Landing {
        let (outcome, failure) = match mishap {
            Mishap::Server(failure) => (Outcome::Error, failure),
            Mishap::Silent => {
                let limit = self.target.mount().server.timeout;
                (
                    Outcome::Timeout,
                    Failure::Broken(format!(
                        "the call made no progress within its `timeout` ({limit}), and was cancelled"
                    )),
                )
            }
            Mishap::Overdue => {
                let limit = self.target.seat.view.config.limits.call_time;
                (
                    Outcome::Timeout,
                    Failure::Broken(format!(
                        "the call outlasted limits.call_time ({limit}), and was cancelled"
                    )),
                )
            }
        };
        Landing::failed(&self.method, outcome, self.target.instance().unavailable(&failure))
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
