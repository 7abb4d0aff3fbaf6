//! Calls that go back to a modern client unfinished.
//!
//! The client gets a sealed ticket as `requestState`, good for that user and that tool alone. A
//! modern server's own state rides inside it. A legacy server keeps its call open instead, so that
//! call is parked here, and the retry answers its question rather than calling it again.
//!
//! A ticket can be sent any number of times, with any arguments. So a retry joins the audit row of
//! its call only if it is the first, and repeats that call exactly. Any other is a call of its own.

use std::sync::Arc;

use rmcp::model::SealOptions;
use serde::{Deserialize, Serialize};

use super::{
    Pause, Sealer,
    parking::{INPUT_KEY, Parked, Parking, answer_in},
    translate::{self, URLS_REQUIRED},
};
use crate::{
    audit::{CallId, Journal},
    gateway::{Caller, RecentMap, content},
    identity::User,
    live_config::LiveConfig,
    wire::{Json, Method, Object, Revision, RpcError},
};

pub struct PausedCalls {
    config: Arc<LiveConfig>,
    sealer: Sealer,
    parking: Arc<Parking>,
    /// The retries that may join the audit row of their call, by their digest.
    awaited_retries: RecentMap<blake3::Hash, ()>,
}

/// What the client gets as `requestState`, sealed, and brings back with its retry.
#[derive(Serialize, Deserialize)]
pub struct ResumeToken {
    call: CallId,
    /// The server's own `requestState`, as JSON.
    state: Option<String>,
    parked: Option<u64>,
}

/// What a request continues.
pub enum Resumed {
    Nothing,
    /// A call that its server has left, and is now sent again with the answers.
    Round(CallId),
    Parked(Box<Parked>),
}

impl Resumed {
    /// The audit row that the request belongs to, unless it needs its own.
    pub fn call(&self) -> Option<CallId> {
        match self {
            Self::Nothing => None,
            Self::Round(call) => Some(*call),
            Self::Parked(parked) => Some(parked.call),
        }
    }
}

impl ResumeToken {
    /// Whether it is for a parked call, and `params` have the answer that the call waits for.
    pub fn is_answered_by(&self, params: &Object) -> bool {
        self.parked.is_some() && answer_in(params).is_some()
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
            || !caller.client.features.urls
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
    let request = |(key, method, mut params): (String, Method, Object)| {
        content::fit_request(&method, &mut params, Revision::MODERN);
        (key, Object::new().with("method", method.as_str()).with("params", params))
    };
    let requests: Object = questions.into_iter().map(request).collect();
    translate::signed(
        Object::new().with("resultType", "input_required").with("inputRequests", requests),
    )
}

impl PausedCalls {
    pub fn new(config: &Arc<LiveConfig>, sealer: Sealer, journal: &Arc<Journal>) -> Self {
        let (parking, awaited_retries) = (Parking::new(journal), RecentMap::default());
        Self { config: config.clone(), sealer, parking, awaited_retries }
    }

    /// Cancels the parked calls of every user for whom `keep` is false.
    pub fn retain_users(&self, keep: impl Fn(&User) -> bool) {
        self.parking.retain_users(keep);
    }

    /// Drops all parked calls.
    pub fn clear(&self) {
        self.parking.clear();
    }

    /// Pauses a call, and returns the `input_required` result that the client gets.
    pub fn pause(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
        params: &Object,
        call: CallId,
        pause: Pause,
    ) -> Object {
        let (result, parked) = match pause {
            Pause::Input(result) => (result, None),
            Pause::Parked(parked) => {
                let question = &parked.1;
                let asked =
                    (INPUT_KEY.to_owned(), question.method.clone(), question.params.clone());
                (input_required([asked]), Some(self.parking.park(caller, params, call, *parked)))
            }
        };
        let token =
            ResumeToken { call, state: result.get("requestState").map(Json::to_string), parked };
        let lifetime = SealOptions::new().ttl(self.config.get().limits.call_time.0);
        let sealed = self.sealer.seal(caller.user(), &[method.as_str(), subject], lifetime, &token);
        if parked.is_none() {
            self.awaited_retries.insert(caller.user(), retry_digest(caller, params, &sealed), ());
        }
        result.with("requestState", &*sealed)
    }

    /// The ticket that a request brings back, if any. If it is for a parked call, the arguments in
    /// `params` are replaced by those that the server got.
    pub fn open_token(
        &self,
        caller: &Caller,
        method: &Method,
        subject: &str,
        params: &mut Object,
    ) -> Result<Option<ResumeToken>, RpcError> {
        let Some(state) = params.get("requestState").filter(|state| !state.is_null()) else {
            return Ok(None);
        };
        let unseal =
            |sealed: &str| self.sealer.open(caller.user(), &[method.as_str(), subject], sealed);
        let token: ResumeToken = (state.text().as_deref().and_then(unseal))
            .ok_or_else(|| RpcError::invalid_params("`requestState` is invalid or has expired"))?;
        match token.parked {
            Some(key) if !self.parking.restore_arguments(key, params) => Err(not_parked()),
            _ => Ok(Some(token)),
        }
    }

    /// Uses a ticket up, and puts the server's own `requestState` in its place.
    pub fn resume(
        &self,
        caller: &Caller,
        params: &mut Object,
        token: Option<ResumeToken>,
    ) -> Result<Resumed, RpcError> {
        let Some(ResumeToken { call, state, parked }) = token else { return Ok(Resumed::Nothing) };
        let resumed = match parked {
            Some(key) => Resumed::Parked(self.parking.take(key).ok_or_else(not_parked)?),
            None => {
                let sealed = params.text("requestState").unwrap_or_default();
                let digest = retry_digest(caller, params, &sealed);
                let awaited = self.awaited_retries.remove(caller.user(), &digest);
                awaited.map_or(Resumed::Nothing, |()| Resumed::Round(call))
            }
        };
        params.set_or_remove("requestState", state.and_then(|state| Json::parse(state).ok()));
        Ok(resumed)
    }
}

/// Covers a ticket, and all that the audit row of its call says and the ticket does not.
fn retry_digest(caller: &Caller, params: &Object, sealed: &str) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(Json::of(&(sealed, &caller.access().profile, &caller.client.name)).as_bytes());
    hasher.update(params.get("arguments").map_or(&[], Json::as_bytes)).finalize()
}

fn not_parked() -> RpcError {
    RpcError::invalid_params(
        "That question has been answered, has expired, or was asked by another gateway. \
         The call was not run again",
    )
}
