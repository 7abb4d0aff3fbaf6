//! What lasts from one request to the next: on a stdio connection, or in a legacy HTTP session.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, OnceLock},
};

use futures_util::{
    FutureExt,
    future::{AbortHandle, Abortable},
};
use parking_lot::Mutex;

use super::{Access, Caller, Client, Gateway, Outlet, asking::Questions, listener::Listener};
use crate::{
    catalog::Catalog,
    quota::{Reservation, Share},
    upstream::{Event, SessionId, Viewpoint},
    wire::{Json, LogLevel, Method, Notification, Object},
};

/// The memory that an idle session takes, beside what its client says of itself.
const SESSION_BYTES: usize = 2048;

pub struct Session {
    pub id: SessionId,
    pub access: Access,
    gateway: Arc<Gateway>,
    /// There once a legacy client has shaken hands.
    listener: OnceLock<Arc<Listener>>,
    log_level: Mutex<Option<LogLevel>>,
    calls: Mutex<HashMap<Json, AbortHandle>>,
    pub(super) questions: Arc<Mutex<Questions>>,
    reservation: Reservation,
}

impl Session {
    pub fn new_id() -> SessionId {
        let mut random = [0; 16];
        getrandom::fill(&mut random).expect("the OS has random numbers");
        SessionId(u128::from_le_bytes(random))
    }

    pub fn open(gateway: &Arc<Gateway>, id: SessionId, access: Access) -> Arc<Self> {
        let session = Arc::new(Self {
            id,
            reservation: gateway.quota.share(&access.user.name).reserve(SESSION_BYTES),
            access,
            gateway: gateway.clone(),
            listener: OnceLock::new(),
            log_level: Mutex::default(),
            calls: Mutex::default(),
            questions: Arc::default(),
        });
        gateway.sessions.insert(id, Arc::downgrade(&session));
        session
    }

    pub fn gateway(&self) -> &Arc<Gateway> {
        &self.gateway
    }

    pub fn share(&self) -> &Share {
        self.reservation.share()
    }

    /// Records the legacy handshake. Of several, the first counts.
    pub fn greet(&self, client: Client) -> &Arc<Client> {
        let listen = || {
            let info = client.info.as_ref().map_or(0, |info| info.as_bytes().len());
            self.reservation.add(client.overhead() + client.capabilities.size() + info);
            self.gateway.listeners.add(self.access.clone(), Arc::new(client), Some(self.id), None)
        };
        &self.listener.get_or_init(listen).client
    }

    pub fn client(&self) -> Option<&Arc<Client>> {
        self.listener.get().map(|listener| &listener.client)
    }

    pub fn caller(
        self: &Arc<Self>,
        client: Arc<Client>,
        outlet: Outlet,
        reservation: Option<Arc<Reservation>>,
    ) -> Caller {
        Caller {
            access: self.access.clone(),
            client,
            session: Some(self.clone()),
            outlet,
            mirrored: None,
            reservation,
        }
    }

    /// Sends what belongs to no call here from now on, and closes the outlet that had it before.
    pub fn listen_on(&self, outlet: Outlet) {
        if let Some(listener) = self.listener.get() {
            listener.attach(&self.gateway, outlet);
        }
    }

    pub(super) fn listener(&self) -> Option<&Arc<Listener>> {
        self.listener.get()
    }

    pub(super) fn log_level(&self) -> Option<LogLevel> {
        *self.log_level.lock()
    }

    pub(super) fn set_log_level(&self, level: LogLevel) {
        *self.log_level.lock() = Some(level);
    }

    /// Makes `work` cancellable by its request's id, from now on. Cancelled, it yields `None`.
    pub fn track<F: Future>(
        self: &Arc<Self>,
        id: &Json,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        let (handle, registration) = AbortHandle::new_pair();
        // A request that reuses the id of one in flight is served, but the id stays the first's.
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

    /// The client has lists from another gateway, so it is told once that they may have changed.
    pub fn assume_stale_lists(&self) {
        self.listener.get().inspect(|listener| listener.assume_stale());
    }

    /// Cancels its calls and closes its stream.
    pub fn end(&self) {
        self.calls.lock().values().for_each(AbortHandle::abort);
        self.questions.lock().fail_all();
        if let Some(outlet) = self.standing_outlet() {
            outlet.queue.close();
        }
    }

    /// Takes a notification from the client.
    pub fn notice(&self, Notification { method, params }: Notification) {
        match (method, self.client()) {
            (Method::Cancelled, _) => {
                if let Some(call) =
                    self.calls.lock().get(params.get("requestId").unwrap_or(&Json::NULL))
                {
                    call.abort();
                }
            }
            (Method::RootsChanged, Some(client)) => {
                let viewpoint = self.access.viewpoint(client, Some(self.id));
                tokio::spawn(tell_of_new_roots(self.gateway.catalog.clone(), viewpoint));
            }
            _ => {}
        }
    }

    /// Passes on what a server said outside any call.
    pub(super) fn hear(self: Arc<Self>, event: Event) {
        let (Some(client), Some(outlet)) = (self.client(), self.standing_outlet()) else { return };
        match event {
            Event::Notification(notification) => {
                self.caller(client.clone(), outlet, None).tell(notification)
            }
            Event::Question(question) => drop(self.relay(question, &outlet)),
            Event::Reply(_) => {}
        }
    }

    pub(super) fn standing_outlet(&self) -> Option<Outlet> {
        self.listener.get()?.outlet()
    }
}

async fn tell_of_new_roots(catalog: Arc<Catalog>, viewpoint: Viewpoint) {
    let Ok(seat) = catalog.seat(&viewpoint).await else { return };
    let told_of_roots = seat.reachable().filter(|instance| instance.handshake.offers.roots);
    for connection in told_of_roots.filter_map(|instance| instance.connection()) {
        if !connection.revision.is_modern() {
            connection.notify(Method::RootsChanged, Object::new());
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
        // A session that was revived in the meantime has taken the id over.
        if self
            .gateway
            .sessions
            .remove_if(&self.id, |_, session| session.strong_count() == 0)
            .is_some()
        {
            self.gateway.catalog.end_session(&self.access.user, self.id);
        }
    }
}

struct Tracked {
    session: Arc<Session>,
    id: Json,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.session.calls.lock().remove(&self.id);
    }
}
