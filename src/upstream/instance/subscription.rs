//! Subscriptions. The gateway holds one for each topic, whatever number of clients share it, and
//! renews it when the server restarts.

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

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A subscription to a longer URI hears only of that very URI.
const LONGEST_ENCLOSING: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Resource(String),
    Task(String),
}

type Subscriber = dyn Fn(&Notification) + Send + Sync;
type Standing = Option<Result<(), RpcError>>;

/// Dropping the last one on a topic ends the gateway's own.
pub struct Subscription {
    _shared: Arc<SharedSubscription>,
    _subscriber: Arc<Subscriber>,
}

#[derive(Default)]
pub(super) struct SharedSubscriptions(Mutex<HashMap<Topic, Weak<SharedSubscription>>>);

struct SharedSubscription {
    subscribers: WeakSet<Subscriber>,
    standing: watch::Receiver<Standing>,
    ended: CancellationToken,
    _end_on_drop: DropGuard,
}

impl Instance {
    pub async fn subscribe(
        self: &Arc<Self>,
        topic: Topic,
        requester: Requester,
        subscriber: impl Fn(&Notification) + Send + Sync + 'static,
    ) -> Result<Subscription, RpcError> {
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
        // The topic may be an old one, which has been waiting since its child was evicted.
        if std::mem::take(&mut self.status.lock().is_evicted) {
            self.changed.notify_waiters();
        }
        let standing = shared
            .standing
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|set| set.clone());
        standing.unwrap_or_else(|| Err(self.unavailable(&Failure::Stopped)))?;
        Ok(Subscription { _shared: shared, _subscriber: subscriber })
    }
}

impl SharedSubscriptions {
    pub fn publish(&self, update: &Notification) {
        let (uri, task) = (update.params.text("uri"), update.params.text("taskId"));
        let resources =
            uri.iter().flat_map(|uri| enclosing(uri)).map(|uri| Topic::Resource(uri.into()));
        for topic in resources.chain(task.map(|id| Topic::Task(id.into()))) {
            let Some(shared) = self.0.lock().get(&topic).and_then(Weak::upgrade) else { continue };
            shared.subscribers.values().iter().for_each(|subscriber| subscriber(update));
        }
    }

    /// Removes a topic that has ended. False if it has been subscribed to again in the meantime.
    fn forget(&self, topic: &Topic) -> bool {
        let mut subscriptions = self.0.lock();
        let is_renewed = subscriptions.get(topic).is_some_and(|shared| shared.strong_count() > 0);
        if !is_renewed {
            subscriptions.remove(topic);
        }
        !is_renewed
    }

    pub fn end_all(&self) {
        self.0.lock().values().filter_map(Weak::upgrade).for_each(|shared| shared.ended.cancel());
    }
}

/// `uri`, and the resources that it may be a part of, since an update may name just that part.
fn enclosing(uri: &str) -> impl Iterator<Item = &str> {
    let bytes = uri.as_bytes();
    let ends_a_part = move |&at: &usize| b"/#?".contains(&bytes[at]) || bytes[at - 1] == b'/';
    (1..uri.len().min(LONGEST_ENCLOSING)).filter(ends_a_part).map(|at| &uri[..at]).chain([uri])
}

impl SharedSubscription {
    fn open(instance: Arc<Instance>, topic: Topic, requester: Requester) -> Arc<Self> {
        let (report, standing) = watch::channel(None);
        let ended = instance.pool.stopping.child_token();
        let token = ended.clone();
        tokio::spawn(async move {
            let renewing = persist(|| async {
                let outcome = hold(&instance, &topic, requester, &report).await;
                report.send_replace(Some(outcome));
                // Starting it again would only push out another child.
                instance.until(|status| !status.is_evicted).await;
            });
            token.run_until_cancelled(renewing).await;
            if instance.subscriptions.forget(&topic)
                && let (Topic::Resource(uri), Some(connection)) = (&topic, instance.connection())
                && !connection.revision.is_modern()
            {
                let _ = timeout(
                    HOUSEKEEPING_TIMEOUT,
                    connection.request(Method::Unsubscribe, Object::new().with("uri", &**uri)),
                )
                .await;
            }
        });
        Arc::new(Self {
            subscribers: WeakSet::default(),
            standing,
            _end_on_drop: ended.clone().drop_guard(),
            ended,
        })
    }
}

/// Subscribes, reports that, and returns once the subscription has lapsed.
async fn hold(
    instance: &Arc<Instance>,
    topic: &Topic,
    requester: Requester,
    report: &watch::Sender<Standing>,
) -> Result<(), RpcError> {
    let failed = |failure| instance.unavailable(&failure);
    let silent = |_| failed(Failure::Broken("it did not confirm the subscription".into()));
    let lease = instance.lease(requester).await.map_err(failed)?.for_subscription();
    let (key, subject) = match topic {
        Topic::Resource(uri) => ("resourceSubscriptions", uri.as_str()),
        Topic::Task(id) => ("taskIds", id.as_str()),
    };
    if lease.revision.is_modern() {
        let mut listening = listen(&lease, Object::new().with(key, Json::array([subject])));
        match timeout(HOUSEKEEPING_TIMEOUT, listening.next())
            .await
            .map_err(silent)?
            .map_err(failed)?
        {
            ServerEvent::Notification(ack)
                if ack
                    .params
                    .object("notifications")
                    .is_some_and(|accepted| !accepted.items(key).is_empty()) => {}
            ServerEvent::Reply(Err(error)) => return Err(error),
            _ => return Err(RpcError::method_not_found(Method::Subscribe)),
        }
        report.send_replace(Some(Ok(())));
        lapse(listening).await;
    } else {
        let subscribing = lease.request(Method::Subscribe, Object::new().with("uri", subject));
        timeout(HOUSEKEEPING_TIMEOUT, subscribing).await.map_err(silent)?.map_err(failed)??;
        report.send_replace(Some(Ok(())));
        lease.link.closed.cancelled().await;
    }
    Ok(())
}

/// Asks a modern server to tell of changes to its lists, for as long as it runs.
pub(super) fn watch_lists(
    instance: &Arc<Instance>,
    connection: &Arc<Connection>,
) -> impl Future<Output = ()> + use<> {
    let watched = ListKind::ALL
        .into_iter()
        .filter(|kind| connection.supports(kind.capability(), "listChanged"));
    let filter =
        watched.fold(Object::new(), |filter, kind| filter.with(kind.filter(), Json::of(&true)));
    let is_needed = connection.revision.is_modern() && !filter.is_empty();
    let closed = connection.link.closed.clone();
    // Weak, because dropping the connection is what closes it.
    let (instance, connection) = (instance.clone(), Arc::downgrade(connection));
    let watching = persist(move || {
        let listening = connection.upgrade().map(|connection| listen(&connection, filter.clone()));
        let instance = instance.clone();
        async move {
            let Some(listening) = listening else { return };
            // It may have changed while nobody was listening.
            if lapse(listening).await && instance.listing().is_some() {
                instance.relist();
            }
        }
    });
    async move {
        if is_needed {
            closed.run_until_cancelled(watching).await;
        }
    }
}

fn listen(connection: &Connection, filter: Object) -> Exchange {
    connection.start(Method::Listen, Object::new().with("notifications", filter))
}

/// Waits for a `subscriptions/listen` to end. True if it was acknowledged in the meantime.
async fn lapse(mut listening: Exchange) -> bool {
    let mut was_acknowledged = false;
    while let Ok(ServerEvent::Notification(Notification { method: Method::Acknowledged, .. })) =
        listening.next().await
    {
        was_acknowledged = true;
    }
    was_acknowledged
}

/// Runs `attempt` again whenever it ends, backing off while it ends quickly.
async fn persist<F: Future<Output = ()>>(attempt: impl Fn() -> F) {
    let mut failures = 0;
    loop {
        let began = Instant::now();
        attempt().await;
        failures = if began.elapsed() > HOUSEKEEPING_TIMEOUT { 1 } else { failures + 1 };
        sleep(backoff::delay(failures, LONGEST_PAUSE)).await;
    }
}
