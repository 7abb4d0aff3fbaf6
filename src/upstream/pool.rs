//! All instances, and the limits that they share.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use bytesize::ByteSize;
use dashmap::DashMap;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Handshake, Instance, Keyring, Observer, SessionId, admission::Admission, remote::Clients,
    server_log::ServerLog,
};
use crate::{
    config::{Backend, LOCAL_USER, Limits, Period, Scope},
    redact::Secrets,
    store::{Cache, State},
    sysmon::Monitor,
    wire::Offers,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User {
    pub name: Arc<str>,
    pub is_admin: bool,
}

impl User {
    /// Whoever runs the gateway, where nobody is asked who they are.
    pub const LOCAL: &str = LOCAL_USER;
}

/// All that decides what a caller sees, and which instances serve it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Viewpoint {
    pub user: User,
    pub profile: Option<Arc<str>>,
    pub handshake: Handshake,
    pub session: Option<SessionId>,
}

/// Whose an instance is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Everyone,
    User(User),
    Session(User, SessionId),
}

pub struct Pool {
    /// Each owner's instances, oldest first.
    instances: DashMap<Owner, Vec<Arc<Instance>>>,
    shared: Arc<Shared>,
}

/// What every instance needs.
pub(super) struct Shared {
    pub cache: Cache,
    pub keyring: Arc<Keyring>,
    pub limits: ArcSwap<Limits>,
    /// For instances that have served a call, unless their server has its own.
    pub idle_timeout: Period,
    pub observer: Weak<dyn Observer>,
    pub monitor: Arc<Monitor>,
    pub clients: Clients,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
    pub admission: Admission,
    /// By the name of the server.
    logs: DashMap<Arc<str>, Arc<ServerLog>>,
}

impl Pool {
    pub fn new(
        state: State,
        secrets: Arc<Secrets>,
        limits: &Limits,
        idle_timeout: Period,
        observer: Weak<dyn Observer>,
    ) -> Self {
        let shared = Shared {
            cache: Cache::new(state.clone()),
            keyring: Keyring::new(&state, secrets),
            limits: ArcSwap::from_pointee(limits.clone()),
            idle_timeout,
            observer,
            monitor: Arc::default(),
            clients: Clients::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            admission: Admission::new(limits),
            logs: DashMap::new(),
        };
        Self { instances: DashMap::new(), shared: Arc::new(shared) }
    }

    /// The caller's instance of a server. It is not started.
    pub fn instance(&self, backend: &Arc<Backend>, viewpoint: &Viewpoint) -> Arc<Instance> {
        let Viewpoint { user, session, .. } = viewpoint;
        let owner = match (backend.scope, *session) {
            (Scope::Shared, _) => Owner::Everyone,
            (Scope::Session, Some(session)) => Owner::Session(user.clone(), session),
            // sysmon reports on its caller's view, so no other view may share it.
            (_, Some(session)) if backend.is_builtin() => Owner::Session(user.clone(), session),
            _ => Owner::User(user.clone()),
        };
        let mut handshake = viewpoint.handshake;
        handshake.offers.roots &= backend.roots;
        if owner == Owner::Everyone || backend.is_builtin() {
            handshake.offers = Offers::default();
        }
        let mut instances = self.instances.entry(owner).or_default();
        let mut candidates = instances.iter().filter(|instance| {
            instance.backend == *backend && (!backend.is_builtin() || instance.opener == *viewpoint)
        });
        let exact = candidates.clone().find(|instance| instance.handshake == handshake);
        let found =
            exact.or_else(|| candidates.find(|instance| instance.also_suits(handshake))).cloned();
        found.unwrap_or_else(|| {
            instances.push_mut(Instance::new(&self.shared, backend, viewpoint, handshake)).clone()
        })
    }

    pub fn keyring(&self) -> &Arc<Keyring> {
        &self.shared.keyring
    }

    pub fn monitor(&self) -> &Monitor {
        &self.shared.monitor
    }

    pub fn instances(&self) -> Vec<Arc<Instance>> {
        self.instances.iter().flat_map(|entry| entry.value().clone()).collect()
    }

    /// Retires the instances that `keep` rejects: they stop once their calls have finished.
    pub fn retain(&self, keep: impl Fn(&Owner, &Instance) -> bool) {
        self.instances.retain(|owner, instances| {
            instances
                .extract_if(.., |instance| !keep(owner, instance))
                .for_each(|instance| instance.retire());
            !instances.is_empty()
        });
    }

    pub fn set_limits(&self, limits: &Limits) {
        self.shared.limits.store(Arc::new(limits.clone()));
    }

    /// True if the session had instances of its own.
    pub fn end_session(&self, user: &User, session: SessionId) -> bool {
        let own = self.instances.remove(&Owner::Session(user.clone(), session));
        own.iter().flat_map(|(_, instances)| instances).for_each(|instance| instance.retire());
        if let Some(instances) = self.instances.get(&Owner::User(user.clone())) {
            instances.iter().for_each(|instance| instance.forget(session));
        }
        own.is_some()
    }

    /// Stops every instance, and waits until no child is left.
    pub async fn stop(&self) {
        self.shared.stopping.cancel();
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
    }
}

impl Owner {
    pub fn user(&self) -> Option<&User> {
        match self {
            Self::Everyone => None,
            Self::User(user) | Self::Session(user, _) => Some(user),
        }
    }
}

impl Shared {
    pub fn log_of(&self, server: &Arc<str>) -> Arc<ServerLog> {
        let new = || ServerLog::new(server, &self.tasks, &self.stopping);
        self.logs.entry(server.clone()).or_insert_with(new).clone()
    }

    pub fn message_limit(&self) -> ByteSize {
        self.limits.load().message
    }
}
