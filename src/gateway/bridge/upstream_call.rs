//! One round of a request to a server: sending it, receiving what comes back, and its timeouts.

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

/// A request to a server. It may take several rounds, and may be parked between two of them.
pub(crate) struct UpstreamCall {
    pub target: Target,
    /// The end of `limits.call_time`.
    pub deadline: Deadline,
    pub method: Method,
    pub headers: HeaderMap,
    pub _permit: Option<CallPermit>,
    /// The round that is in progress.
    pub round: Option<(Exchange, Lease)>,
}

/// How a round ended, if it did not fail.
pub(super) enum RoundEnd {
    Replied(Reply),
    InputRequested(ServerRequest),
}

/// Why a round failed.
pub(super) enum NoReply {
    Server(Failure),
    /// The server's `timeout` passed without progress.
    NoProgress,
    /// `limits.call_time` has passed.
    CallTimeExceeded,
}

impl UpstreamCall {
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
        let params = |token| translate::request(params, caller, &lease, token);
        let (method, requester) = (self.method.clone(), caller.requester());
        let exchange = lease.relay(method, requester, &caller.share, headers, params);
        self.round = Some((exchange, lease));
    }

    /// Forwards the server's messages until it replies, or until it requests input from a modern
    /// client.
    pub(super) async fn receive(
        &mut self,
        caller: &Caller,
        progress: &mut Option<Progress>,
    ) -> Result<RoundEnd, NoReply> {
        let mut progress_deadline = Deadline::after(self.target.mount().server.timeout.0);
        let Some((exchange, lease)) = &mut self.round else { unreachable!("it has been sent") };
        let mut relayed =
            RelayedRequests { session: caller.session.as_deref(), requests: Vec::new() };
        loop {
            let now = Instant::now();
            if self.deadline.has_passed(now) {
                return Err(NoReply::CallTimeExceeded);
            }
            if progress_deadline.has_passed(now) {
                // The timeout is extended while the server waits for an answer, and this client owes
                // one.
                let client_wait = relayed.session.and_then(Session::waited_until);
                if let Some(waited_until) = client_wait.min(exchange.waited_until()) {
                    progress_deadline.renew(waited_until);
                }
                if progress_deadline.has_passed(now) {
                    lease.check_for_hang();
                    return Err(NoReply::NoProgress);
                }
            }
            let event = tokio::select! {
                biased;
                event = exchange.next() => event.map_err(NoReply::Server)?,
                () = clock::step([&mut self.deadline, &mut progress_deadline]) => continue,
            };
            match event {
                ServerEvent::Reply(reply) => {
                    relayed.requests.clear();
                    return Ok(RoundEnd::Replied(reply));
                }
                ServerEvent::Notification(notification) => match notification.method {
                    Method::Progress => {
                        progress_deadline.renew(Instant::now());
                        if let Some(progress) = progress {
                            progress.forward(notification.params, &caller.sink);
                        }
                    }
                    Method::Cancelled => {}
                    _ => caller.notify(notification),
                },
                ServerEvent::Request(request) => match &caller.session {
                    Some(session) if !caller.is_modern() => {
                        relayed.requests.retain(|relay| !relay.is_finished());
                        relayed.requests.push(session.relay(request, &caller.sink));
                    }
                    _ if caller.is_modern()
                        && caller.client.features.supports(&request.method, &request.params) =>
                    {
                        exchange.set_parked(true);
                        return Ok(RoundEnd::InputRequested(request));
                    }
                    _ => {
                        let refusal = content::cannot_answer(&request.method);
                        request.answer(Err(refusal));
                    }
                },
            }
        }
    }

    pub(super) fn failed(&self, cause: NoReply) -> CallResult {
        let timeout = |what| {
            (Outcome::Timeout, Failure::Broken(format!("the call {what}, and was cancelled")))
        };
        let (outcome, failure) = match cause {
            NoReply::Server(failure) => (Outcome::Error, failure),
            NoReply::NoProgress => {
                let limit = self.target.mount().server.timeout;
                timeout(format!("made no progress within its `timeout` ({limit})"))
            }
            NoReply::CallTimeExceeded => {
                let limit = self.target.bound.view.config.limits.call_time;
                timeout(format!("outlasted limits.call_time ({limit})"))
            }
        };
        CallResult::failed(&self.method, outcome, self.target.instance().unavailable(&failure))
    }
}

/// The server requests that were forwarded to a legacy client during this call. If the call ends
/// without a reply they are cancelled, unless the session has another call that they may really
/// belong to.
struct RelayedRequests<'a> {
    session: Option<&'a Session>,
    requests: Vec<JoinHandle<()>>,
}

impl Drop for RelayedRequests<'_> {
    fn drop(&mut self) {
        if !self.requests.is_empty()
            && self.session.is_some_and(|session| session.calls_in_flight() <= 1)
        {
            self.requests.iter().for_each(JoinHandle::abort);
        }
    }
}
