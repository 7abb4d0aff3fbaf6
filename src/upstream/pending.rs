//! The requests that await a reply on one link, and whose they are.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::wire::{Era, Queue};

/// How long a cancelled or parked call is suspected of still running, and of being the one that asks.
const LINGER: Duration = Duration::from_secs(30);
const MOST_ABANDONED: usize = 1024;

/// One stdio connection, or one legacy HTTP session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SessionId(pub u128);

/// The client on whose behalf a request is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Patron {
    /// Modern HTTP clients have none, and cannot be told apart.
    pub session: Option<SessionId>,
    pub era: Era,
}

impl Patron {
    fn is_surely(self, other: Self) -> bool {
        self == other && self.session.is_some()
    }
}

#[derive(Default)]
pub(super) struct Pending {
    last_id: u64,
    waiting: BTreeMap<u64, Waiter>,
    abandoned: BTreeMap<u64, (Patron, Instant)>,
}

struct Waiter {
    inbox: Arc<Queue>,
    /// None for the gateway's own requests.
    patron: Option<Patron>,
    /// When its client was asked something, if it has not come back. It may never do so.
    parked_at: Option<Instant>,
}

/// Who a message belongs to that names no request.
pub(super) enum Ownership<'a> {
    Call(&'a Arc<Queue>),
    NoCall,
    Uncertain,
}

impl Pending {
    pub fn add(&mut self, inbox: Arc<Queue>, patron: Option<Patron>) -> u64 {
        self.last_id += 1;
        self.waiting.insert(self.last_id, Waiter { inbox, patron, parked_at: None });
        self.last_id
    }

    pub fn inbox(&self, id: u64) -> Option<&Arc<Queue>> {
        self.waiting.get(&id).map(|waiter| &waiter.inbox)
    }

    pub fn set_parked(&mut self, id: u64, is_parked: bool) {
        self.waiting.entry(id).and_modify(|waiter| waiter.parked_at = is_parked.then(Instant::now));
    }

    pub fn has_patron(&self, id: u64) -> bool {
        self.waiting.get(&id).is_some_and(|waiter| waiter.patron.is_some())
    }

    pub fn inboxes(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.waiting.values().map(|waiter| &waiter.inbox)
    }

    pub fn finish(&mut self, id: u64) -> Option<Arc<Queue>> {
        self.abandoned.remove(&id);
        self.waiting.remove(&id).map(|waiter| waiter.inbox)
    }

    /// False if the request had its reply already.
    pub fn abandon(&mut self, id: u64) -> bool {
        let Some(waiter) = self.waiting.remove(&id) else { return false };
        self.abandoned.extend(waiter.patron.map(|patron| (id, (patron, Instant::now()))));
        if self.abandoned.len() > MOST_ABANDONED {
            self.abandoned.pop_first();
        }
        true
    }

    /// Guessing would show one client's question to another. So there must be a single call in
    /// flight, or only calls of one legacy session, which takes questions apart from any call.
    pub fn ownership(&mut self) -> Ownership<'_> {
        self.abandoned.retain(|_, (_, since)| since.elapsed() < LINGER);
        let calls = self.waiting.values().filter_map(|waiter| Some((waiter.patron?, waiter)));
        let likeliest = calls.clone().min_by_key(|(_, call)| call.parked_at.map(Reverse));
        let Some((patron, chosen)) = likeliest else {
            return Ownership::NoCall;
        };
        let mut others = calls.filter(|(_, call)| !std::ptr::eq(*call, chosen));
        let is_alone = others.all(|(other, call)| match call.parked_at {
            Some(since) => patron.is_surely(other) || since.elapsed() >= LINGER,
            None => patron.is_surely(other) && patron.era == Era::Legacy,
        }) && self.abandoned.values().all(|(other, _)| patron.is_surely(*other));
        if is_alone { Ownership::Call(&chosen.inbox) } else { Ownership::Uncertain }
    }
}
