//! Clients that are notified of changes: a legacy session, or a modern `subscriptions/listen`.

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

/// How long changes are collected before clients are notified, so that a burst of them causes one
/// notification.
const DEBOUNCE_WAIT: Duration = Duration::from_millis(20);

/// A `list_changed` notification from a server: the instance, and the list that changed.
type Announcement = (Arc<Instance>, ListKind);

/// All listeners. After a change, this checks each listener's lists and notifies its client.
pub(crate) struct Listeners {
    catalog: Arc<Catalog>,
    all: WeakSet<Listener>,
    /// The changes that servers have announced. It is `Some` while a check is scheduled.
    scheduled: Mutex<Option<Vec<Announcement>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SubjectKind {
    Resource,
    Task,
}

/// A client's subscription to one resource or task.
pub(crate) struct ClientSubscription {
    pub kind: SubjectKind,
    pub instance: Arc<Instance>,
    pub _upstream: Subscription,
    pub _reservation: Reservation,
}

/// One client that is notified of changed lists, and of updates to its subscriptions.
pub(crate) struct Listener {
    pub selector: ViewSelector,
    pub client: Arc<Client>,
    /// The client's subscriptions, by the URI or task id that the client knows.
    pub subscriptions: Mutex<HashMap<String, ClientSubscription>>,
    /// The id of the `subscriptions/listen` request, which is added to every notification.
    id: Option<Json>,
    sink: Mutex<Option<ClientSink>>,
    /// The digest of each list as the client last saw it.
    seen: Mutex<[Option<blake3::Hash>; 4]>,
}

impl Listeners {
    pub(super) fn new(catalog: &Arc<Catalog>) -> Arc<Self> {
        Arc::new(Self {
            catalog: catalog.clone(),
            all: WeakSet::default(),
            scheduled: Mutex::default(),
        })
    }

    /// Adds a listener, which stays until it is dropped.
    pub(crate) fn add(
        &self,
        selector: ViewSelector,
        client: Arc<Client>,
        id: Option<Json>,
    ) -> Arc<Listener> {
        let (subscriptions, sink, seen) = Default::default();
        let listener = Arc::new(Listener { selector, client, subscriptions, id, sink, seen });
        self.all.insert(&listener);
        listener
    }

    pub(crate) fn all(&self) -> Vec<Arc<Listener>> {
        self.all.values()
    }

    /// Schedules a check that notifies each listener of the lists that differ from what it last
    /// saw.
    pub(crate) fn schedule_check(self: &Arc<Self>) {
        self.schedule([]);
    }

    /// Schedules a check for a server's `list_changed`. Clients are notified even if the list turns
    /// out to be the same.
    pub(crate) fn announce(self: &Arc<Self>, instance: &Arc<Instance>, kinds: &[ListKind]) {
        self.schedule(kinds.iter().map(|kind| (instance.clone(), *kind)));
    }

    fn schedule(self: &Arc<Self>, announced: impl IntoIterator<Item = Announcement>) {
        let mut scheduled = self.scheduled.lock();
        if scheduled.is_none() {
            let listeners = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(DEBOUNCE_WAIT).await;
                let announced = listeners.scheduled.lock().take().unwrap_or_default();
                let announced = Arc::<[_]>::from(announced);
                for listener in listeners.all() {
                    listener.check_lists(&listeners.catalog, &announced);
                    tokio::task::coop::consume_budget().await;
                }
            });
        }
        scheduled.get_or_insert_default().extend(announced);
    }
}

impl Listener {
    pub(crate) fn sink(&self) -> Option<ClientSink> {
        self.sink.lock().clone().filter(|sink| !sink.queue.is_closed())
    }

    /// Returns the subject, kind and instance of each subscription.
    pub(crate) fn subscribed(&self) -> Vec<(String, SubjectKind, Arc<Instance>)> {
        let all = self.subscriptions.lock();
        all.iter().map(|(subject, it)| (subject.clone(), it.kind, it.instance.clone())).collect()
    }

    /// Whether the client has seen a list, and can be notified when it changes.
    pub(crate) fn wants_list_changes(&self) -> bool {
        self.sink().is_some() && self.seen.lock().iter().any(Option::is_some)
    }

    /// Sends notifications to `sink` from now on, and closes the previous sink.
    pub(crate) fn attach(self: &Arc<Self>, listeners: &Listeners, sink: ClientSink) {
        let before = self.sink.lock().replace(sink.clone());
        if let Some(before) = before.filter(|before| !Arc::ptr_eq(&before.queue, &sink.queue)) {
            before.queue.close();
        }
        self.check_lists(&listeners.catalog, &Arc::default());
    }

    /// Records that the client has seen this list, so that it is notified when the list changes.
    pub(crate) fn mark_seen(&self, listeners: &Arc<Listeners>, bound: &BoundView, kind: ListKind) {
        self.seen.lock()[kind as usize] = Some(bound.view.digest(kind));
        if !listeners.catalog.is_current(bound) {
            listeners.schedule_check();
        }
    }

    /// Makes every list count as changed at the next check.
    pub(crate) fn assume_stale(&self) {
        *self.seen.lock() = [Some(blake3::Hash::from([0; 32])); 4];
    }

    pub(crate) fn send(&self, method: Method, mut params: Object) -> bool {
        meta::edit(&mut params, |meta| match &self.id {
            Some(id) => meta.set(meta::SUBSCRIPTION_ID, id.clone()),
            None => drop(meta.remove(meta::SUBSCRIPTION_ID)),
        });
        self.sink().is_some_and(|sink| sink.try_send(Message::notification(method, params)))
    }

    /// Notifies the client of its changed lists. If its view must be rebuilt, another task does
    /// that, so that one user's merge does not delay the notifications of other users.
    fn check_lists(self: &Arc<Self>, catalog: &Arc<Catalog>, announced: &Arc<[Announcement]>) {
        if self.sink().is_none() || !self.wants_list_changes() && announced.is_empty() {
            return;
        }
        if let Some(bound) = catalog.current(&self.selector) {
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
            bound.servers().any(|(mount, own)| mount.is_visible && Arc::ptr_eq(own, instance))
        };
        let mut sent = Vec::new();
        for (kind, seen) in ListKind::ALL.into_iter().zip(&mut *self.seen.lock()) {
            let current = bound.view.digest(kind);
            // A modern client is notified only of the lists that it asked about.
            let is_announced = (seen.is_some() || self.id.is_none())
                && announced.iter().any(|(server, list)| *list == kind && is_visible(server));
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
