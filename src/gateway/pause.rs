//! Calls that go back to a modern client unfinished.
//!
//! The client gets a sealed ticket as `requestState`, good for that user and that tool alone. A
//! modern server's own state rides inside it. A legacy server keeps its call open instead, so that
//! call is parked here, and the retry answers its question rather than calling it again.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use rmcp::model::{ErrorCode, SealOptions};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::sleep_until;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Caller, Gateway,
    flight::{Flight, Landing},
    translate,
};
use crate::{
    audit::{CallId, Outcome},
    upstream::{Question, User},
    wire::{Json, Method, Object, Revision, RpcError},
};

/// A legacy server's way of saying that the user must first visit some URLs.
pub(super) const URLS_REQUIRED: ErrorCode = ErrorCode(-32042);
const QUESTION_KEY: &str = "question";

pub(super) enum Pause {
    /// An `input_required` result.
    Input(Object),
    Task {
        result: Object,
        server: Arc<str>,
    },
    Parked(Box<(Flight, Question)>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ticket {
    pub call: CallId,
    /// The server's own `requestState`, as JSON.
    state: Option<String>,
    parked: Option<u64>,
}

#[derive(Default)]
pub(super) struct Parking(Mutex<HashMap<u64, Parked>>);

struct Parked {
    user: User,
    call: CallId,
    flight: Flight,
    question: Question,
    _expiry: AbortOnDropHandle<()>,
}

impl Ticket {
    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }
}

impl Parking {
    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
    }
}

impl Pause {
    /// Modern revisions have no error for this, and ask instead. The retry makes the call anew,
    /// as a legacy client would, unless the user has said no.
    pub fn for_urls(caller: &Caller, params: &Object, error: &RpcError) -> Option<Self> {
        let answers = params.object("inputResponses").unwrap_or_default();
        let has_declined = answers
            .iter()
            .any(|(_, answer)| answer.object().is_none_or(|answer| !answer.is("action", "accept")));
        if !error.is(URLS_REQUIRED)
            || !caller.is_modern()
            || !caller.client.offers.urls
            || has_declined
        {
            return None;
        }
        let visits = error.0.object("data")?.items("elicitations");
        let questions = visits
            .iter()
            .filter_map(Json::object)
            .enumerate()
            .map(|(n, visit)| (format!("url{n}"), Method::Elicit, visit));
        Some(Self::Input(input_required(questions)))
    }
}

fn input_required(questions: impl IntoIterator<Item = (String, Method, Object)>) -> Object {
    let requests = questions.into_iter().fold(Object::new(), |all, (key, method, mut params)| {
        translate::question(&method, &mut params, Revision::MODERN);
        all.with(&key, Object::new().with("method", method.as_str()).with("params", params))
    });
    translate::signed(
        Object::new().with("resultType", "input_required").with("inputRequests", requests),
    )
}

impl Gateway {
    /// The interim result that the client gets.
    pub(super) fn pause(
        self: &Arc<Self>,
        caller: &Caller,
        method: &Method,
        subject: &str,
        call: CallId,
        pause: Pause,
    ) -> Object {
        let (result, parked) = match pause {
            Pause::Task { result, server } => {
                return self.adopt_task(caller, subject, &server, call, result);
            }
            Pause::Input(result) => (result, None),
            Pause::Parked(parked) => {
                let (flight, question) = *parked;
                let asked =
                    (QUESTION_KEY.to_owned(), question.method.clone(), question.params.clone());
                (input_required([asked]), Some(self.park(caller, call, flight, question)))
            }
        };
        let ticket =
            Ticket { call, state: result.get("requestState").map(Json::to_string), parked };
        let lifetime = SealOptions::new().ttl(self.catalog.config().limits.call_time.0);
        result.with(
            "requestState",
            &*self.seal(caller, &[method.as_str(), subject], lifetime, &ticket),
        )
    }

    fn park(
        self: &Arc<Self>,
        caller: &Caller,
        call: CallId,
        flight: Flight,
        question: Question,
    ) -> u64 {
        let (key, deadline, gateway) = (fastrand::u64(..), flight.deadline, self.clone());
        let mut parking = self.parking.0.lock();
        let expiry = tokio::spawn(async move {
            sleep_until(deadline).await;
            let Some(expired) = gateway.parking.0.lock().remove(&key) else { return };
            let unanswered =
                Err(RpcError::internal("The client did not answer within limits.call_time"));
            let _ = gateway
                .journal
                .finish_paused(&expired.user.name, call, Outcome::Timeout, &unanswered)
                .await;
        });
        let (user, _expiry) = (caller.access.user.clone(), AbortOnDropHandle::new(expiry));
        parking.insert(key, Parked { user, call, flight, question, _expiry });
        key
    }

    pub(super) fn cancel_parked(&self, whose: impl Fn(&User) -> bool) {
        let cancelled: Vec<_> =
            self.parking.0.lock().extract_if(|_, parked| whose(&parked.user)).collect();
        for (_, Parked { user, call, .. }) in cancelled {
            let (journal, reply) = (self.journal.clone(), Ok(Object::new()));
            tokio::spawn(async move {
                journal.finish_paused(&user.name, call, Outcome::Cancelled, &reply).await
            });
        }
    }

    /// The ticket that a request brings back, if any.
    pub(super) fn ticket(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
        params: &Object,
    ) -> Result<Option<Ticket>, RpcError> {
        let Some(state) = params.get("requestState").filter(|state| !state.is_null()) else {
            return Ok(None);
        };
        let ticket = state
            .text()
            .and_then(|sealed| self.unseal(caller, &[method.as_str(), subject], &sealed));
        ticket
            .map(Some)
            .ok_or_else(|| RpcError::invalid_params("`requestState` is invalid or has expired"))
    }

    /// Takes up a paused call where it left off. Returns early if there is nothing to wait for.
    pub(super) fn resume(
        &self,
        flight: &mut Flight,
        params: &mut Object,
        ticket: Option<Ticket>,
    ) -> Option<Landing> {
        let Ticket { state, parked, .. } = ticket?;
        match state.and_then(|state| Json::parse(state).ok()) {
            Some(state) => params.set("requestState", state),
            None => drop(params.remove("requestState")),
        }
        let parked = self.parking.0.lock().remove(&parked?);
        let Some(Parked { flight: waiting, question, .. }) = parked else {
            let why = "That question has been answered, has expired, or was asked by another gateway. The call was not run again";
            return Some(Landing::Ended(Outcome::Error, Err(RpcError::invalid_params(why))));
        };
        let Some(answer) =
            params.object("inputResponses").and_then(|answers| answers.object(QUESTION_KEY))
        else {
            return Some(Landing::Paused(Pause::Parked(Box::new((waiting, question)))));
        };
        waiting.leg.iter().for_each(|(exchange, _)| exchange.set_parked(false));
        question.answer(Ok(answer));
        *flight = waiting;
        None
    }

    /// Signs `value` for this caller's user and this `purpose`. It is not hidden from the client.
    pub(super) fn seal(
        &self,
        caller: &Caller,
        purpose: &[&str],
        options: SealOptions,
        value: &impl Serialize,
    ) -> String {
        let binding = Json::of(&(&caller.access.user.name, purpose));
        self.sealer
            .seal_with(Json::of(value).as_bytes(), &options.associated_data(binding.as_bytes()))
    }

    pub(super) fn unseal<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        purpose: &[&str],
        sealed: &str,
    ) -> Option<T> {
        let binding = Json::of(&(&caller.access.user.name, purpose));
        self.sealer.open_json_with(sealed, binding.as_bytes()).ok()
    }
}
