//! Calls that a legacy server keeps open while a modern client is asked its question.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Caller, Gateway,
    pause::{Pause, answer_in},
    upstream_call::UpstreamCall,
};
use crate::{
    audit::{CallId, Outcome},
    quota::Reservation,
    upstream::{Question, User},
    wire::{Json, Object, Reply, RpcError},
};

#[derive(Default)]
pub(super) struct Parking(Mutex<HashMap<u64, Box<Parked>>>);

pub(super) struct Parked {
    pub call: CallId,
    user: User,
    /// Those that the server got. A retry cannot change them.
    arguments: Option<Json>,
    upstream: UpstreamCall,
    question: Question,
    _reservation: Reservation,
    _expiry: AbortOnDropHandle<()>,
}

impl Parking {
    /// Puts the arguments of a parked call in `params`. False if there is no such call.
    pub fn restore_arguments(&self, key: u64, params: &mut Object) -> bool {
        let Some(arguments) = self.0.lock().get(&key).map(|parked| parked.arguments.clone()) else {
            return false;
        };
        params.set_or_remove("arguments", arguments);
        true
    }

    pub fn take(&self, key: u64) -> Option<Box<Parked>> {
        self.0.lock().remove(&key)
    }

    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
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

impl Gateway {
    /// Returns the key that takes the call up again.
    pub(super) fn park(
        self: &Arc<Self>,
        caller: &Caller,
        params: &Object,
        call: CallId,
        (upstream, question): (UpstreamCall, Question),
    ) -> u64 {
        let (key, mut deadline, gateway) = (fastrand::u64(..), upstream.deadline, self.clone());
        let arguments = params.get("arguments").map(Json::detached);
        let size = params.size() + question.params.size() + question.params.overhead();
        let _reservation = self.share_of(caller).reserve(size);
        let mut parking = self.parking.0.lock();
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            deadline.passed().await;
            let unanswered =
                RpcError::internal("The client did not answer within limits.call_time");
            if let Some(expired) = gateway.parking.take(key) {
                gateway.end_parked(&expired, Outcome::Timeout, Err(unanswered));
            }
        }));
        let user = caller.access.user.clone();
        let parked = Parked { call, user, arguments, upstream, question, _reservation, _expiry };
        parking.insert(key, Box::new(parked));
        key
    }

    pub(super) fn cancel_parked(&self, whose: impl Fn(&User) -> bool) {
        let cancelled: Vec<_> =
            self.parking.0.lock().extract_if(|_, parked| whose(&parked.user)).collect();
        for (_, parked) in cancelled {
            self.end_parked(&parked, Outcome::Cancelled, Ok(Object::new()));
        }
    }

    fn end_parked(&self, parked: &Parked, outcome: Outcome, reply: Reply) {
        let (journal, user, call) = (self.journal.clone(), parked.user.name.clone(), parked.call);
        tokio::spawn(async move { journal.finish_paused(&user, call, outcome, &reply).await });
    }
}
