//! Subscriptions to resources and tasks, in both eras.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{
    Caller,
    bridge::{Task, Tasks},
    router::{Router, Target},
    session::{ClientSubscription, Listener, Sessions},
};
use crate::{
    live_config::LiveConfig,
    upstream::Topic,
    wire::{Json, ListKind, Message, Method, Notification, Object, Reply, RpcError, meta},
};

const RESOURCES: &str = "resourceSubscriptions";
const TASKS: &str = "taskIds";

/// The memory that a subscription takes, with its task, beside the copies of its subject.
const SUBSCRIPTION_BYTES: usize = 8 * 1024;
const COPIES_OF_SUBJECT: usize = 6;

pub struct Subscriptions {
    config: Arc<LiveConfig>,
    router: Arc<Router>,
    tasks: Arc<Tasks>,
    sessions: Arc<Sessions>,
}

impl Subscriptions {
    pub fn new(
        config: &Arc<LiveConfig>,
        router: &Arc<Router>,
        tasks: &Arc<Tasks>,
        sessions: &Arc<Sessions>,
    ) -> Arc<Self> {
        let (config, router) = (config.clone(), router.clone());
        Arc::new(Self { config, router, tasks: tasks.clone(), sessions: sessions.clone() })
    }

    /// `resources/subscribe` and `resources/unsubscribe`.
    pub async fn subscribe(&self, caller: &Caller, method: &Method, params: &Object) -> Reply {
        let listener = caller.session.as_ref().and_then(|session| session.listener());
        let listener = listener.ok_or_else(|| RpcError::method_not_found(method))?;
        let uri =
            params.text("uri").ok_or_else(|| RpcError::invalid_params("`uri` must be a string"))?;
        match method {
            Method::Subscribe => self.add(listener, RESOURCES, &uri).await?,
            _ => drop(listener.subscriptions.lock().remove(&*uri)),
        }
        Ok(Object::new())
    }

    /// `subscriptions/listen`, which lasts until the client cancels it or `ended` is ready.
    pub async fn listen(
        &self,
        caller: &Caller,
        id: Json,
        params: &Object,
        ended: impl Future<Output = ()>,
    ) -> Reply {
        let filter = caller
            .open(params, "notifications")?
            .ok_or_else(|| RpcError::invalid_params("`notifications` must be an object"))?;
        if filter.has(TASKS) {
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
        for kind in [RESOURCES, TASKS].into_iter().filter(|kind| filter.has(kind)) {
            let most = self.config.get().limits.subscriptions;
            let mut subjects = filter.items(kind);
            subjects.truncate(most);
            subjects.shrink_to_fit();
            let attempts = subjects.iter().map(|subject| async {
                self.add(&listener, kind, &subject.text()?).await.ok().map(|()| subject.clone())
            });
            accepted.set(kind, Json::array(join_all(attempts).await.into_iter().flatten()));
        }

        // Nothing may come before the acknowledgement.
        let tagged = Object::new().with(meta::META, Object::new().with(meta::SUBSCRIPTION_ID, id));
        caller.sink.push(Message::notification(
            Method::Acknowledged,
            tagged.clone().with("notifications", accepted),
        ));
        listener.attach(listeners, caller.sink.clone());
        ended.await;
        Ok(tagged)
    }

    async fn add(
        &self,
        listener: &Arc<Listener>,
        kind: &'static str,
        subject: &str,
    ) -> Result<(), RpcError> {
        let limit = self.config.get().limits.subscriptions;
        if listener.subscriptions.lock().len() >= limit {
            return Err(RpcError::internal(format_args!(
                "Too many subscriptions: limits.subscriptions is {limit}"
            )));
        }
        let caller = self.sessions.caller_for(listener);
        let share = &caller.share;
        let _reservation = share.reserve(SUBSCRIPTION_BYTES + COPIES_OF_SUBJECT * subject.len());
        share.check_bytes()?;
        let (target, task) = self.locate_subject(&caller, kind, subject).await?;
        let (instance, requester) = (target.instance().clone(), caller.requester());
        let original = target.original.text().unwrap_or_default().into_owned();
        let (heard_by, exposed) = (Arc::downgrade(listener), subject.to_owned());
        let send = move |update: &Notification, params| {
            heard_by.upgrade().map(|listener| listener.send(update.method.clone(), params))
        };

        let subscription = match task {
            None => {
                let stem = original.len();
                let forward = move |update: &Notification| {
                    let uri = update.params.text("uri").unwrap_or_default();
                    send(
                        update,
                        update.params.clone().with("uri", &*format!("{exposed}{}", &uri[stem..])),
                    );
                };
                instance.subscribe(Topic::Resource(original), requester, forward).await?
            }
            Some(task) => {
                let (tasks, caller) = (self.tasks.clone(), Caller { session: None, ..caller });
                let forward = move |update: &Notification| {
                    tasks.record_end(&caller, &task, &update.params);
                    send(
                        update,
                        tasks.filter_status(&caller, &target, &exposed, update.params.clone()),
                    );
                };
                instance.subscribe(Topic::Task(original), requester, forward).await?
            }
        };
        listener.subscriptions.lock().insert(
            subject.to_owned(),
            ClientSubscription { kind, instance, _upstream: subscription, _reservation },
        );
        Ok(())
    }

    /// Brings every listener up to date after instances or the config have been replaced.
    pub fn update(self: &Arc<Self>) {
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
        self.sessions.listeners.review();
    }

    /// After a reload, ends the subscriptions that are out of view, and moves those whose server
    /// has been replaced.
    async fn resubscribe(self: Arc<Self>, listener: Arc<Listener>) {
        let caller = self.sessions.caller_for(&listener);
        let held: Vec<_> = listener
            .subscriptions
            .lock()
            .iter()
            .map(|(subject, it)| (subject.clone(), it.kind, it.instance.clone()))
            .collect();
        for (subject, kind, instance) in held {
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
        kind: &str,
        subject: &str,
    ) -> Result<(Target, Option<Task>), RpcError> {
        if kind == TASKS {
            let (task, target) = self.tasks.find(caller, subject).await?;
            return Ok((target, Some(task)));
        }
        Ok((self.router.locate_or_refuse(caller, &Method::ReadResource, subject).await?, None))
    }
}
