//! Calls that go back to a modern client unfinished.
//!
//! The client gets a sealed resume token as `requestState`, valid only for that user and that tool.
//! A modern server's own state is carried inside it. A legacy server keeps its call open instead,
//! so that call is parked, and the retry answers the server's request without calling the tool
//! again.
//!
//! A client can send a resume token any number of times, with any arguments. So a retry joins the
//! audit row of its call only if it is the first retry and repeats that call exactly. Any other
//! retry is recorded as a separate call.

use std::sync::Arc;

use rmcp::model::SealOptions;
use serde::{Deserialize, Serialize};

use super::{
    Pause, Signer,
    parking::{INPUT_KEY, Parked, Parking, answer_in},
    translate::{self, URLS_REQUIRED},
};
use crate::{
    audit::{CallId, Journal},
    gateway::{Caller, RecentMap, content},
    identity::Access,
    live_config::LiveConfig,
    upstream::ServerRequest,
    wire::{Json, Method, Object, Revision, RpcError},
};

/// Issues resume tokens, and matches each retry with the call that it continues.
pub(crate) struct PausedCalls {
    config: Arc<LiveConfig>,
    signer: Signer,
    parking: Arc<Parking>,
    /// The retries that may join the audit row of their call, by their digest.
    awaited_retries: RecentMap<blake3::Hash, ()>,
}

/// What the client gets as `requestState`, sealed, and brings back with its retry.
#[derive(Serialize, Deserialize)]
pub(crate) struct ResumeToken {
    call: CallId,
    /// The server's own `requestState`, as JSON.
    state: Option<String>,
    /// The key of the parked call, if the server is a legacy one.
    parked: Option<u64>,
}

/// What a request continues.
pub(crate) enum Resumed {
    Nothing,
    /// A call that its server ended with `input_required`. It is now sent again with the answers.
    Round(CallId),
    Parked(Box<Parked>),
}

impl Resumed {
    /// The audit row that the request belongs to, unless it needs its own.
    pub(crate) fn call(&self) -> Option<CallId> {
        match self {
            Self::Nothing => None,
            Self::Round(call) => Some(*call),
            Self::Parked(parked) => Some(parked.call),
        }
    }
}

impl ResumeToken {
    /// Whether the token is for a parked call, and `params` have the answer that the call waits
    /// for.
    pub(crate) fn is_answered_by(&self, params: &Object) -> bool {
        self.parked.is_some() && answer_in(params).is_some()
    }
}

impl Pause {
    /// Turns a legacy server's "URLs required" error into input requests, because modern revisions
    /// have no such error. The retry repeats the call, as a legacy client would. Returns `None` for
    /// any other error, or if the user has declined.
    pub(crate) fn for_urls(caller: &Caller, params: &Object, error: &RpcError) -> Option<Self> {
        let answers = params.object("inputResponses").unwrap_or_default();
        let is_accepted =
            |answer: &Json| answer.object().is_some_and(|it| it.is("action", "accept"));
        let can_ask = caller.is_modern() && caller.client.features.urls;
        if !error.is(URLS_REQUIRED) || !can_ask || !answers.iter().all(|(_, it)| is_accepted(it)) {
            return None;
        }
        let elicitations = error.0.object("data")?.items("elicitations");
        let numbered = elicitations.iter().filter_map(Json::object).enumerate();
        let requests = numbered.map(|(n, params)| (format!("url{n}"), Method::Elicit, params));
        Some(Self::Input(input_required(requests)))
    }
}

fn input_required(requests: impl IntoIterator<Item = (String, Method, Object)>) -> Object {
    let request = |(key, method, mut params): (String, Method, Object)| {
        content::fit_request(&method, &mut params, Revision::MODERN);
        (key, Object::new().with("method", method.as_str()).with("params", params))
    };
    let requests: Object = requests.into_iter().map(request).collect();
    let result = Object::new().with("resultType", "input_required");
    translate::with_server_info(result.with("inputRequests", requests))
}

impl PausedCalls {
    pub(crate) fn new(config: &Arc<LiveConfig>, signer: Signer, journal: &Arc<Journal>) -> Self {
        let (parking, awaited_retries) = (Parking::new(journal), RecentMap::default());
        Self { config: config.clone(), signer, parking, awaited_retries }
    }

    /// Cancels the parked calls of every caller for whom `keep` is false.
    pub(crate) fn retain(&self, keep: impl Fn(&Access) -> bool) {
        self.parking.retain(keep);
    }

    /// Drops all parked calls.
    pub(crate) fn clear(&self) {
        self.parking.clear();
    }

    /// Pauses a call, and returns the `input_required` result that the client gets.
    pub(crate) fn pause(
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
                let (_, ServerRequest { method, params: asked, .. }) = &*parked;
                let result = input_required([(INPUT_KEY.into(), method.clone(), asked.clone())]);
                (result, Some(self.parking.park(caller, params, call, *parked)))
            }
        };
        let token =
            ResumeToken { call, state: result.get("requestState").map(Json::to_string), parked };
        let lifetime = SealOptions::new().ttl(self.config.get().limits.call_time.0);
        let sealed = self.signer.seal(caller.user(), &[method.as_str(), subject], lifetime, &token);
        if parked.is_none() {
            self.awaited_retries.insert(caller.user(), retry_digest(caller, params, &sealed), ());
        }
        result.with("requestState", &*sealed)
    }

    /// Opens the resume token of a request, if it has one. For a parked call, this also replaces
    /// the arguments in `params` with those that the server got.
    pub(crate) fn open_token(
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
            |sealed: &str| self.signer.open(caller.user(), &[method.as_str(), subject], sealed);
        let token: ResumeToken = (state.text().as_deref().and_then(unseal))
            .ok_or_else(|| RpcError::invalid_params("`requestState` is invalid or has expired"))?;
        match token.parked {
            Some(key) if !self.parking.restore_arguments(key, params) => Err(not_parked()),
            _ => Ok(Some(token)),
        }
    }

    /// Consumes a resume token, and puts the server's own `requestState` in its place.
    pub(crate) fn resume(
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

/// Hashes a resume token together with the parts of its call's audit row that the token does not
/// cover.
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
