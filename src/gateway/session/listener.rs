//! Clients that hear of changes: a legacy session, or a modern `subscriptions/listen`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Client, ClientSink};
use crate::{
    catalog::{BoundView, Catalog},
    identity::ViewSelector,
    quota::Reservation,
    upstream::{Instance, Subscription},
    weak_map::WeakSet,
    wire::{Json, ListKind, Message, Method, Object, meta},
};

/// Changes within this time make one notification.
const GATHERING: Duration = Duration::from_millis(20);

/// A server has said that this list of its own has changed.
type Announcement = (Arc<Instance>, ListKind);

pub struct Listeners {
    catalog: Arc<Catalog>,
    all: WeakSet<Listener>,
    /// Present while a review is due, with the changes that servers have announced.
    due: Mutex<Option<Vec<Announcement>>>,
}

/// A client's subscription to one resource or task.
pub struct ClientSubscription {
    /// The member of a `subscriptions/listen` filter that asks for its kind.
    pub kind: &'static str,
    pub instance: Arc<Instance>,
    pub _upstream: Subscription,
    pub _reservation: Reservation,
}

pub struct Listener {
    pub selector: ViewSelector,
    pub client: Arc<Client>,
    /// Its subscriptions, by the URI or task id that the client knows.
    pub subscriptions: Mutex<HashMap<String, ClientSubscription>>,
    /// The id of the `subscriptions/listen` request, which marks every message.
    tag: Option<Json>,
    sink: Mutex<Option<ClientSink>>,
    /// Each list as the client last knew it.
    seen: Mutex<[Option<blake3::Hash>; 4]>,
}

impl Listeners {
    pub(super) fn new(catalog: &Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self { catalog: catalog.clone(), all: WeakSet::default(), due: Mutex::default() })
    }

    /// Adds a listener, which stays until it is dropped.
    pub fn add(
        &self,
        selector: ViewSelector,
        client: Arc<Client>,
        tag: Option<Json>,
    ) -> Arc<Listener> {
        let (subscriptions, sink, seen) = Default::default();
        let listener = Arc::new(Listener { selector, client, subscriptions, tag, sink, seen });
        self.all.insert(&listener);
        listener
    }

    pub fn all(&self) -> Vec<Arc<Listener>> {
        self.all.values()
    }

    /// Soon tells each listener of the lists that are no longer as it knows them.
    pub fn review(self: &Arc<Self>) {
        self.schedule([]);
    }

    /// A change that a server announces is passed on even if its list turns out the same.
    pub fn announce(self: &Arc<Self>, instance: &Arc<Instance>, kinds: &[ListKind]) {
        self.schedule(kinds.iter().map(|kind| (instance.clone(), *kind)));
    }

    fn schedule(self: &Arc<Self>, announced: impl IntoIterator<Item = Announcement>) {
        let mut due = self.due.lock();
        if due.is_none() {
            let listeners = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(GATHERING).await;
                let announced = listeners.due.lock().take().unwrap_or_default();
                let announced = Arc::<[_]>::from(announced);
                for listener in listeners.all() {
                    listener.review(&listeners.catalog, &announced);
                    tokio::task::coop::consume_budget().await;
                }
            });
        }
        due.get_or_insert_default().extend(announced);
    }
}

impl Listener {
    pub fn sink(&self) -> Option<ClientSink> {
        self.sink.lock().clone().filter(|sink| !sink.queue.is_closed())
    }

    /// Whether the client has a list, and can be told that it has changed.
    pub fn wants_list_changes(&self) -> bool {
        self.sink().is_some() && self.seen.lock().iter().any(Option::is_some)
    }

    pub fn attach(self: &Arc<Self>, listeners: &Listeners, sink: ClientSink) {
        let before = self.sink.lock().replace(sink.clone());
        if let Some(before) = before.filter(|before| !Arc::ptr_eq(&before.queue, &sink.queue)) {
            before.queue.close();
        }
        self.review(&listeners.catalog, &Arc::default());
    }

    /// From now on the client is told when this list changes.
    pub fn mark_seen(&self, listeners: &Arc<Listeners>, bound: &BoundView, kind: ListKind) {
        self.seen.lock()[kind as usize] = Some(bound.view.digest(kind));
        if !listeners.catalog.is_current(bound) {
            listeners.review();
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
        self.sink().is_some_and(|sink| sink.try_send(Message::notification(method, params)))
    }

    /// It waits for no merge, so that one user's lists do not delay the news of another's.
    fn review(self: &Arc<Self>, catalog: &Arc<Catalog>, announced: &Arc<[Announcement]>) {
        if self.sink().is_none() || !self.wants_list_changes() && announced.is_empty() {
            return;
        }
        if let Some(bound) =
            catalog.last_bound(&self.selector).filter(|bound| catalog.is_current(bound))
        {
            return self.notify_changes(&bound, announced);
        }
        let (listener, catalog, announced) = (self.clone(), catalog.clone(), announced.clone());
        tokio::spawn(async move {
            let bound = catalog.bind(&listener.selector).await;
            bound.map(|bound| listener.notify_changes(&bound, &announced))
        });
    }

    fn notify_changes(&self, bound: &BoundView, announced: &[Announcement]) {
        let is_visible = |instance: &Arc<Instance>| {
            bound
                .instances
                .iter()
                .zip(&bound.view.mounts)
                .any(|(own, mount)| mount.is_visible && Arc::ptr_eq(own, instance))
        };
        let mut sent = Vec::new();
        for (kind, seen) in ListKind::ALL.into_iter().zip(&mut *self.seen.lock()) {
            let current = bound.view.digest(kind);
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
