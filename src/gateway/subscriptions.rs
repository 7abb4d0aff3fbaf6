//! Subscriptions to resources and tasks, in both eras.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{
    Caller,
    bridge::{Task, Tasks},
    router::{Router, Target},
    session::{ClientSubscription, Listener, Sessions, SubjectKind},
};
use crate::{
    live_config::LiveConfig,
    upstream::Topic,
    wire::{Json, ListKind, Message, Method, Notification, Object, Reply, RpcError, meta},
};

/// The members of a `subscriptions/listen` filter that list subjects.
const SUBJECT_LISTS: [(&str, SubjectKind); 2] =
    [("resourceSubscriptions", SubjectKind::Resource), ("taskIds", SubjectKind::Task)];

/// The memory that a subscription and its tokio task use, without the copies of its subject.
const SUBSCRIPTION_BYTES: usize = 8 * 1024;
/// How many copies of its URI or task id a subscription holds.
const COPIES_OF_SUBJECT: usize = 6;

/// Creates clients' subscriptions on the servers, and moves them when a server is replaced.
pub(crate) struct Subscriptions {
    config: Arc<LiveConfig>,
    router: Arc<Router>,
    tasks: Arc<Tasks>,
    sessions: Arc<Sessions>,
}

impl Subscriptions {
    pub(crate) fn new(
        config: &Arc<LiveConfig>,
        router: &Arc<Router>,
        tasks: &Arc<Tasks>,
        sessions: &Arc<Sessions>,
    ) -> Arc<Self> {
        let (config, router) = (config.clone(), router.clone());
        Arc::new(Self { config, router, tasks: tasks.clone(), sessions: sessions.clone() })
    }

    /// Serves `resources/subscribe` and `resources/unsubscribe`.
    pub(crate) async fn subscribe(
        &self,
        caller: &Caller,
        method: &Method,
        params: &Object,
    ) -> Reply {
        let listener = caller.listener().ok_or_else(|| RpcError::method_not_found(method))?;
        let uri =
            params.text("uri").ok_or_else(|| RpcError::invalid_params("`uri` must be a string"))?;
        match method {
            Method::Subscribe => self.add(listener, SubjectKind::Resource, &uri).await?,
            _ => drop(listener.subscriptions.lock().remove(&*uri)),
        }
        Ok(Object::new())
    }

    /// Serves `subscriptions/listen`, until the client cancels it or `ended` completes.
    pub(crate) async fn listen(
        &self,
        caller: &Caller,
        id: Json,
        params: &Object,
        ended: impl Future<Output = ()>,
    ) -> Reply {
        let filter = caller
            .open(params, "notifications")?
            .ok_or_else(|| RpcError::invalid_params("`notifications` must be an object"))?;
        if filter.has("taskIds") {
            caller.client.require_tasks()?;
        }
        let listeners = &self.sessions.listeners;
        let listener =
            listeners.add(caller.selector.clone(), caller.client.clone(), Some(id.clone()));
        let bound = self.router.catalog.bind(&caller.selector).await?;
        let mut accepted = Object::new();
        for kind in ListKind::ALL.into_iter().filter(|kind| filter.flag(kind.filter())) {
            accepted.set(kind.filter(), Json::of(&true));
            listener.mark_seen(listeners, &bound, kind);
        }
        drop(bound);
        for (key, kind) in SUBJECT_LISTS.into_iter().filter(|(key, _)| filter.has(key)) {
            let mut subjects = filter.items(key);
            subjects.truncate(self.config.get().limits.subscriptions);
            subjects.shrink_to_fit();
            let attempts = subjects.iter().map(|subject| async {
                self.add(&listener, kind, &subject.text()?).await.ok().map(|()| subject.clone())
            });
            accepted.set(key, Json::array(join_all(attempts).await.into_iter().flatten()));
        }

        // The sink is attached only after the acknowledgement, which must be the first message.
        let tagged = Object::new().with(meta::META, Object::new().with(meta::SUBSCRIPTION_ID, id));
        let params = tagged.clone().with("notifications", accepted);
        caller.sink.push(Message::notification(Method::Acknowledged, params));
        listener.attach(listeners, caller.sink.clone());
        ended.await;
        Ok(tagged)
    }

    async fn add(
        &self,
        listener: &Arc<Listener>,
        kind: SubjectKind,
        subject: &str,
    ) -> Result<(), RpcError> {
        let limit = self.config.get().limits.subscriptions;
        if listener.subscriptions.lock().len() >= limit {
            let message = format!("Too many subscriptions: limits.subscriptions is {limit}");
            return Err(RpcError::internal(message));
        }
        let caller = self.sessions.caller_for(listener);
        let share = &caller.share;
        let _reservation = share.reserve(SUBSCRIPTION_BYTES + COPIES_OF_SUBJECT * subject.len());
        share.check_bytes()?;
        let (target, task) = self.locate_subject(&caller, kind, subject).await?;
        let (instance, requester) = (target.instance().clone(), caller.requester());
        let original = target.original.text().unwrap_or_default().into_owned();
        let (weak, exposed) = (Arc::downgrade(listener), subject.to_owned());
        let send = move |update: &Notification, params| {
            weak.upgrade().map(|listener| listener.send(update.method.clone(), params))
        };

        let _upstream = match task {
            None => {
                let original_len = original.len();
                let forward = move |update: &Notification| {
                    let uri = update.params.text("uri").unwrap_or_default();
                    let uri = format!("{exposed}{}", &uri[original_len..]);
                    send(update, update.params.clone().with("uri", &*uri));
                };
                instance.subscribe(Topic::Resource(original), requester, forward).await?
            }
            Some(task) => {
                let (tasks, caller) = (self.tasks.clone(), Caller { session: None, ..caller });
                let forward = move |update: &Notification| {
                    tasks.record_end(&caller, &task, &update.params);
                    let status = update.params.clone();
                    send(update, tasks.filter_status(&caller, &target, &exposed, status));
                };
                instance.subscribe(Topic::Task(original), requester, forward).await?
            }
        };
        let subscription = ClientSubscription { kind, instance, _upstream, _reservation };
        listener.subscriptions.lock().insert(subject.to_owned(), subscription);
        Ok(())
    }

    /// Brings every listener up to date after instances or the config have been replaced.
    pub(crate) fn update(self: &Arc<Self>) {
        for listener in self.sessions.listeners.all() {
            // A new server's tools can be announced only once it has been listed.
            if listener.wants_list_changes() {
                let (catalog, selector) = (self.router.catalog.clone(), listener.selector.clone());
                tokio::spawn(async move {
                    catalog.bind(&selector).await.map(|bound| catalog.revalidate(&bound))
                });
            }
            if !listener.subscriptions.lock().is_empty() {
                tokio::spawn(self.clone().resubscribe(listener));
            }
        }
        self.sessions.listeners.schedule_check();
    }

    /// Ends the subscriptions that are no longer in the listener's view, and moves those whose
    /// instance has been replaced.
    async fn resubscribe(self: Arc<Self>, listener: Arc<Listener>) {
        let caller = self.sessions.caller_for(&listener);
        for (subject, kind, instance) in listener.subscribed() {
            let found = self.locate_subject(&caller, kind, &subject).await;
            if !found.is_ok_and(|(target, _)| Arc::ptr_eq(target.instance(), &instance)) {
                listener.subscriptions.lock().remove(&subject);
                let _ = self.add(&listener, kind, &subject).await;
            }
        }
    }

    async fn locate_subject(
        &self,
        caller: &Caller,
        kind: SubjectKind,
        subject: &str,
    ) -> Result<(Target, Option<Task>), RpcError> {
        if kind == SubjectKind::Task {
            let (task, target) = self.tasks.find(caller, subject).await?;
            return Ok((target, Some(task)));
        }
        Ok((self.router.locate_or_refuse(caller, &Method::ReadResource, subject).await?, None))
    }
}
