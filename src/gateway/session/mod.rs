//! Sessions: the state that lasts from one request to the next, on a stdio connection or in a
//! legacy HTTP session.

mod caller;
mod client;
mod client_requests;
mod listener;
mod sink;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, OnceLock, Weak},
};

use dashmap::DashMap;
use futures_util::{
    FutureExt,
    future::{AbortHandle, Abortable},
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    caller::Caller,
    client::{Client, parse_log_level},
    listener::{ClientSubscription, Listener, SubjectKind},
    sink::ClientSink,
};
use self::{client_requests::ClientRequests, listener::Listeners};
use crate::{
    catalog::Catalog,
    identity::{Access, SessionId, ViewSelector},
    live_config::LiveConfig,
    quota::{Quota, Reservation, Share},
    upstream::ServerEvent,
    wire::{Json, LogLevel, Method, Notification, Object},
};

/// The memory that an idle session uses, without its client's info and capabilities.
const SESSION_BYTES: usize = 2048;
const MAX_HOST_NAME_CHARS: usize = 64;

/// The open sessions, and all clients that are notified of changes.
pub(crate) struct Sessions {
    pub listeners: Arc<Listeners>,
    config: Arc<LiveConfig>,
    catalog: Arc<Catalog>,
    quota: Arc<Quota>,
    open: DashMap<SessionId, Weak<Session>>,
}

/// One stdio connection or legacy HTTP session. Dropping it cancels its calls.
pub(crate) struct Session {
    pub id: SessionId,
    pub access: Access,
    /// Set once all of its calls have ended, and the session has been dropped.
    pub dropped: CancellationToken,
    sessions: Arc<Sessions>,
    /// Set when a legacy client sends `initialize`.
    listener: OnceLock<Arc<Listener>>,
    /// The name in a host's first request. A modern host has no `initialize` to keep it.
    host_name: OnceLock<String>,
    log_level: Mutex<Option<LogLevel>>,
    /// The requests in flight, by id.
    calls: Mutex<HashMap<Json, AbortHandle>>,
    client_requests: Arc<Mutex<ClientRequests>>,
    reservation: Reservation,
}

impl Sessions {
    pub(crate) fn new(
        config: Arc<LiveConfig>,
        catalog: Arc<Catalog>,
        quota: Arc<Quota>,
    ) -> Arc<Self> {
        let listeners = Listeners::new(&catalog);
        Arc::new(Self { listeners, config, catalog, quota, open: DashMap::new() })
    }

    /// Opens a session, which lasts until it is dropped.
    pub(crate) fn open(self: &Arc<Self>, id: SessionId, access: Access) -> Arc<Session> {
        // Hosts are all the same user, but one that misbehaves must not use up the others' quota.
        let share = match access.workspace {
            Some(_) => self.quota.share(&format!("host {}", id.0).into()),
            None => self.quota.share(&access.user.name),
        };
        let session = Arc::new(Session {
            id,
            reservation: share.reserve(SESSION_BYTES),
            dropped: CancellationToken::new(),
            access,
            sessions: self.clone(),
            listener: OnceLock::new(),
            host_name: OnceLock::new(),
            log_level: Mutex::default(),
            calls: Mutex::default(),
            client_requests: Arc::default(),
        });
        self.open.insert(id, Arc::downgrade(&session));
        session
    }

    pub(crate) fn get(&self, id: SessionId) -> Option<Arc<Session>> {
        self.open.get(&id)?.upgrade()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Session>> {
        self.open.iter().filter_map(|session| session.upgrade()).collect()
    }

    pub(crate) fn contains(&self, id: SessionId) -> bool {
        self.open.contains_key(&id)
    }

    pub(crate) fn count(&self) -> usize {
        self.open.len()
    }

    /// Creates a caller for the requests that the gateway makes on behalf of a listener.
    pub(super) fn caller_for(&self, Listener { selector, client, .. }: &Listener) -> Caller {
        let session = selector.session.and_then(|id| self.get(id));
        let share = self.quota.share(&selector.access.user.name);
        Caller::new(selector.access.clone(), client.clone(), session, share, ClientSink::default())
    }
}

impl Session {
    pub(crate) fn share(&self) -> &Share {
        self.reservation.share()
    }

    /// Records the legacy handshake. If there are several, only the first has an effect.
    pub(crate) fn initialize(&self, client: Client) -> &Arc<Client> {
        let listen = || {
            let info = client.info.as_ref().map_or(0, |info| info.as_bytes().len());
            self.reservation.add(client.overhead() + client.capabilities.size() + info);
            let selector = client.selector(self.access.clone(), Some(self.id));
            self.sessions.listeners.add(selector, Arc::new(client), None)
        };
        &self.listener.get_or_init(listen).client
    }

    pub(crate) fn client(&self) -> Option<&Arc<Client>> {
        self.listener.get().map(|listener| &listener.client)
    }

    pub(crate) fn host_name(&self) -> Option<&str> {
        self.host_name.get().map(String::as_str)
    }

    pub(crate) fn caller(
        self: &Arc<Self>,
        client: Arc<Client>,
        sink: ClientSink,
        reservation: Option<Arc<Reservation>>,
    ) -> Caller {
        if self.access.workspace.is_some() {
            self.host_name.get_or_init(|| client.name.chars().take(MAX_HOST_NAME_CHARS).collect());
        }
        let (access, share) = (self.access.clone(), self.share().clone());
        Caller { reservation, ..Caller::new(access, client, Some(self.clone()), share, sink) }
    }

    /// Sets the sink for messages that belong to no call, and closes the previous one.
    pub(crate) fn listen_on(&self, sink: ClientSink) {
        if let Some(listener) = self.listener.get() {
            listener.attach(&self.sessions.listeners, sink);
        }
    }

    pub(super) fn log_level(&self) -> Option<LogLevel> {
        *self.log_level.lock()
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        *self.log_level.lock() = Some(level);
    }

    /// Makes `work` cancellable by its request's id. The future returns `None` if it is cancelled.
    pub(crate) fn track<F: Future>(
        self: &Arc<Self>,
        id: &Json,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let (handle, registration) = AbortHandle::new_pair();
        // A request that reuses the id of one in flight is served, but cancelling that id affects
        // only the first request.
        let tracked = match self.calls.lock().entry(id.clone()) {
            Entry::Occupied(_) => None,
            Entry::Vacant(vacant) => {
                vacant.insert(handle);
                Some(Tracked { session: self.clone(), id: id.clone() })
            }
        };
        Abortable::new(work, registration).map(Result::ok).inspect(|_| drop(tracked))
    }

    pub(super) fn calls_in_flight(&self) -> usize {
        self.calls.lock().len()
    }

    /// Notifies the client once that its lists may have changed. Use this when the client got its
    /// lists from another gateway.
    pub(crate) fn assume_stale_lists(&self) {
        self.listener.get().inspect(|listener| listener.assume_stale());
    }

    /// Cancels the session's calls and closes its stream.
    pub(crate) fn end(&self) {
        self.calls.lock().values().for_each(AbortHandle::abort);
        self.client_requests.lock().fail_all();
        if let Some(sink) = self.standalone_sink() {
            sink.queue.close();
        }
    }

    /// Handles a notification from the client.
    pub(crate) fn handle_notification(&self, Notification { method, params }: Notification) {
        match (method, self.listener.get()) {
            (Method::Cancelled, _) => {
                let id = params.get("requestId").cloned().unwrap_or(Json::NULL);
                self.calls.lock().get(&id).inspect(|call| call.abort());
            }
            (Method::RootsChanged, Some(listener)) => {
                let catalog = self.sessions.catalog.clone();
                tokio::spawn(notify_roots_changed(catalog, listener.selector.clone()));
            }
            _ => {}
        }
    }

    /// Forwards a message that a server sent outside any call.
    pub(crate) fn handle_unsolicited(self: Arc<Self>, event: ServerEvent) {
        let (Some(client), Some(sink)) = (self.client(), self.standalone_sink()) else { return };
        match event {
            ServerEvent::Notification(notification) => {
                self.caller(client.clone(), sink, None).notify(notification)
            }
            ServerEvent::Request(request) => drop(self.relay(request, &sink)),
            ServerEvent::Reply(_) => {}
        }
    }

    /// The sink for messages that belong to no call, if the client has one open.
    pub(super) fn standalone_sink(&self) -> Option<ClientSink> {
        self.listener.get()?.sink()
    }
}

async fn notify_roots_changed(catalog: Arc<Catalog>, selector: ViewSelector) {
    let Ok(bound) = catalog.bind(&selector).await else { return };
    let with_roots = bound.reachable().filter(|instance| instance.handshake.features.roots);
    for connection in with_roots.filter_map(|instance| instance.connection()) {
        if !connection.revision.is_modern() {
            connection.notify(Method::RootsChanged, Object::new());
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
        // The id is left alone if a restored session has taken it over in the meantime.
        let Sessions { open, catalog, .. } = &*self.sessions;
        if open.remove_if(&self.id, |_, session| session.strong_count() == 0).is_some() {
            catalog.end_session(&self.access.user, self.id);
        }
        self.dropped.cancel();
    }
}

/// Removes a request from its session's calls on drop.
struct Tracked {
    session: Arc<Session>,
    id: Json,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.session.calls.lock().remove(&self.id);
    }
}
