//! Parked calls: a legacy server keeps such a call open while a modern client answers its request.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Pause, UpstreamCall};
use crate::{
    audit::{CallId, Journal, Outcome},
    gateway::Caller,
    identity::Access,
    quota::Reservation,
    upstream::ServerRequest,
    wire::{Json, Object, Reply, RpcError},
};

/// The key of the server's request in `inputRequests`, and of its answer in `inputResponses`.
pub(crate) const INPUT_KEY: &str = "question";

/// The parked calls, by the key in their resume token.
pub(crate) struct Parking {
    journal: Arc<Journal>,
    calls: Mutex<HashMap<u64, Box<Parked>>>,
}

/// A parked call, with the server request that it waits on.
pub(crate) struct Parked {
    pub call: CallId,
    access: Access,
    /// The arguments that the server got. A retry cannot change them.
    arguments: Option<Json>,
    upstream: UpstreamCall,
    request: ServerRequest,
    _reservation: Reservation,
    _expiry: AbortOnDropHandle<()>,
}

impl Parking {
    pub(crate) fn new(journal: &Arc<Journal>) -> Arc<Self> {
        Arc::new(Self { journal: journal.clone(), calls: Mutex::default() })
    }

    /// Puts the arguments of a parked call in `params`. Returns false if there is no such call.
    pub(crate) fn restore_arguments(&self, key: u64, params: &mut Object) -> bool {
        let arguments = self.calls.lock().get(&key).map(|parked| parked.arguments.clone());
        arguments.map(|arguments| params.set_or_remove("arguments", arguments)).is_some()
    }

    pub(crate) fn take(&self, key: u64) -> Option<Box<Parked>> {
        self.calls.lock().remove(&key)
    }

    pub(crate) fn clear(&self) {
        drop(std::mem::take(&mut *self.calls.lock()));
    }

    /// Parks a call until its deadline, and returns the key that resumes it.
    pub(crate) fn park(
        self: &Arc<Self>,
        caller: &Caller,
        params: &Object,
        call: CallId,
        (upstream, request): (UpstreamCall, ServerRequest),
    ) -> u64 {
        let (key, mut deadline, parking) = (fastrand::u64(..), upstream.deadline, self.clone());
        let arguments = params.get("arguments").map(Json::detached);
        let size = params.size() + request.params.size() + request.params.overhead();
        let _reservation = caller.share.reserve(size);
        let mut calls = self.calls.lock();
        let _expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            deadline.wait().await;
            if let Some(expired) = parking.take(key) {
                let error = RpcError::internal("The client did not answer within limits.call_time");
                parking.end_parked(&expired, Outcome::Timeout, Err(error));
            }
        }));
        let access = caller.access().clone();
        let parked = Parked { call, access, arguments, upstream, request, _reservation, _expiry };
        calls.insert(key, Box::new(parked));
        key
    }

    pub(crate) fn retain(&self, keep: impl Fn(&Access) -> bool) {
        let cancelled: Vec<_> =
            self.calls.lock().extract_if(|_, parked| !keep(&parked.access)).collect();
        for (_, parked) in cancelled {
            self.end_parked(&parked, Outcome::Cancelled, Ok(Object::new()));
        }
    }

    /// Records the outcome of a call that will not be resumed.
    fn end_parked(&self, parked: &Parked, outcome: Outcome, reply: Reply) {
        let (journal, user, call) =
            (self.journal.clone(), parked.access.user.name.clone(), parked.call);
        tokio::spawn(async move { journal.finish_paused(&user, call, outcome, &reply).await });
    }
}

impl Parked {
    /// Gives the server the answer in a retry's `params`. Without one, the call pauses again.
    pub(crate) fn answer(self, params: &Object) -> Result<UpstreamCall, Pause> {
        let Self { upstream, request, .. } = self;
        let Some(answer) = answer_in(params) else {
            return Err(Pause::Parked(Box::new((upstream, request))));
        };
        upstream.round.iter().for_each(|(exchange, _)| exchange.set_parked(false));
        request.answer(Ok(answer));
        Ok(upstream)
    }
}

/// Returns the answer to a parked call's server request, if a retry's `params` have one.
pub(crate) fn answer_in(params: &Object) -> Option<Object> {
    params.object("inputResponses")?.object(INPUT_KEY)
}
