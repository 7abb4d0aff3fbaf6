//! Legacy sessions over Streamable HTTP.
//!
//! A session's id is its handshake, sealed for its user and profile. So the table here is only a
//! cache: a gateway that restarts, or makes room, takes a session up again from its id.

use std::{ops::Deref, sync::Arc, time::Duration};

use axum::http::{HeaderValue, StatusCode};
use dashmap::DashMap;
use indexmap::IndexSet;
use parking_lot::Mutex;
use rmcp::model::{RequestStateCodec, SealOptions};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Refusal, auth::Pass};
use crate::{
    gateway::{Access, Client, Gateway, Session},
    upstream::SessionId,
    wire::{Json, Offers, Revision, RpcError},
};

/// How long an id is honoured by a gateway that does not have its session.
const ID_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
const MOST_ENDED: usize = 65_536;

pub(super) struct Sessions {
    gateway: Arc<Gateway>,
    sealer: RequestStateCodec,
    /// By the sealed id, which saves opening it for each request.
    live: DashMap<Box<[u8]>, Arc<Live>>,
    ended: Mutex<IndexSet<SessionId>>,
}

pub(super) struct Live {
    pub session: Arc<Session>,
    pub key: Box<[u8]>,
    /// That of the request which opened it.
    pass: Pass,
    last_used: Mutex<Instant>,
}

/// A request or a stream in a session, which does not expire while it has any.
pub(super) struct Visit(Arc<Live>);

#[derive(Serialize, Deserialize)]
struct Handshake(u128, Revision, String, String);

impl Sessions {
    pub fn new(gateway: &Arc<Gateway>) -> Self {
        let sealer = RequestStateCodec::new_unchecked(gateway.state.key("mcpbay session id"));
        Self { gateway: gateway.clone(), sealer, live: DashMap::new(), ended: Mutex::default() }
    }

    pub fn open(&self, pass: &Pass, client: Client) -> (Visit, HeaderValue) {
        let id = Session::new_id();
        // Only what the gateway acts on, since the id travels in every request.
        let capabilities = Offers::declared(&client.capabilities).to_capabilities().to_json();
        let handshake = Handshake(
            id.0,
            client.revision,
            client.name.chars().take(64).collect(),
            capabilities.to_string(),
        );
        let binding = binding(&pass.access);
        let options = SealOptions::new().associated_data(binding.as_bytes()).ttl(ID_LIFE);
        let sealed = self.sealer.seal_with(Json::of(&handshake).as_bytes(), &options);
        (
            self.admit(sealed.as_bytes(), id, pass, client),
            sealed.try_into().expect("base64 is a valid header"),
        )
    }

    pub fn visit(&self, pass: &Pass, key: &[u8]) -> Result<Visit, Refusal> {
        let access = &pass.access;
        if let Some(live) = self.live.get(key) {
            return (live.session.access == *access)
                .then(|| Visit(live.clone()))
                .ok_or_else(unknown);
        }
        let sealed = str::from_utf8(key).map_err(|_| unknown())?;
        let Handshake(id, revision, name, capabilities) = self
            .sealer
            .open_json_with(sealed, binding(access).as_bytes())
            .map_err(|_| unknown())?;
        if self.ended.lock().contains(&SessionId(id)) {
            return Err(unknown());
        }
        let capabilities =
            Json::parse(capabilities).ok().and_then(|all| all.object()).unwrap_or_default();
        let client = Client::new(
            revision,
            Some(json!({ "name": name, "version": "" }).into()),
            capabilities,
        );
        let visit = self.admit(key, SessionId(id), pass, client);
        visit.session.assume_stale_lists();
        Ok(visit)
    }

    fn admit(&self, key: &[u8], id: SessionId, pass: &Pass, client: Client) -> Visit {
        let most = self.gateway.catalog.config().http.sessions;
        if self.live.len() >= most {
            let mut idle = self.idle();
            idle.sort_unstable();
            for (_, key) in idle.iter().take(most.div_ceil(8)) {
                self.live.remove(key);
            }
        }
        let live = self.live.entry(key.into()).or_insert_with(|| {
            let session = Session::open(&self.gateway, id, pass.access.clone());
            session.greet(client);
            let last_used = Mutex::new(Instant::now());
            Arc::new(Live { session, key: key.into(), pass: pass.clone(), last_used })
        });
        Visit(live.clone())
    }

    pub fn end(&self, key: &[u8]) {
        let Some((_, live)) = self.live.remove(key) else { return };
        live.session.end();
        let mut ended = self.ended.lock();
        if ended.len() == MOST_ENDED {
            ended.drain(..MOST_ENDED / 2);
        }
        ended.insert(live.session.id);
    }

    pub fn end_those(&self, is_void: impl Fn(&Pass) -> bool) {
        let void = self.live.iter().filter(|live| is_void(&live.pass));
        let keys: Vec<_> = void.map(|live| live.key.clone()).collect();
        keys.iter().for_each(|key| self.end(key));
    }

    /// Ends abandoned sessions, for as long as the future runs.
    pub async fn expire(&self) {
        loop {
            let life = self.gateway.catalog.config().http.session_timeout.0;
            sleep(life / 4).await;
            for (_, key) in self.idle().iter().filter(|(last_used, _)| last_used.elapsed() >= life)
            {
                // One that is idle here may be busy on another replica, and come back.
                if self.gateway.state.is_replica() {
                    self.live.remove(key);
                } else {
                    self.end(key);
                }
            }
        }
    }

    pub fn end_all(&self) {
        self.live.iter().for_each(|live| live.session.end());
        self.live.clear();
    }

    fn idle(&self) -> Vec<(Instant, Box<[u8]>)> {
        let idle = self.live.iter().filter(|live| Arc::strong_count(live.value()) == 1);
        idle.map(|live| (*live.last_used.lock(), live.key.clone())).collect()
    }
}

fn binding(access: &Access) -> Json {
    Json::of(&(&access.user.name, &access.profile))
}

pub(super) fn unknown() -> Refusal {
    Refusal::new(
        StatusCode::NOT_FOUND,
        RpcError::invalid_request("Session not found: send `initialize` again"),
    )
}

impl Deref for Visit {
    type Target = Live;

    fn deref(&self) -> &Live {
        &self.0
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
    }
}
