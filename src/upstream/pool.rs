//! All instances, and the limits that they share.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use bytesize::ByteSize;
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{Failure, Handshake, Instance, Observer, SessionId, instance::Phase, remote::Clients};
use crate::{
    config::{Backend, Limits, Period, Scope, Secrets},
    store::{Cache, State},
    sysmon::Monitor,
    wire::Offers,
};

/// A child that takes longer than this to start is waiting, not working, and gives up its turn.
const LONGEST_TURN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User {
    pub name: Arc<str>,
    pub is_admin: bool,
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
    pub state: State,
    pub cache: Cache,
    pub secrets: Arc<Secrets>,
    pub limits: ArcSwap<Limits>,
    /// For instances that have served a call, unless their server has its own.
    pub idle_timeout: Period,
    pub observer: Weak<dyn Observer>,
    pub monitor: Arc<Monitor>,
    pub clients: Clients,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
    turns: Arc<Semaphore>,
    children: Mutex<Vec<Weak<Instance>>>,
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
            state,
            secrets,
            limits: ArcSwap::from_pointee(limits.clone()),
            idle_timeout,
            observer,
            monitor: Arc::default(),
            clients: Clients::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            turns: Arc::new(Semaphore::new(limits.starts.get().min(Semaphore::MAX_PERMITS))),
            children: Mutex::default(),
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
    pub fn message_limit(&self) -> ByteSize {
        self.limits.load().message
    }

    /// Waits for a child's turn to start, which lasts until the guard drops, and makes room for it.
    pub async fn admit(&self, child: &Arc<Instance>) -> Result<DropGuard, Failure> {
        let turn = self.turns.clone().acquire_owned().await;
        let over = CancellationToken::new();
        let waiting = timeout(LONGEST_TURN, over.clone().cancelled_owned());
        tokio::spawn(async move { (waiting.await, drop(turn)) });
        let guard = over.drop_guard();

        let limits = self.limits.load();
        let mut children = self.children.lock();
        let mut others: Vec<_> = children.iter().filter_map(Weak::upgrade).collect();
        others.retain(|other| !Arc::ptr_eq(other, child) && is_alive(other));
        make_room(
            &mut others,
            |other| other.opener.user == child.opener.user,
            limits.children_per_user,
            "children_per_user",
        )?;
        make_room(&mut others, |_| true, limits.children, "children")?;
        *children = others.iter().chain([child]).map(Arc::downgrade).collect();
        Ok(guard)
    }
}

fn is_alive(instance: &Instance) -> bool {
    match &instance.status.lock().phase {
        Phase::Starting => true,
        Phase::Running(connection) => !connection.line.link.closed.is_cancelled(),
        Phase::Stopped | Phase::Down { .. } => false,
    }
}

/// Stops idle children until fewer than `limit` count: first those that were only listed, which
/// have no state to lose, and then the longest idle.
fn make_room(
    children: &mut Vec<Arc<Instance>>,
    counts: impl Fn(&Instance) -> bool,
    limit: usize,
    setting: &str,
) -> Result<(), Failure> {
    while children.iter().filter(|child| counts(child)).count() >= limit {
        let idle = children.iter().enumerate().filter(|(_, child)| counts(child)).filter_map(
            |(index, child)| {
                let status = child.status.lock();
                let is_idle = status.leases == 0 && status.connection().is_some();
                is_idle
                    .then(|| (child.backend.keep_alive, status.has_served, status.last_used, index))
            },
        );
        let Some((.., index)) = idle.min() else {
            return Err(Failure::Unreachable(format!(
                "all the children that limits.{setting} ({limit}) allows are busy"
            )));
        };
        let status = children[index].status.lock();
        if let Some(connection) = status.connection().filter(|_| status.leases == 0) {
            connection.line.link.close(Failure::Stopped);
        } else if status.leases > 0 {
            continue;
        }
        drop(status);
        children.swap_remove(index);
    }
    Ok(())
}
