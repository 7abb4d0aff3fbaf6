//! Legacy sessions over Streamable HTTP.
//!
//! A session id contains the session's handshake, sealed for its user and profile. The table here
//! is therefore only a cache: after a restart or an eviction, a session is restored from its id.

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

use super::{HttpResult, Rejection, authorized::Grant};
use crate::{
    audit::Source,
    config::Scope,
    gateway::{Client, Gateway, RecentMap, Session},
    identity::{Access, SessionId},
    wire::{ClientFeatures, Json, Revision},
};

/// How long a session can be restored from its id by a gateway that does not have it in its table.
const ID_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Sessions {
    gateway: Arc<Gateway>,
    codec: RequestStateCodec,
    /// The open sessions. The key is the sealed id, so that a request does not have to unseal it.
    entries: DashMap<Box<[u8]>, Arc<Entry>>,
    /// Sessions that have ended, and must not be restored.
    ended: RecentMap<SessionId, ()>,
    /// The table size at which the next eviction runs. This avoids scanning a table that is full
    /// of busy sessions for every new session.
    next_eviction: AtomicUsize,
}

pub(super) struct Entry {
    pub session: Arc<Session>,
    /// The sealed id.
    pub key: Box<[u8]>,
    /// The grant of the request that opened the session.
    grant: Grant,
    last_used: Mutex<Instant>,
}

/// Held by each request and stream of a session. A session is idle only while it has no handle.
pub(super) struct SessionHandle(Arc<Entry>);

/// The contents of a sealed id: session id, revision, client name, and capabilities as JSON.
#[derive(Serialize, Deserialize)]
struct Handshake(u128, Revision, String, String);

impl Sessions {
    pub(crate) fn new(gateway: &Arc<Gateway>) -> Self {
        let codec = RequestStateCodec::new_unchecked(gateway.state.key("mcpbay session id"));
        let (entries, ended) = (DashMap::new(), RecentMap::default());
        Self { gateway: gateway.clone(), codec, entries, ended, next_eviction: 0.into() }
    }

    /// Opens a session, and returns it with the value for the `Mcp-Session-Id` header.
    pub(crate) fn open(&self, grant: &Grant, client: Client) -> (SessionHandle, HeaderValue) {
        let id = SessionId::random();
        // Keep only the capabilities that the gateway uses, because every request carries the id.
        let capabilities =
            ClientFeatures::from_capabilities(&client.capabilities).to_capabilities().to_json();
        let name = client.name.chars().take(64).collect();
        let handshake = Handshake(id.0, client.revision, name, capabilities.to_string());
        let bound_to = associated_data(&grant.access);
        let options = SealOptions::new().associated_data(bound_to.as_bytes()).ttl(ID_TTL);
        let sealed = self.codec.seal_with(Json::of(&handshake).as_bytes(), &options);
        let handle = self.insert(sealed.as_bytes(), id, grant, client);
        (handle, sealed.try_into().expect("base64 is a valid header"))
    }

    /// Finds a session by its sealed id, and restores it if it is not in the table.
    pub(crate) fn get(&self, grant: &Grant, key: &[u8]) -> HttpResult<SessionHandle> {
        let access = &grant.access;
        if let Some(entry) = self.entries.get(key) {
            let is_own = entry.session.access == *access;
            return if is_own { Ok(SessionHandle(entry.clone())) } else { Err(not_found()) };
        }
        let sealed = str::from_utf8(key).map_err(|_| not_found())?;
        let opened = self.codec.open_json_with(sealed, associated_data(access).as_bytes());
        let Handshake(id, revision, name, capabilities) = opened.map_err(|_| not_found())?;
        if self.ended.get(&access.user, &SessionId(id)).is_some() {
            return Err(not_found());
        }
        let capabilities =
            Json::parse(capabilities).ok().and_then(|all| all.object()).unwrap_or_default();
        let info = json!({ "name": name, "version": "" });
        let client = Client::new(revision, Some(info.into()), capabilities);
        let handle = self.insert(key, SessionId(id), grant, client);
        handle.session.assume_stale_lists();
        Ok(handle)
    }

    fn insert(&self, key: &[u8], id: SessionId, grant: &Grant, client: Client) -> SessionHandle {
        let limit = self.gateway.config.get().http.sessions;
        if self.entries.len() >= limit.max(self.next_eviction.load(Relaxed)) {
            self.evict(limit);
            self.next_eviction.store(self.entries.len() + limit / 8, Relaxed);
        }
        let entry = self.entries.entry(key.into()).or_insert_with(|| {
            let session = self.gateway.sessions.open(id, grant.access.clone());
            session.initialize(client);
            let last_used = Mutex::new(Instant::now());
            Arc::new(Entry { session, key: key.into(), grant: grant.clone(), last_used })
        });
        SessionHandle(entry.clone())
    }

    pub(crate) fn end(&self, key: &[u8]) {
        let Some((_, entry)) = self.entries.remove(key) else { return };
        entry.session.end();
        self.ended.insert(&entry.session.access.user, entry.session.id, ());
    }

    /// Evicts up to an eighth of `limit` idle sessions, starting with the oldest of the user who
    /// has the most.
    ///
    /// Every user keeps at least half as many sessions as that user has, unless twice `limit` are
    /// idle. Busy sessions are never evicted, because the limit on connections bounds them.
    fn evict(&self, limit: usize) {
        let mut idle = self.idle();
        idle.sort_by_cached_key(|entry| *entry.last_used.lock());
        // An idle session's rank is one more than the number of its user's busy and newer ones.
        let mut counts = HashMap::<_, usize>::new();
        for entry in self.entries.iter() {
            *counts.entry(entry.session.access.user.name.clone()).or_default() += 1;
        }
        let largest =
            counts.values().copied().max().filter(|_| idle.len() < 2 * limit).unwrap_or_default();
        let rank = |entry: Arc<Entry>| {
            let count = counts.entry(entry.session.access.user.name.clone()).or_default();
            (std::mem::replace(count, count.saturating_sub(1)), entry)
        };
        let mut ranked: Vec<_> =
            idle.into_iter().map(rank).filter(|(rank, _)| 2 * rank > largest).collect();
        ranked.sort_by_key(|(rank, _)| Reverse(*rank));
        // Eviction stops a session's own servers, so such a session must not be restored as if it
        // still had them. It is ended instead, and its client then starts a new one.
        let config = self.gateway.config.get();
        let has_state = config.servers.iter().any(|server| server.backend.scope == Scope::Session);
        let mut dropped = HashMap::<_, usize>::new();
        for (_, entry) in ranked.iter().take(limit.div_ceil(8)) {
            *dropped.entry(&entry.session.access.user.name).or_default() += 1;
            if has_state { self.end(&entry.key) } else { drop(self.entries.remove(&entry.key)) }
        }
        for (user, count) in dropped {
            let detail = format!("{count} idle sessions, because http.sessions is reached");
            let source = Source::User(user.clone());
            self.gateway.journal.event_from(&source, "sessions_dropped", &detail);
        }
    }

    pub(crate) fn end_where(&self, should_end: impl Fn(&Grant) -> bool) {
        let matching = self.entries.iter().filter(|entry| should_end(&entry.grant));
        let keys: Vec<_> = matching.map(|entry| entry.key.clone()).collect();
        keys.iter().for_each(|key| self.end(key));
    }

    /// Ends sessions that have been idle for `http.session_timeout`. Never returns.
    pub(crate) async fn expire_idle(&self) {
        loop {
            let timeout = self.gateway.config.get().http.session_timeout.0;
            sleep(timeout / 4).await;
            let is_expired = |entry: &&Arc<Entry>| entry.last_used.lock().elapsed() >= timeout;
            for entry in self.idle().iter().filter(is_expired) {
                // A session that is idle here may be in use on another replica, and may return.
                if self.gateway.state.is_replica() {
                    self.entries.remove(&entry.key);
                } else {
                    self.end(&entry.key);
                }
            }
        }
    }

    pub(crate) fn end_all(&self) {
        self.entries.iter().for_each(|entry| entry.session.end());
        self.entries.clear();
    }

    fn idle(&self) -> Vec<Arc<Entry>> {
        let idle = self.entries.iter().filter(|entry| Arc::strong_count(entry.value()) == 1);
        idle.map(|entry| entry.clone()).collect()
    }
}

/// The data that binds a sealed id to one user and profile.
fn associated_data(access: &Access) -> Json {
    Json::of(&(&access.user.name, &access.profile))
}

pub(super) fn not_found() -> Rejection {
    Rejection::invalid(StatusCode::NOT_FOUND, "Session not found: send `initialize` again")
}

impl Deref for SessionHandle {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.0
    }
}

impl Drop for SessionHandle {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
    }
}
