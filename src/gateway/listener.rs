//! Clients that hear of changes: a legacy session, or a modern `subscriptions/listen`.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use super::{Access, Client, Gateway, Outlet, subscribe::Watch};
use crate::{
    catalog::Seat,
    upstream::{Instance, SessionId, Viewpoint},
    weak_map::WeakSet,
    wire::{Json, ListKind, Message, Method, Object, meta},
};

/// Changes within this time make one notification.
const GATHERING: Duration = Duration::from_millis(20);

/// A server has said that this list of its own has changed.
type Announcement = (Arc<Instance>, ListKind);

pub(super) struct Listeners {
    gateway: Weak<Gateway>,
    all: WeakSet<Listener>,
    /// Present while a review is due, with the changes that servers have announced.
    due: Mutex<Option<Vec<Announcement>>>,
}

pub(super) struct Listener {
    pub access: Access,
    pub client: Arc<Client>,
    pub session: Option<SessionId>,
    /// Its subscriptions, by the URI or task id that the client knows.
    pub watches: Mutex<HashMap<String, Watch>>,
    /// The id of the `subscriptions/listen` request, which marks every message.
    tag: Option<Json>,
    outlet: Mutex<Option<Outlet>>,
    /// Each list as the client last knew it.
    seen: Mutex<[Option<blake3::Hash>; 4]>,
}

impl Listeners {
    pub fn new(gateway: Weak<Gateway>) -> Self {
        Self { gateway, all: WeakSet::default(), due: Mutex::default() }
    }

    /// It listens until it is dropped.
    pub fn add(
        &self,
        access: Access,
        client: Arc<Client>,
        session: Option<SessionId>,
        tag: Option<Json>,
    ) -> Arc<Listener> {
        let (watches, outlet, seen) = Default::default();
        let listener = Arc::new(Listener { access, client, session, watches, tag, outlet, seen });
        self.all.insert(&listener);
        listener
    }

    pub fn all(&self) -> Vec<Arc<Listener>> {
        self.all.values()
    }

    /// Soon tells each listener of the lists that are no longer as it knows them.
    pub fn review(&self) {
        self.schedule([]);
    }

    /// A change that a server announces is passed on even if its list turns out the same.
    pub fn announce(&self, instance: &Arc<Instance>, kinds: &[ListKind]) {
        self.schedule(kinds.iter().map(|kind| (instance.clone(), *kind)));
    }

    fn schedule(&self, announced: impl IntoIterator<Item = Announcement>) {
        let mut due = self.due.lock();
        if due.is_none() {
            let gateway = self.gateway.clone();
            tokio::spawn(async move {
                tokio::time::sleep(GATHERING).await;
                let Some(gateway) = gateway.upgrade() else { return };
                let announced = gateway.listeners.due.lock().take().unwrap_or_default();
                let announced = Arc::<[_]>::from(announced);
                for listener in gateway.listeners.all() {
                    listener.review(&gateway, &announced);
                    tokio::task::coop::consume_budget().await;
                }
            });
        }
        due.get_or_insert_default().extend(announced);
    }
}

impl Listener {
    pub fn viewpoint(&self) -> Viewpoint {
        self.access.viewpoint(&self.client, self.session)
    }

    pub fn outlet(&self) -> Option<Outlet> {
        self.outlet.lock().clone().filter(|outlet| !outlet.queue.is_closed())
    }

    /// Whether the client has a list, and can be told that it has changed.
    pub fn is_attentive(&self) -> bool {
        self.outlet().is_some() && self.seen.lock().iter().any(Option::is_some)
    }

    pub fn attach(self: &Arc<Self>, gateway: &Gateway, outlet: Outlet) {
        let before = self.outlet.lock().replace(outlet.clone());
        if let Some(before) = before.filter(|before| !Arc::ptr_eq(&before.queue, &outlet.queue)) {
            before.queue.close();
        }
        self.review(gateway, &Arc::default());
    }

    /// From now on the client is told when this list changes.
    pub fn saw(&self, gateway: &Gateway, seat: &Seat, kind: ListKind) {
        self.seen.lock()[kind as usize] = Some(seat.view.digest(kind));
        if !gateway.catalog.is_current(seat) {
            gateway.listeners.review();
        }
    }

    pub fn assume_stale(&self) {
        *self.seen.lock() = [Some(blake3::Hash::from([0; 32])); 4];
    }

    pub fn send(&self, method: Method, mut params: Object) -> bool {
        meta::edit(&mut params, |meta| match &self.tag {
            Some(tag) => meta.set(meta::SUBSCRIPTION_ID, tag.clone()),
            None => drop(meta.remove(meta::SUBSCRIPTION_ID)),
        });
        self.outlet().is_some_and(|outlet| outlet.offer(Message::notification(method, params)))
    }

    /// It waits for no merge, so that one user's lists do not delay the news of another's.
    fn review(self: &Arc<Self>, gateway: &Gateway, announced: &Arc<[Announcement]>) {
        if self.outlet().is_none() || !self.is_attentive() && announced.is_empty() {
            return;
        }
        let (catalog, viewpoint) = (gateway.catalog.clone(), self.viewpoint());
        if let Some(seat) = catalog.last_seat(&viewpoint).filter(|seat| catalog.is_current(seat)) {
            return self.tell_of_changes(&seat, announced);
        }
        let (listener, announced) = (self.clone(), announced.clone());
        tokio::spawn(async move {
            catalog.seat(&viewpoint).await.map(|seat| listener.tell_of_changes(&seat, &announced))
        });
    }

    fn tell_of_changes(&self, seat: &Seat, announced: &[Announcement]) {
        let is_visible = |instance: &Arc<Instance>| {
            seat.instances
                .iter()
                .zip(&seat.view.mounts)
                .any(|(own, mount)| mount.is_visible && Arc::ptr_eq(own, instance))
        };
        let mut sent = Vec::new();
        for (kind, seen) in ListKind::ALL.into_iter().zip(&mut *self.seen.lock()) {
            let current = seat.view.digest(kind);
            // A modern client hears only of the lists that it asked about.
            let is_announced = (seen.is_some() || self.tag.is_none())
                && announced
                    .iter()
                    .any(|(instance, changed)| *changed == kind && is_visible(instance));
            let method = kind.notification();
            if (is_announced || seen.is_some_and(|seen| seen != current))
                && (sent.contains(&method) || self.send(method.clone(), Object::new()))
            {
                *seen = Some(current);
                sent.push(method);
            }
        }
    }
}
