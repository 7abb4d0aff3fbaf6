//! What lasts from one request to the next: on a stdio connection, or in a legacy HTTP session.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, OnceLock},
};

use futures_util::future::{AbortHandle, Abortable};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{Access, Caller, Client, Gateway, Outlet, listener::Listener, translate};
use crate::{
    upstream::{Event, Question, SessionId},
    wire::{Json, LogLevel, Message, Method, Notification, Object, Reply, Request, RpcError},
};

pub struct Session {
    pub id: SessionId,
    pub access: Access,
    gateway: Arc<Gateway>,
    /// There once a legacy client has shaken hands.
    listener: OnceLock<Arc<Listener>>,
    log_level: Mutex<Option<LogLevel>>,
    calls: Mutex<HashMap<Json, AbortHandle>>,
    questions: Arc<Mutex<Questions>>,
}

#[derive(Default)]
struct Questions {
    last_id: u64,
    last_closed: Option<Instant>,
    open: HashMap<Json, oneshot::Sender<Reply>>,
}

impl Questions {
    fn close(&mut self, id: &Json) -> Option<oneshot::Sender<Reply>> {
        self.open.remove(id).inspect(|_| self.last_closed = Some(Instant::now()))
    }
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

    /// Records the legacy handshake. Of several, the first counts.
    pub fn greet(&self, client: Client) -> &Arc<Client> {
        let listen = || {
            self.gateway.listeners.add(self.access.clone(), Arc::new(client), Some(self.id), None)
        };
        &self.listener.get_or_init(listen).client
    }

    pub fn client(&self) -> Option<&Arc<Client>> {
        self.listener.get().map(|listener| &listener.client)
    }

    pub fn caller(self: &Arc<Self>, client: Arc<Client>, outlet: Outlet) -> Caller {
        Caller {
            access: self.access.clone(),
            client,
            session: Some(self.clone()),
            outlet,
            mirrored: None,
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
        async move {
            let _tracked = tracked;
            Abortable::new(work, registration).await.ok()
        }
    }

    pub(super) fn calls_in_flight(&self) -> usize {
        self.calls.lock().len()
    }

    /// Until when a question was, or still is, with the client.
    pub(super) fn waited_until(&self) -> Option<Instant> {
        let questions = self.questions.lock();
        if questions.open.is_empty() { questions.last_closed } else { Some(Instant::now()) }
    }

    /// The client has lists from another gateway, so it is told once that they may have changed.
    pub fn assume_stale_lists(&self) {
        self.listener.get().inspect(|listener| listener.assume_stale());
    }

    /// Cancels its calls and closes its stream.
    pub fn end(&self) {
        self.calls.lock().values().for_each(AbortHandle::abort);
        self.questions.lock().open.clear();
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
                let Ok(seat) =
                    self.gateway.catalog.seat(&self.access.viewpoint(client, Some(self.id)))
                else {
                    return;
                };
                let told_of_roots =
                    seat.reachable().filter(|instance| instance.handshake.offers.roots);
                for connection in told_of_roots.filter_map(|instance| instance.connection()) {
                    if !connection.revision.is_modern() {
                        connection.notify(Method::RootsChanged, Object::new());
                    }
                }
            }
            _ => {}
        }
    }

    /// Takes the client's answer to a question.
    pub fn answered(&self, id: &Json, reply: Reply) {
        if let Some(asker) = self.questions.lock().close(id) {
            let _ = asker.send(reply);
        }
    }

    /// Puts a question to a legacy client at once: on the call's stream, or else on the standing one.
    pub(super) fn ask(
        &self,
        method: Method,
        mut params: Object,
        outlet: &Outlet,
    ) -> impl Future<Output = Reply> + use<> {
        let (asker, answer) = oneshot::channel();
        let mut questions = self.questions.lock();
        questions.last_id += 1;
        let id = Json::from(questions.last_id);
        let mut asked = None;
        if let Some(client) = self.client().filter(|client| client.offers.answers(&method, &params))
        {
            translate::question(&method, &mut params, client.revision);
            let request =
                Message::Request(Request { id: id.clone(), method: method.clone(), params });
            let outlet = [outlet.clone()]
                .into_iter()
                .chain(self.standing_outlet())
                .find(|outlet| outlet.push(request.clone()));
            asked = outlet.map(|outlet| Asked {
                questions: self.questions.clone(),
                id: id.clone(),
                outlet,
            });
            questions.open.extend(asked.is_some().then_some((id, asker)));
        }
        async move {
            let _asked = asked.ok_or_else(|| translate::cannot_answer(&method))?;
            answer
                .await
                .unwrap_or_else(|_| Err(RpcError::internal("The client left before it answered")))
        }
    }

    /// Asks a legacy server's question, and carries the answer back. It runs apart from the call
    /// that it came with, since a session's question may in truth belong to another of its calls.
    pub(super) fn relay(&self, question: Question, outlet: &Outlet) -> JoinHandle<()> {
        let asking = self.ask(question.method.clone(), question.params.clone(), outlet);
        let asking = timeout(self.gateway.catalog.config().limits.call_time.0, asking);
        tokio::spawn(async move {
            tokio::select! {
                answer = asking => answer.map_or((), |answer| question.answer(answer)),
                () = question.withdrawn() => {}
            }
        })
    }

    /// Passes on what a server said outside any call.
    pub(super) fn hear(self: Arc<Self>, event: Event) {
        let (Some(client), Some(outlet)) = (self.client(), self.standing_outlet()) else { return };
        match event {
            Event::Notification(notification) => {
                self.caller(client.clone(), outlet).tell(notification)
            }
            Event::Question(question) => drop(self.relay(question, &outlet)),
            Event::Reply(_) => {}
        }
    }

    fn standing_outlet(&self) -> Option<Outlet> {
        self.listener.get()?.outlet()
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

/// Dropped before the answer, it tells the client that none is needed.
struct Asked {
    questions: Arc<Mutex<Questions>>,
    id: Json,
    outlet: Outlet,
}

impl Drop for Asked {
    fn drop(&mut self) {
        if self.questions.lock().close(&self.id).is_some() {
            self.outlet.offer(Message::notification(
                Method::Cancelled,
                Object::new().with("requestId", self.id.clone()),
            ));
        }
    }
}
