//! Subscriptions to resources and tasks. The gateway has one subscription at the server for each
//! topic, which all clients share, and renews it when the server restarts.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Instance;
use crate::{
    clock::timeout,
    identity::Requester,
    upstream::{
        Exchange, Failure, ServerEvent, backoff,
        rpc::{Connection, HOUSEKEEPING_TIMEOUT},
    },
    weak_map::WeakSet,
    wire::{Json, ListKind, Method, Notification, Object, RpcError},
};

const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A subscription to a URI of this length or more gets no updates of the URI's sub-resources.
const MAX_PARENT_URI_LEN: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    Resource(String),
    Task(String),
}

type Subscriber = dyn Fn(&Notification) + Send + Sync;
/// The outcome of the latest attempt to subscribe, or `None` before the first outcome.
type SubscribeResult = Option<Result<(), RpcError>>;

/// One client's subscription. Dropping the last one for a topic ends the gateway's subscription at
/// the server.
pub(crate) struct Subscription {
    _shared: Arc<SharedSubscription>,
    _subscriber: Arc<Subscriber>,
}

#[derive(Default)]
pub(super) struct SharedSubscriptions(Mutex<HashMap<Topic, Weak<SharedSubscription>>>);

/// The gateway's subscription to one topic.
struct SharedSubscription {
    subscribers: WeakSet<Subscriber>,
    outcome: watch::Receiver<SubscribeResult>,
    ended: CancellationToken,
    _end_on_drop: DropGuard,
}

impl Instance {
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        topic: Topic,
        requester: Requester,
        subscriber: impl Fn(&Notification) + Send + Sync + 'static,
    ) -> Result<Subscription, RpcError> {
        self.status.lock().hosts.add_session(requester.session);
        let subscriber: Arc<Subscriber> = Arc::new(subscriber);
        let shared = {
            let mut subscriptions = self.subscriptions.0.lock();
            subscriptions.get(&topic).and_then(Weak::upgrade).unwrap_or_else(|| {
                let shared = SharedSubscription::open(self.clone(), topic.clone(), requester);
                subscriptions.insert(topic, Arc::downgrade(&shared));
                shared
            })
        };
        shared.subscribers.insert(&subscriber);
        // Wake any existing subscription to the topic that has been waiting since an eviction.
        if std::mem::take(&mut self.status.lock().is_evicted) {
            self.changed.notify_waiters();
        }
        let mut outcomes = shared.outcome.clone();
        let outcome = outcomes.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or_else(|| Err(self.unavailable(&Failure::Stopped)))?;
        Ok(Subscription { _shared: shared, _subscriber: subscriber })
    }
}

impl SharedSubscriptions {
    pub(crate) fn publish(&self, update: &Notification) {
        let (uri, task) = (update.params.text("uri"), update.params.text("taskId"));
        let resources =
            uri.iter().flat_map(|uri| uri_and_parents(uri)).map(|uri| Topic::Resource(uri.into()));
        for topic in resources.chain(task.map(|id| Topic::Task(id.into()))) {
            let Some(shared) = self.0.lock().get(&topic).and_then(Weak::upgrade) else { continue };
            shared.subscribers.values().iter().for_each(|subscriber| subscriber(update));
        }
    }

    /// Removes a topic whose subscription has ended. Returns false, and keeps the topic, if it has
    /// a new subscription.
    fn remove_ended(&self, topic: &Topic) -> bool {
        let mut subscriptions = self.0.lock();
        let is_renewed = subscriptions.get(topic).is_some_and(|shared| shared.strong_count() > 0);
        if !is_renewed {
            subscriptions.remove(topic);
        }
        !is_renewed
    }

    pub(crate) fn end_all(&self) {
        self.0.lock().values().filter_map(Weak::upgrade).for_each(|shared| shared.ended.cancel());
    }
}

/// Returns `uri` and each resource that may contain it. An update may name only a part of the
/// resource that was subscribed to.
fn uri_and_parents(uri: &str) -> impl Iterator<Item = &str> {
    let bytes = uri.as_bytes();
    let ends_a_part = move |&at: &usize| b"/#?".contains(&bytes[at]) || bytes[at - 1] == b'/';
    (1..uri.len().min(MAX_PARENT_URI_LEN)).filter(ends_a_part).map(|at| &uri[..at]).chain([uri])
}

impl SharedSubscription {
    fn open(instance: Arc<Instance>, topic: Topic, requester: Requester) -> Arc<Self> {
        let (report, outcome) = watch::channel(None);
        let ended = instance.pool.stopping.child_token();
        let token = ended.clone();
        tokio::spawn(async move {
            let renewing = repeat_with_backoff(|| async {
                let outcome = run_subscription(&instance, &topic, requester, &report).await;
                report.send_replace(Some(outcome));
                // Restarting an evicted child would only evict another one.
                instance.wait_until(|status| !status.is_evicted).await;
            });
            token.run_until_cancelled(renewing).await;
            if instance.subscriptions.remove_ended(&topic)
                && let (Topic::Resource(uri), Some(connection)) = (&topic, instance.connection())
                && !connection.revision.is_modern()
            {
                let params = Object::new().with("uri", &**uri);
                let unsubscribing = connection.request(Method::Unsubscribe, params);
                let _ = timeout(HOUSEKEEPING_TIMEOUT, unsubscribing).await;
            }
        });
        let _end_on_drop = ended.clone().drop_guard();
        Arc::new(Self { subscribers: WeakSet::default(), outcome, ended, _end_on_drop })
    }
}

/// Subscribes at the server, reports the success, and returns when the subscription has ended.
async fn run_subscription(
    instance: &Arc<Instance>,
    topic: &Topic,
    requester: Requester,
    report: &watch::Sender<SubscribeResult>,
) -> Result<(), RpcError> {
    let failed = |failure| instance.unavailable(&failure);
    let timed_out = |_| failed(Failure::Broken("it did not confirm the subscription".into()));
    let lease = instance.lease(requester).await.map_err(failed)?.for_subscription();
    let (key, subject) = match topic {
        Topic::Resource(uri) => ("resourceSubscriptions", uri.as_str()),
        Topic::Task(id) => ("taskIds", id.as_str()),
    };
    if lease.revision.is_modern() {
        let mut listening = listen(&lease, Object::new().with(key, Json::array([subject])));
        let first = timeout(HOUSEKEEPING_TIMEOUT, listening.next()).await;
        let is_accepted = |filter: Object| !filter.items(key).is_empty();
        match first.map_err(timed_out)?.map_err(failed)? {
            ServerEvent::Notification(ack)
                if ack.params.object("notifications").is_some_and(is_accepted) => {}
            ServerEvent::Reply(Err(error)) => return Err(error),
            _ => return Err(RpcError::method_not_found(Method::Subscribe)),
        }
        report.send_replace(Some(Ok(())));
        wait_for_end(listening).await;
    } else {
        let subscribing = lease.request(Method::Subscribe, Object::new().with("uri", subject));
        timeout(HOUSEKEEPING_TIMEOUT, subscribing).await.map_err(timed_out)?.map_err(failed)??;
        report.send_replace(Some(Ok(())));
        lease.link.closed.cancelled().await;
    }
    Ok(())
}

/// Subscribes to the list changes of a modern server, until the connection closes.
pub(super) fn watch_lists(instance: &Arc<Instance>, connection: &Arc<Connection>) {
    let is_watched = |kind: &ListKind| connection.supports(kind.capability(), "listChanged");
    let watched = ListKind::ALL.into_iter().filter(is_watched);
    let filter = watched.fold(Object::new(), |all, kind| all.with(kind.filter(), Json::of(&true)));
    if !connection.revision.is_modern() || filter.is_empty() {
        return;
    }
    // The reference is weak, because dropping the connection must close it.
    let (instance, weak) = (instance.clone(), Arc::downgrade(connection));
    connection.link.spawn(repeat_with_backoff(move || {
        let listening = weak.upgrade().map(|connection| listen(&connection, filter.clone()));
        let instance = instance.clone();
        async move {
            let Some(listening) = listening else { return };
            // The lists may have changed while there was no subscription.
            if wait_for_end(listening).await && instance.listing().is_some() {
                instance.relist();
            }
        }
    }));
}

fn listen(connection: &Connection, filter: Object) -> Exchange {
    connection.start(Method::Listen, Object::new().with("notifications", filter))
}

/// Waits for a `subscriptions/listen` request to end. Returns whether it was acknowledged.
async fn wait_for_end(mut listening: Exchange) -> bool {
    let mut was_acknowledged = false;
    while let Ok(ServerEvent::Notification(Notification { method: Method::Acknowledged, .. })) =
        listening.next().await
    {
        was_acknowledged = true;
    }
    was_acknowledged
}

/// Runs `attempt` again whenever it ends. The backoff grows while the attempts end quickly.
async fn repeat_with_backoff<F: Future<Output = ()>>(attempt: impl Fn() -> F) {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        attempt().await;
        failures = if began.elapsed() > HOUSEKEEPING_TIMEOUT { 1 } else { failures + 1 };
        sleep(backoff::delay(failures, MAX_BACKOFF)).await;
    }
}
