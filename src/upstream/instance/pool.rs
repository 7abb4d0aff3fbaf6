//! The pool of all instances, and the resources that they share.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use dashmap::DashMap;
use parking_lot::RwLock;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Instance, StateLoss, capacity::Capacity, start_slots::StartSlots};
use crate::{
    config::{Backend, Config, Period, Scope},
    credentials::Keyring,
    identity::{SessionId, User, ViewSelector},
    live_config::LiveConfig,
    quota::Quota,
    store::Cache,
    upstream::{ConnectorFactory, Failure, Listing, ServerEvent, rpc::ServerLog},
    weak_map::WeakMap,
    wire::{ClientFeatures, ListKind},
};

/// Receives the events of instances, except those that are part of a call.
pub(crate) trait Observer: Send + Sync {
    /// The instance has fetched its lists. `announced` names the lists whose change the server had
    /// announced. If it `has_served` a call, its lists may contain its owner's private data.
    fn listed(
        &self,
        instance: &Arc<Instance>,
        before: Option<Arc<Listing>>,
        announced: &[ListKind],
        has_served: bool,
    );

    /// The instance has stopped, or has failed to start.
    fn ended(&self, instance: &Arc<Instance>, failure: Option<&Failure>);

    /// An instance that only this session uses has sent a message that belongs to no call.
    fn unsolicited(&self, session: SessionId, event: ServerEvent);

    /// A child that had served calls was stopped. A shared child has no `owner`.
    fn lost_state(&self, server: &str, owner: Option<&str>, loss: &StateLoss);

    /// Whether the session is still open.
    fn has_session(&self, session: SessionId) -> bool;
}

/// The user and the session that may use an instance. A shared instance has no user, and most
/// instances have no session.
type Key = (Option<User>, Option<SessionId>);

pub(crate) struct Pool {
    /// The instances under each key, oldest first.
    instances: DashMap<Key, Vec<Arc<Instance>>>,
    context: Arc<PoolContext>,
    /// Prevents an instance from being created with settings that a reload is replacing. This lock
    /// is never taken on a runtime thread.
    settings: RwLock<()>,
}

/// The resources that all instances of a pool share.
pub(super) struct PoolContext {
    pub config: Arc<LiveConfig>,
    pub connectors: Box<dyn ConnectorFactory>,
    pub keyring: Arc<Keyring>,
    pub quota: Arc<Quota>,
    pub cache: Cache,
    /// The idle timeout of an instance that has served a call, unless its server sets its own.
    pub idle_timeout: Period,
    pub observer: Weak<dyn Observer>,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
    pub capacity: Capacity,
    pub start_slots: StartSlots,
    /// Instances with equal listings share one copy, found by its digest.
    pub listings: WeakMap<blake3::Hash, Listing>,
    /// The log of each server, by its name.
    logs: DashMap<Arc<str>, Arc<ServerLog>>,
}

impl Pool {
    pub(crate) fn new(
        config: &Arc<LiveConfig>,
        connectors: Box<dyn ConnectorFactory>,
        keyring: &Arc<Keyring>,
        quota: &Arc<Quota>,
        cache: Cache,
        idle_timeout: Period,
        observer: Weak<dyn Observer>,
    ) -> Arc<Self> {
        let context = Arc::new(PoolContext {
            config: config.clone(),
            connectors,
            keyring: keyring.clone(),
            quota: quota.clone(),
            cache,
            idle_timeout,
            observer,
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            capacity: Capacity::default(),
            start_slots: StartSlots::new(&config.get().limits),
            listings: WeakMap::default(),
            logs: DashMap::new(),
        });
        Arc::new(Self { instances: DashMap::new(), context, settings: RwLock::default() })
    }

    /// Delays reloads until the guard is dropped. Hold it from reading the config to the last
    /// [`Self::instance`]. This blocks.
    pub(crate) fn lock_settings(&self) -> impl Sized {
        self.settings.read()
    }

    /// Finds or creates the caller's instance of a server, without starting it. This blocks.
    pub(crate) fn instance(
        &self,
        backend: &Arc<Backend>,
        selector: &ViewSelector,
    ) -> Arc<Instance> {
        // sysmon reports on its caller's view, so no other view may share its instance.
        let is_per_view = backend.is_builtin();
        let workspace = selector.access.workspace.as_ref();
        let is_per_session = is_per_view || selector.needs_own_instance(backend);
        let key = match backend.scope {
            Scope::Shared => (None, None),
            _ => (Some(selector.access.user.clone()), selector.session.filter(|_| is_per_session)),
        };
        let mut handshake = selector.handshake;
        handshake.features.roots |= workspace.is_some_and(|it| it.roots().is_some());
        handshake.features.roots &= backend.roots;
        if backend.scope == Scope::Shared || is_per_view {
            handshake.features = ClientFeatures::default();
        }
        let placement = workspace.map(|it| it.placement(backend)).unwrap_or_default();
        let is_candidate = |instance: &&Arc<Instance>| {
            instance.backend == *backend
                && instance.placement == placement
                && (!is_per_view || instance.selector == *selector)
        };
        let exact = |all: &[Arc<Instance>]| {
            all.iter().filter(is_candidate).find(|it| it.handshake == handshake).cloned()
        };
        let known = self.instances.get(&key).map(|all| all.clone()).unwrap_or_default();
        let suitable =
            || known.iter().filter(is_candidate).find(|it| it.is_compatible(handshake)).cloned();
        let instance = exact(&known).or_else(suitable).unwrap_or_else(|| {
            let created =
                Instance::new(&self.context, backend, selector, handshake, placement.clone());
            let mut all = self.instances.entry(key).or_default();
            // Another user may have created a shared instance in the meantime.
            exact(&all).unwrap_or_else(|| all.push_mut(created).clone())
        });
        workspace.inspect(|workspace| instance.status.lock().hosts.bind(workspace));
        instance
    }

    /// Returns the approximate number of running children.
    pub(crate) fn children(&self) -> usize {
        self.context.capacity.count()
    }

    pub(crate) fn instances(&self) -> Vec<Arc<Instance>> {
        self.instances.iter().flat_map(|entry| entry.value().clone()).collect()
    }

    /// Retires the instances whose server settings are in none of the `configs`: the next config,
    /// and each host's copy of it. No instance is created until the guard is dropped, so hold it
    /// until they are in force. This blocks.
    pub(crate) fn retire_changed(&self, configs: &[&Config]) -> impl Sized + use<'_> {
        let guard = self.settings.write();
        let mut backends = HashMap::<_, Vec<_>>::new();
        for server in configs.iter().flat_map(|config| &config.servers) {
            backends.entry(server.name()).or_default().push(&server.backend);
        }
        self.retain(|_, it| {
            backends.get(&*it.backend.name).is_some_and(|all| all.contains(&&it.backend))
        });
        guard
    }

    /// Retires the chosen instances, and returns whether there were any. This blocks.
    pub(crate) fn retire(&self, is_chosen: impl Fn(&Instance) -> bool) -> bool {
        // Wait for the instances that are being created, because they may have the old credentials.
        drop(self.settings.write());
        let mut chosen = self.instances();
        chosen.retain(|instance| is_chosen(instance));
        chosen.iter().for_each(|instance| instance.retire());
        self.retain(|_, instance| !instance.is_retired());
        !chosen.is_empty()
    }

    /// Retires the instances of every user for whom `keep` is false.
    pub(crate) fn retain_users(&self, keep: impl Fn(&User) -> bool) {
        self.retain(|(user, _), _| user.as_ref().is_none_or(&keep));
    }

    /// Retires the instances for which `keep` is false. They stop once their calls have finished.
    fn retain(&self, keep: impl Fn(&Key, &Instance) -> bool) {
        self.instances.retain(|key, instances| {
            instances.extract_if(.., |it| !keep(key, it)).for_each(|it| it.retire());
            !instances.is_empty()
        });
    }

    pub(crate) fn has_session(&self, session: SessionId) -> bool {
        self.context.observer.upgrade().is_some_and(|observer| observer.has_session(session))
    }

    /// Retires the session's own instances, and removes it as a requester of the user's others.
    pub(crate) fn end_session(&self, user: &User, session: SessionId) {
        self.instances.remove_if_mut(&(Some(user.clone()), Some(session)), |_, own| {
            // A first listing goes on after its host has left.
            own.extract_if(.., |it| !it.is_starting_for_host()).for_each(|it| it.retire());
            own.is_empty()
        });
        for key in [(Some(user.clone()), None), (None, None)] {
            let Some(instances) = self.instances.get(&key) else { continue };
            instances.iter().for_each(|instance| instance.remove_requester(session));
        }
    }

    /// Stops every instance, and waits until no child is left.
    pub(crate) async fn stop(&self) {
        self.context.stopping.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }
}

impl PoolContext {
    pub(crate) fn log_of(&self, server: &Arc<str>) -> Arc<ServerLog> {
        let new = || ServerLog::new(server, &self.tasks, &self.stopping);
        self.logs.entry(server.clone()).or_insert_with(new).clone()
    }
}
