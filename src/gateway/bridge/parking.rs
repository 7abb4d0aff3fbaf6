//! Calls that a legacy server keeps open while a modern client is asked its question.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Pause, UpstreamCall};
use crate::{
    audit::{CallId, Journal, Outcome},
    gateway::Caller,
    identity::User,
    quota::Reservation,
    upstream::ServerRequest,
    wire::{Json, Object, Reply, RpcError},
};

/// The key of the server's request in `inputRequests`, and of its answer in `inputResponses`.
pub const INPUT_KEY: &str = "question";

pub struct Parking {
    journal: Arc<Journal>,
    calls: Mutex<HashMap<u64, Box<Parked>>>,
}

pub struct Parked {
    pub call: CallId,
    user: User,
    /// Those that the server got. A retry cannot change them.
    arguments: Option<Json>,
    upstream: UpstreamCall,
    question: ServerRequest,
    _reservation: Reservation,
    _expiry: AbortOnDropHandle<()>,
}

impl Parking {
    pub fn new(journal: &Arc<Journal>) -> Arc<Self> {
        Arc::new(Self { journal: journal.clone(), calls: Mutex::default() })
    }

    /// Puts the arguments of a parked call in `params`. False if there is no such call.
    pub fn restore_arguments(&self, key: u64, params: &mut Object) -> bool {
        let Some(arguments) = self.calls.lock().get(&key).map(|parked| parked.arguments.clone())
        else {
            return false;
        };
        params.set_or_remove("arguments", arguments);
        true
    }

    pub fn take(&self, key: u64) -> Option<Box<Parked>> {
        self.calls.lock().remove(&key)
    }

    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.calls.lock()));
    }

    /// Returns the key that takes the call up again.
    pub fn park(
        self: &Arc<Self>,
        caller: &Caller,
        params: &Object,
        call: CallId,
        (upstream, question): (UpstreamCall, ServerRequest),
    ) -> u64 {
        let (key, mut deadline, parking) = (fastrand::u64(..), upstream.deadline, self.clone());
        let arguments = params.get("arguments").map(Json::detached);
        let size = params.size() + question.params.size() + question.params.overhead();
        let _reservation = caller.share.reserve(size);
        let mut calls = self.calls.lock();
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            deadline.wait().await;
            let unanswered =
                RpcError::internal("The client did not answer within limits.call_time");
            if let Some(expired) = parking.take(key) {
                parking.end_parked(&expired, Outcome::Timeout, Err(unanswered));
            }
        }));
        let user = caller.user().clone();
        let parked = Parked { call, user, arguments, upstream, question, _reservation, _expiry };
        calls.insert(key, Box::new(parked));
        key
    }

    pub fn retain_users(&self, keep: impl Fn(&User) -> bool) {
        let cancelled: Vec<_> =
            self.calls.lock().extract_if(|_, parked| !keep(&parked.user)).collect();
        for (_, parked) in cancelled {
            self.end_parked(&parked, Outcome::Cancelled, Ok(Object::new()));
        }
    }

    fn end_parked(&self, parked: &Parked, outcome: Outcome, reply: Reply) {
        let (journal, user, call) = (self.journal.clone(), parked.user.name.clone(), parked.call);
        tokio::spawn(async move { journal.finish_paused(&user, call, outcome, &reply).await });
    }
}

impl Parked {
    /// Gives the server the answer in a retry's `params`. Without one, the call pauses again.
    pub fn answer(self, params: &Object) -> Result<UpstreamCall, Pause> {
        let Self { upstream, question, .. } = self;
        let Some(answer) = answer_in(params) else {
            return Err(Pause::Parked(Box::new((upstream, question))));
        };
        upstream.round.iter().for_each(|(exchange, _)| exchange.set_parked(false));
        question.answer(Ok(answer));
        Ok(upstream)
    }
}

/// The answer to a parked call's request, if a retry's `params` have one.
pub fn answer_in(params: &Object) -> Option<Object> {
    params.object("inputResponses")?.object(INPUT_KEY)
}
