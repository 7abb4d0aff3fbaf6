//! The requests on one link that await a reply, in both directions. The gateway's requests are kept
//! with their requesters, which decide who owns a server request.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    mem::take,
    sync::Arc,
    time::Duration,
};

use rmcp::model::ErrorCode;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    identity::Requester,
    wire::{Era, Json, Message, Queue, Reply, RpcError},
};

/// How long a cancelled or parked call is assumed to be still running, and so to be a possible
/// origin of a server request.
const OWNERSHIP_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ABANDONED: usize = 1024;
const MAX_OPEN_REQUESTS: usize = 1024;

/// The requests that the gateway has sent.
#[derive(Default)]
pub(super) struct Pending {
    first_id: u64,
    last_id: u64,
    waiting: BTreeMap<u64, Waiter>,
    abandoned: BTreeMap<u64, Abandoned>,
    /// How many calls have ended with an error.
    pub failures: u64,
    /// The value of `last_id` when a notification or a response was last sent. It is cleared when a
    /// later request is answered.
    posted_after: Option<u64>,
    /// Errors that came without an id.
    unmatched: Vec<RpcError>,
    /// The requests that the unmatched errors may refer to.
    candidates: BTreeSet<u64>,
}

#[derive(Default)]
struct Waiter {
    inbox: Arc<Queue>,
    /// `None` for the gateway's own requests.
    requester: Option<Requester>,
    /// When the call was parked to ask its client for input. The client may never resume it.
    parked_at: Option<Instant>,
    asking: Asking,
    /// The server has shown that it has read the request.
    is_acknowledged: bool,
    /// The reply to use if no well-formed reply arrives soon.
    fallback: Option<Reply>,
}

/// Whether a call is waiting for its host to answer a server request.
#[derive(Default)]
enum Asking {
    #[default]
    No,
    /// The server request with this `id` is open. It came when `last_id` was the newest call.
    Open { id: Json, last_id: u64 },
    /// The last server request was closed without an answer, as happens when a host leaves.
    Unanswered,
}

/// A call that was cancelled before its reply.
struct Abandoned {
    requester: Requester,
    since: Instant,
    /// If it was waiting for an answer then, the newest call at that time.
    asking_at: Option<u64>,
}

/// The owner of a server message that names no request.
pub(super) enum Ownership {
    /// The message belongs to the call with this inbox.
    Call(Arc<Queue>),
    /// No call is in flight, so the message is unsolicited.
    NoCall,
    /// No call is in flight, but one that was cancelled may still be running.
    Cancelled,
    /// The message may belong to more than one client or call.
    Uncertain,
}

impl Pending {
    pub(crate) fn new() -> Self {
        // A server may log the messages of its other connections, whose ids are small.
        let first_id = fastrand::u64(1_000_000..9_000_000);
        Self { first_id, last_id: first_id - 1, ..Self::default() }
    }

    pub(crate) fn add(&mut self, inbox: Arc<Queue>, requester: Option<Requester>) -> u64 {
        self.last_id += 1;
        self.waiting.insert(self.last_id, Waiter { inbox, requester, ..Waiter::default() });
        self.last_id
    }

    /// Whether a request on this link has had this id.
    pub(crate) fn has_used(&self, id: u64) -> bool {
        (self.first_id..=self.last_id).contains(&id)
    }

    pub(crate) fn last_id(&self) -> u64 {
        self.last_id
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn contains(&self, id: u64) -> bool {
        self.waiting.contains_key(&id)
    }

    /// Records that the server has named this request in a notification, and returns its inbox.
    pub(crate) fn acknowledge(&mut self, id: u64) -> Option<Arc<Queue>> {
        self.candidates.remove(&id);
        let waiter = self.waiting.get_mut(&id)?;
        waiter.is_acknowledged = true;
        Some(waiter.inbox.clone())
    }

    /// Sets the request's fallback reply, and returns whether it had none. An error never replaces
    /// an earlier fallback.
    pub(crate) fn set_fallback(&mut self, id: u64, reply: Reply) -> bool {
        let Some(Waiter { fallback, .. }) = self.waiting.get_mut(&id) else { return false };
        let is_first = fallback.is_none();
        if is_first || reply.is_ok() {
            *fallback = Some(reply);
        }
        is_first
    }

    pub(crate) fn take_fallback(&mut self, id: u64) -> Option<Reply> {
        self.waiting.get_mut(&id)?.fallback.take()
    }

    /// Gives each request its fallback, if it has one, and then closes its inbox.
    pub(crate) fn close_inboxes(&mut self) {
        for (&id, Waiter { inbox, fallback, .. }) in &mut self.waiting {
            if let Some(reply) = fallback.take() {
                inbox.push(Message::Response { id: id.into(), reply });
            }
            inbox.close();
        }
    }

    /// Records that a notification or a response was sent. Some servers answer those with an error
    /// that has no id.
    pub(crate) fn record_post(&mut self) {
        self.posted_after = Some(self.last_id);
    }

    /// Records an error without an id, if it can only refer to a request that the server could not
    /// parse.
    pub(crate) fn record_unmatched(&mut self, error: RpcError) {
        let is_about_request = self.posted_after.is_none()
            && (error.is(ErrorCode::PARSE_ERROR) || error.is(ErrorCode::INVALID_REQUEST));
        if is_about_request && self.unmatched.len() < self.waiting.len() {
            let unread = self.waiting.iter().filter(|(_, waiter)| !waiter.is_acknowledged);
            self.candidates.extend(unread.map(|(id, _)| id));
            self.unmatched.push(error);
        }
    }

    /// Pairs the unmatched errors with their requests, once all other candidates are ruled out.
    pub(crate) fn take_matched(&mut self) -> Vec<(u64, RpcError)> {
        if self.unmatched.is_empty() || self.candidates.len() > self.unmatched.len() {
            return Vec::new();
        }
        take(&mut self.candidates).into_iter().zip(take(&mut self.unmatched)).collect()
    }

    pub(crate) fn set_parked(&mut self, id: u64, is_parked: bool) {
        self.waiting.entry(id).and_modify(|waiter| waiter.parked_at = is_parked.then(Instant::now));
    }

    /// Records that the call with this inbox waits for the answer to the server request `id`.
    pub(crate) fn open_question(&mut self, inbox: &Arc<Queue>, id: Json) {
        if let Some(waiter) = self.waiting.values_mut().find(|it| Arc::ptr_eq(&it.inbox, inbox)) {
            waiter.asking = Asking::Open { id, last_id: self.last_id };
        }
    }

    pub(crate) fn close_question(&mut self, closed: &Json, is_answered: bool) {
        for Waiter { asking, .. } in self.waiting.values_mut() {
            if matches!(asking, Asking::Open { id, .. } if id == closed) {
                *asking = if is_answered { Asking::No } else { Asking::Unanswered };
            }
        }
    }

    pub(crate) fn has_requester(&self, id: u64) -> bool {
        self.waiting.get(&id).is_some_and(|waiter| waiter.requester.is_some())
    }

    /// Removes a request whose reply has arrived, and returns its inbox.
    pub(crate) fn finish(&mut self, id: u64) -> Option<Arc<Queue>> {
        self.abandoned.remove(&id);
        self.candidates.remove(&id);
        self.posted_after.take_if(|before| *before < id);
        self.waiting.remove(&id).map(|waiter| waiter.inbox)
    }

    /// Removes a request that its caller no longer waits for. Returns false if the request was
    /// already answered.
    pub(crate) fn abandon(&mut self, id: u64) -> bool {
        let Some(waiter) = self.waiting.remove(&id) else { return false };
        // An unmatched error may refer to this request, and must then not fail another one.
        if self.candidates.remove(&id) {
            self.unmatched.pop();
        }
        let asking_at = (!matches!(waiter.asking, Asking::No)).then_some(self.last_id);
        let abandoned = |requester| (id, Abandoned { requester, since: Instant::now(), asking_at });
        self.abandoned.extend(waiter.requester.map(abandoned));
        if self.abandoned.len() > MAX_ABANDONED {
            self.abandoned.pop_first();
        }
        true
    }

    /// Decides which call owns a server message that names no request. Only the calls up to
    /// `last_id` were sent before it came.
    ///
    /// A wrong guess would show one client's elicitation to another client. So there must be a
    /// single call in flight, or only calls of one legacy session, because such a session receives
    /// server requests independently of its calls. A call that was already waiting for an answer when
    /// a newer call was sent does not count, since it can do nothing until it has that answer.
    pub(crate) fn ownership(&mut self, last_id: u64) -> Ownership {
        self.abandoned.retain(|_, it| it.since.elapsed() < OWNERSHIP_TIMEOUT);
        let calls = self.waiting.range(..=last_id);
        let newest = calls.clone().rfind(|(_, it)| it.requester.is_some()).map_or(0, |it| *it.0);
        let abandoned = self.abandoned.range(..=last_id).map(|(_, it)| it);
        let mut abandoned = abandoned
            .filter(|it| it.asking_at.is_none_or(|at| at >= newest))
            .map(|it| it.requester);
        let calls = calls
            .filter(
                |(_, it)| !matches!(it.asking, Asking::Open { last_id, .. } if last_id < newest),
            )
            .filter_map(|(_, waiter)| Some((waiter.requester?, waiter)));
        // Prefer a running call, and otherwise the one that was parked last.
        let likeliest = calls.clone().min_by_key(|(_, call)| call.parked_at.map(Reverse));
        let Some((requester, chosen)) = likeliest else {
            return abandoned.next().map_or(Ownership::NoCall, |_| Ownership::Cancelled);
        };
        let mut others = calls.filter(|(_, call)| !std::ptr::eq(*call, chosen));
        let is_only_owner = others.all(|(other, call)| match call.parked_at {
            Some(since) => requester.is_same_client(other) || since.elapsed() >= OWNERSHIP_TIMEOUT,
            None => requester.is_same_client(other) && requester.era == Era::Legacy,
        });
        let is_certain = is_only_owner && abandoned.all(|other| requester.is_same_client(other));
        if is_certain { Ownership::Call(chosen.inbox.clone()) } else { Ownership::Uncertain }
    }
}

/// The server requests on one link that await an answer.
#[derive(Default)]
pub(super) struct OpenRequests {
    open: HashMap<Json, CancellationToken>,
    last_closed: Option<Instant>,
}

impl OpenRequests {
    /// Adds a request, and returns whether the number of open requests is within the limit.
    pub(crate) fn insert(&mut self, id: Json, cancelled: CancellationToken) -> bool {
        self.open.insert(id, cancelled);
        self.open.len() <= MAX_OPEN_REQUESTS
    }

    pub(crate) fn remove(&mut self, id: &Json) {
        self.open.remove(id);
        self.last_closed = Some(Instant::now());
    }

    pub(crate) fn cancel(&self, id: &Json) {
        if let Some(cancelled) = self.open.get(id) {
            cancelled.cancel();
        }
    }

    /// Returns the last time at which the server was waiting for an answer, which may be now.
    pub(crate) fn waited_until(&self) -> Option<Instant> {
        if self.open.is_empty() { self.last_closed } else { Some(Instant::now()) }
    }
}

/// Parses one of the gateway's request ids or progress tokens. Some servers echo them as strings.
pub(super) fn own_id(id: &Json) -> Option<u64> {
    id.as_str().trim_matches('"').parse().ok()
}
