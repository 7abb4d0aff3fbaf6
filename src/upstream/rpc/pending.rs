//! The requests that await a reply on one link, and whose they are.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rmcp::model::ErrorCode;
use tokio::time::Instant;

use crate::{
    identity::Requester,
    wire::{Era, Message, Queue, Reply, RpcError},
};

/// How long a cancelled or parked call is suspected of still running, and of being the one that asks.
const LINGER: Duration = Duration::from_secs(30);
const MOST_ABANDONED: usize = 1024;

pub(super) struct Pending {
    first_id: u64,
    last_id: u64,
    waiting: BTreeMap<u64, Waiter>,
    abandoned: BTreeMap<u64, (Requester, Instant)>,
    /// The last id when a notification or a response was sent, until a later request is answered.
    posted_after: Option<u64>,
    /// Errors without an id, and the requests that they may be about.
    unmatched: Vec<RpcError>,
    suspects: BTreeSet<u64>,
}

struct Waiter {
    inbox: Arc<Queue>,
    /// None for the gateway's own requests.
    requester: Option<Requester>,
    /// When its client was asked something, if it has not come back. It may never do so.
    parked_at: Option<Instant>,
    /// The server has shown that it has read the request.
    is_acknowledged: bool,
    /// What it gets unless a proper reply comes soon.
    fallback: Option<Reply>,
}

/// Who a message belongs to that names no request.
pub(super) enum Ownership<'a> {
    Call(&'a Arc<Queue>),
    NoCall,
    Uncertain,
}

impl Pending {
    pub fn new() -> Self {
        // A server may log the messages of its other connections, whose ids are small.
        let first_id = fastrand::u64(1_000_000..9_000_000);
        Self {
            first_id,
            last_id: first_id - 1,
            waiting: BTreeMap::new(),
            abandoned: BTreeMap::new(),
            posted_after: None,
            unmatched: Vec::new(),
            suspects: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, inbox: Arc<Queue>, requester: Option<Requester>) -> u64 {
        self.last_id += 1;
        let waiter =
            Waiter { inbox, requester, parked_at: None, is_acknowledged: false, fallback: None };
        self.waiting.insert(self.last_id, waiter);
        self.last_id
    }

    /// Whether a request on this link has had this id.
    pub fn has_used(&self, id: u64) -> bool {
        (self.first_id..=self.last_id).contains(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn inbox(&self, id: u64) -> Option<&Arc<Queue>> {
        self.waiting.get(&id).map(|waiter| &waiter.inbox)
    }

    /// The inbox of a request that the server has just named in a notification.
    pub fn acknowledge(&mut self, id: u64) -> Option<Arc<Queue>> {
        self.suspects.remove(&id);
        let waiter = self.waiting.get_mut(&id)?;
        waiter.is_acknowledged = true;
        Some(waiter.inbox.clone())
    }

    /// Returns whether this is the request's first fallback. An error never replaces an earlier one.
    pub fn set_fallback(&mut self, id: u64, reply: Reply) -> bool {
        let Some(Waiter { fallback, .. }) = self.waiting.get_mut(&id) else { return false };
        let is_first = fallback.is_none();
        if is_first || reply.is_ok() {
            *fallback = Some(reply);
        }
        is_first
    }

    pub fn take_fallback(&mut self, id: u64) -> Option<Reply> {
        self.waiting.get_mut(&id)?.fallback.take()
    }

    /// Gives each request its fallback, if it has one, and then closes its inbox.
    pub fn close_inboxes(&mut self) {
        for (&id, Waiter { inbox, fallback, .. }) in &mut self.waiting {
            if let Some(reply) = fallback.take() {
                inbox.push(Message::Response { id: id.into(), reply });
            }
            inbox.close();
        }
    }

    /// Notes that a notification or a response was sent. Some servers answer those with an error.
    pub fn record_post(&mut self) {
        self.posted_after = Some(self.last_id);
    }

    /// Notes an error without an id, if it can only be about a request that the server cannot read.
    pub fn record_unmatched(&mut self, error: RpcError) {
        let is_about_request = self.posted_after.is_none()
            && (error.is(ErrorCode::PARSE_ERROR) || error.is(ErrorCode::INVALID_REQUEST));
        if is_about_request && self.unmatched.len() < self.waiting.len() {
            let unread = self.waiting.iter().filter(|(_, waiter)| !waiter.is_acknowledged);
            self.suspects.extend(unread.map(|(id, _)| id));
            self.unmatched.push(error);
        }
    }

    /// The requests that those errors are about, once all the others have been answered.
    pub fn take_matched(&mut self) -> Vec<(u64, RpcError)> {
        if self.unmatched.is_empty() || self.suspects.len() > self.unmatched.len() {
            return Vec::new();
        }
        std::mem::take(&mut self.suspects)
            .into_iter()
            .zip(std::mem::take(&mut self.unmatched))
            .collect()
    }

    pub fn set_parked(&mut self, id: u64, is_parked: bool) {
        self.waiting.entry(id).and_modify(|waiter| waiter.parked_at = is_parked.then(Instant::now));
    }

    pub fn has_requester(&self, id: u64) -> bool {
        self.waiting.get(&id).is_some_and(|waiter| waiter.requester.is_some())
    }

    pub fn finish(&mut self, id: u64) -> Option<Arc<Queue>> {
        self.abandoned.remove(&id);
        self.suspects.remove(&id);
        self.posted_after.take_if(|before| *before < id);
        self.waiting.remove(&id).map(|waiter| waiter.inbox)
    }

    /// False if the request had its reply already.
    pub fn abandon(&mut self, id: u64) -> bool {
        let Some(waiter) = self.waiting.remove(&id) else { return false };
        // The error may have been about this one, and then must not fail another.
        if self.suspects.remove(&id) {
            self.unmatched.pop();
        }
        self.abandoned.extend(waiter.requester.map(|requester| (id, (requester, Instant::now()))));
        if self.abandoned.len() > MOST_ABANDONED {
            self.abandoned.pop_first();
        }
        true
    }

    /// Guessing would show one client's question to another. So there must be a single call in
    /// flight, or only calls of one legacy session, which takes questions apart from any call.
    pub fn ownership(&mut self) -> Ownership<'_> {
        self.abandoned.retain(|_, (_, since)| since.elapsed() < LINGER);
        let calls = self.waiting.values().filter_map(|waiter| Some((waiter.requester?, waiter)));
        let likeliest = calls.clone().min_by_key(|(_, call)| call.parked_at.map(Reverse));
        let Some((requester, chosen)) = likeliest else {
            return Ownership::NoCall;
        };
        let mut others = calls.filter(|(_, call)| !std::ptr::eq(*call, chosen));
        let is_alone =
            others.all(|(other, call)| match call.parked_at {
                Some(since) => requester.is_same_client(other) || since.elapsed() >= LINGER,
                None => requester.is_same_client(other) && requester.era == Era::Legacy,
            }) && self.abandoned.values().all(|(other, _)| requester.is_same_client(*other));
        if is_alone { Ownership::Call(&chosen.inbox) } else { Ownership::Uncertain }
    }
}
