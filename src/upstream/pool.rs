//! All instances, and the limits that they share.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use bytesize::ByteSize;
use dashmap::DashMap;
use jiff::Timestamp;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Handshake, Instance, Keyring, Listing, Observer, SessionId, capacity::Capacity,
    remote::Clients, server_log::ServerLog, start_slots::StartSlots,
};
use crate::{
    config::{Account, Backend, LOCAL_USER, Limits, Period, Scope},
    quota::Quota,
    redact::Secrets,
    store::{Cache, State},
    sysmon::Monitor,
    weak_map::WeakMap,
    wire::Offers,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User {
    pub name: Arc<str>,
    pub is_admin: bool,
    /// Tells them from an earlier user of the same name.
    pub added: Option<Timestamp>,
}

impl User {
    /// Whoever runs the gateway, where nobody is asked who they are.
    pub const LOCAL: &str = LOCAL_USER;
}

impl From<&Account> for User {
    fn from(account: &Account) -> Self {
        Self { name: account.name.clone(), is_admin: account.is_admin, added: account.added }
    }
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
    pub capacity: Capacity,
    pub start_slots: StartSlots,
    pub quota: Arc<Quota>,
    /// Instances that list the same share one copy, by its digest.
    pub listings: WeakMap<blake3::Hash, Listing>,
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
            capacity: Capacity::default(),
            start_slots: StartSlots::new(limits),
            quota: Arc::default(),
            listings: WeakMap::default(),
            logs: DashMap::new(),
        };
        let pool = Self { instances: DashMap::new(), shared: Arc::new(shared) };
        pool.set_limits(limits);
        pool
    }

    /// The caller's instance of a server. It is not started. It blocks, but not under the pool's lock.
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
        let is_candidate = |instance: &&Arc<Instance>| {
            instance.backend == *backend && (!backend.is_builtin() || instance.opener == *viewpoint)
        };
        let exact = |all: &[Arc<Instance>]| {
            all.iter()
                .filter(is_candidate)
                .find(|instance| instance.handshake == handshake)
                .cloned()
        };
        let known = self.instances.get(&owner).map(|all| all.clone()).unwrap_or_default();
        let suitable =
            || known.iter().filter(is_candidate).find(|it| it.also_suits(handshake)).cloned();
        exact(&known).or_else(suitable).unwrap_or_else(|| {
            let made = Instance::new(&self.shared, backend, viewpoint, handshake);
            let mut all = self.instances.entry(owner).or_default();
            // Another user may have made a shared one in the meantime.
            exact(&all).unwrap_or_else(|| all.push_mut(made).clone())
        })
    }

    pub fn quota(&self) -> &Arc<Quota> {
        &self.shared.quota
    }

    /// About how many children run.
    pub fn children(&self) -> usize {
        self.shared.capacity.count()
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
        self.shared.quota.set_limits(limits.calls_per_user, limits.bytes_per_user);
        self.shared.limits.store(Arc::new(limits.clone()));
    }

    pub fn has_session(&self, session: SessionId) -> bool {
        self.shared.observer.upgrade().is_some_and(|observer| observer.has_session(session))
    }

    pub fn end_session(&self, user: &User, session: SessionId) {
        let own = self.instances.remove(&Owner::Session(user.clone(), session));
        own.iter().flat_map(|(_, instances)| instances).for_each(|instance| instance.retire());
        if let Some(instances) = self.instances.get(&Owner::User(user.clone())) {
            instances.iter().for_each(|instance| instance.forget(session));
        }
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
