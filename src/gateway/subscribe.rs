//! Subscriptions to resources and tasks, in both eras.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{Caller, Gateway, Outlet, call::Target, listener::Listener, tasks::Task, translate};
use crate::{
    quota::Reservation,
    upstream::{Instance, Subscription, Topic},
    wire::{Json, ListKind, Message, Method, Notification, Object, Reply, RpcError, meta},
};

const RESOURCES: &str = "resourceSubscriptions";
const TASKS: &str = "taskIds";

/// The memory that a subscription takes, with its task, beside the copies of its subject.
const SUBSCRIPTION_BYTES: usize = 8 * 1024;
const COPIES_OF_SUBJECT: usize = 6;

pub(super) struct Watch {
    /// The member of a filter that asks for its kind.
    kind: &'static str,
    instance: Arc<Instance>,
    _subscription: Subscription,
    _reservation: Reservation,
}

impl Gateway {
    /// `resources/subscribe` and `resources/unsubscribe`.
    pub(super) async fn subscribe(
        self: &Arc<Self>,
        caller: &Caller,
        method: &Method,
        params: &Object,
    ) -> Reply {
        let listener = caller.session.as_ref().and_then(|session| session.listener());
        let listener = listener.ok_or_else(|| RpcError::method_not_found(method))?;
        let uri =
            params.text("uri").ok_or_else(|| RpcError::invalid_params("`uri` must be a string"))?;
        match method {
            Method::Subscribe => self.watch(listener, RESOURCES, &uri).await?,
            _ => drop(listener.watches.lock().remove(&*uri)),
        }
        Ok(Object::new())
    }

    /// `subscriptions/listen`, which lasts until the client or the gateway ends it.
    pub(super) async fn listen(
        self: &Arc<Self>,
        caller: &Caller,
        id: Json,
        params: &Object,
    ) -> Reply {
        let filter = caller
            .open(params, "notifications")?
            .ok_or_else(|| RpcError::invalid_params("`notifications` must be an object"))?;
        if filter.has(TASKS) {
            caller.client.require_tasks()?;
        }
        let listener = self.listeners.add(
            caller.access.clone(),
            caller.client.clone(),
            caller.patron().session,
            Some(id.clone()),
        );
        let seat = self.catalog.seat(&caller.viewpoint()).await?;
        let mut accepted = Object::new();
        for kind in ListKind::ALL.into_iter().filter(|kind| filter.flag(kind.filter())) {
            accepted.set(kind.filter(), Json::of(&true));
            listener.saw(self, &seat, kind);
        }
        drop(seat);
        for kind in [RESOURCES, TASKS].into_iter().filter(|kind| filter.has(kind)) {
            let most = self.catalog.config().limits.subscriptions;
            let mut subjects = filter.items(kind);
            subjects.truncate(most);
            subjects.shrink_to_fit();
            let attempts = subjects.iter().map(|subject| async {
                self.watch(&listener, kind, &subject.text()?).await.ok().map(|()| subject.clone())
            });
            accepted.set(kind, Json::array(join_all(attempts).await.into_iter().flatten()));
        }

        // Nothing may come before the acknowledgement.
        let tagged = Object::new().with(meta::META, Object::new().with(meta::SUBSCRIPTION_ID, id));
        caller.outlet.push(Message::notification(
            Method::Acknowledged,
            tagged.clone().with("notifications", accepted),
        ));
        listener.attach(self, caller.outlet.clone());
        self.draining.cancelled().await;
        Ok(tagged)
    }

    async fn watch(
        self: &Arc<Self>,
        listener: &Arc<Listener>,
        kind: &'static str,
        subject: &str,
    ) -> Result<(), RpcError> {
        let limit = self.catalog.config().limits.subscriptions;
        if listener.watches.lock().len() >= limit {
            return Err(RpcError::internal(format_args!(
                "Too many subscriptions: limits.subscriptions is {limit}"
            )));
        }
        let caller = self.caller_behind(listener);
        let share = self.share_of(&caller);
        let _reservation = share.reserve(SUBSCRIPTION_BYTES + COPIES_OF_SUBJECT * subject.len());
        share.check_bytes()?;
        let (target, task) = self.locate_subject(&caller, kind, subject).await?;
        let (instance, patron) = (target.instance().clone(), caller.patron());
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
                instance.subscribe(Topic::Resource(original), patron, forward).await?
            }
            Some(task) => {
                let (gateway, caller) = (self.clone(), Caller { session: None, ..caller });
                let forward = move |update: &Notification| {
                    gateway.note_task(&caller, &task, &update.params);
                    send(
                        update,
                        gateway.expose_task(&caller, &target, &exposed, update.params.clone()),
                    );
                };
                instance.subscribe(Topic::Task(original), patron, forward).await?
            }
        };
        listener.watches.lock().insert(
            subject.to_owned(),
            Watch { kind, instance, _subscription: subscription, _reservation },
        );
        Ok(())
    }

    /// After a reload, ends the subscriptions that are out of view, and moves those whose server
    /// has been replaced.
    pub(super) async fn review_watches(self: Arc<Self>, listener: Arc<Listener>) {
        let caller = self.caller_behind(&listener);
        let held: Vec<_> = listener
            .watches
            .lock()
            .iter()
            .map(|(subject, watch)| (subject.clone(), watch.kind, watch.instance.clone()))
            .collect();
        for (subject, kind, instance) in held {
            let found = self.locate_subject(&caller, kind, &subject).await;
            if !found.is_ok_and(|(target, _)| Arc::ptr_eq(target.instance(), &instance)) {
                listener.watches.lock().remove(&subject);
                let _ = self.watch(&listener, kind, &subject).await;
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
            return self
                .find_task(caller, subject)
                .await
                .map(|(task, target)| (target, Some(task)));
        }
        let target = self.locate(caller, &Method::ReadResource, subject).await;
        Ok((
            target.map_err(|missing| {
                translate::missing(caller, &Method::ReadResource, subject, missing)
            })?,
            None,
        ))
    }

    fn caller_behind(&self, listener: &Listener) -> Caller {
        let session = listener.session.and_then(|id| self.sessions.get(&id)?.upgrade());
        Caller {
            access: listener.access.clone(),
            client: listener.client.clone(),
            session,
            outlet: Outlet::default(),
            mirrored: None,
            reservation: None,
        }
    }
}
