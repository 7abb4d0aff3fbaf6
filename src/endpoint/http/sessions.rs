//! Legacy sessions over Streamable HTTP.
//!
//! A session's id is its handshake, sealed for its user and profile. So the table here is only a
//! cache: a gateway that restarts, or makes room, takes a session up again from its id.

use std::{
    cmp::Reverse,
    collections::HashMap,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::{HeaderValue, StatusCode};
use dashmap::DashMap;
use parking_lot::Mutex;
use rmcp::model::{RequestStateCodec, SealOptions};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{Refusal, auth::Pass};
use crate::{
    audit::Source,
    config::Scope,
    gateway::{Access, Client, Gateway, Recent, Session},
    upstream::SessionId,
    wire::{Json, Offers, Revision, RpcError},
};

/// How long an id is honoured by a gateway that does not have its session.
const ID_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Sessions {
    gateway: Arc<Gateway>,
    sealer: RequestStateCodec,
    /// By the sealed id, which saves opening it for each request.
    live: DashMap<Box<[u8]>, Arc<Live>>,
    ended: Recent<SessionId, ()>,
    /// The size at which room is next made, so that a table of busy sessions is not scanned each time.
    next_sweep: AtomicUsize,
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
        Self {
            gateway: gateway.clone(),
            sealer,
            live: DashMap::new(),
            ended: Recent::default(),
            next_sweep: 0.into(),
        }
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
        if self.ended.get(&access.user, &SessionId(id)).is_some() {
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
        if self.live.len() >= most.max(self.next_sweep.load(Relaxed)) {
            self.make_room(most);
            self.next_sweep.store(self.live.len() + most / 8, Relaxed);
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
        self.ended.insert(&live.session.access.user, live.session.id, ());
    }

    /// Drops idle sessions: first the oldest of whoever has the most. It leaves every user at least
    /// half as many as that, unless twice the limit are idle. Busy ones stay,
    /// since the limit on connections bounds them.
    fn make_room(&self, limit: usize) {
        let mut idle = self.idle();
        idle.sort_by_cached_key(|live| *live.last_used.lock());
        // An idle session's rank is one more than the number of its user's busy and newer ones.
        let mut counts = HashMap::<_, usize>::new();
        for live in self.live.iter() {
            *counts.entry(live.session.access.user.name.clone()).or_default() += 1;
        }
        let most =
            counts.values().copied().max().filter(|_| idle.len() < 2 * limit).unwrap_or_default();
        let rank = |live: Arc<Live>| {
            let own = counts.entry(live.session.access.user.name.clone()).or_default();
            (std::mem::replace(own, own.saturating_sub(1)), live)
        };
        let mut ranked: Vec<_> =
            idle.into_iter().map(rank).filter(|(rank, _)| 2 * rank > most).collect();
        ranked.sort_by_key(|(rank, _)| Reverse(*rank));
        // A session that has lost its servers must not go on as if it had them. Its client starts
        // a new one when it is told that this one has ended.
        let config = self.gateway.catalog.config();
        let has_state = config.servers.iter().any(|server| server.backend.scope == Scope::Session);
        let mut dropped = HashMap::<_, usize>::new();
        for (_, live) in ranked.iter().take(limit.div_ceil(8)) {
            *dropped.entry(&live.session.access.user.name).or_default() += 1;
            if has_state { self.end(&live.key) } else { drop(self.live.remove(&live.key)) }
        }
        for (user, count) in dropped {
            let detail = format!("{count} idle sessions, because http.sessions is reached");
            self.gateway.journal.event_from(
                &Source::User(user.clone()),
                "sessions_dropped",
                &detail,
            );
        }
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
            let idle = self.idle();
            for Live { key, .. } in idle
                .iter()
                .map(|live| &**live)
                .filter(|live| live.last_used.lock().elapsed() >= life)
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

    fn idle(&self) -> Vec<Arc<Live>> {
        let idle = self.live.iter().filter(|live| Arc::strong_count(live.value()) == 1);
        idle.map(|live| live.clone()).collect()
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
