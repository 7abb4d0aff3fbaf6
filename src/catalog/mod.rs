//! What each caller sees.
//!
//! A [`Viewpoint`] leads to a [`Seat`]: an immutable [`View`], which callers share, and the
//! caller's own instance behind each server in it. Any change starts a new epoch, and seats are
//! rebuilt when they are next asked for.

mod idle;
mod lookup;
mod merge;
pub mod names;
pub mod pins;
mod schema;
pub mod search;
mod shelf;
mod stock;
mod tokens;
mod uris;
mod view;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use arc_swap::{ArcSwap, Guard};
use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::shelf::Shelves;
pub use self::{
    lookup::Missing,
    pins::Pins,
    stock::Stock,
    tokens::approximate_tokens,
    uris::Namespace,
    view::{Hidden, Item, Mount, View},
};
use crate::{
    config::{Config, Period, Scope},
    store::Cache,
    upstream::{Failure, Instance, Listing, Pool, SessionId, User, Viewpoint},
    wire::{Era, RpcError},
};

/// Past this many, seats are dropped and built again as needed.
const MOST_SEATS: usize = 16_384;
const MOST_REMARKS: usize = 1_000;

pub struct Seat {
    pub view: Arc<View>,
    /// One for each of the view's mounts.
    pub instances: Vec<Arc<Instance>>,
    epoch: u64,
}

pub struct Catalog {
    pub pool: Pool,
    config: ArcSwap<Config>,
    seats: DashMap<Viewpoint, Arc<Seat>>,
    epoch: AtomicU64,
    changed: Notify,
    tool_waits: Notify,
    /// Also keeps a reload from running while a seat is built.
    workshop: Mutex<Workshop>,
}

struct Workshop {
    shelves: Shelves,
    pins: Pins,
    views: HashMap<ViewKey, Weak<View>>,
    /// Each remark is logged once.
    remarked: HashSet<blake3::Hash>,
}

type ViewKey = (Option<Arc<str>>, Era, Vec<Option<blake3::Hash>>);

impl Catalog {
    /// A list from the cache is checked against its server again after `revalidation`.
    pub fn new(config: Config, pool: Pool, cache: Cache, revalidation: Period) -> Self {
        let shelves = Shelves::new(cache, revalidation);
        Self {
            pool,
            config: ArcSwap::from_pointee(config),
            seats: DashMap::new(),
            epoch: AtomicU64::new(0),
            changed: Notify::new(),
            tool_waits: Notify::new(),
            workshop: Mutex::new(Workshop {
                shelves,
                pins: Pins::default(),
                views: HashMap::new(),
                remarked: HashSet::new(),
            }),
        }
    }

    pub fn config(&self) -> Guard<Arc<Config>> {
        self.config.load()
    }

    /// Only the instances whose own settings changed are retired.
    pub fn reconfigure(&self, config: Config) {
        let mut workshop = self.workshop.lock();
        let backends: HashMap<_, _> =
            config.servers.iter().map(|server| (server.name(), &server.backend)).collect();
        self.pool.retain(|_, instance| {
            backends.get(&*instance.backend.name) == Some(&&instance.backend)
        });
        self.pool.set_limits(&config.limits);
        self.config.store(Arc::new(config));
        workshop.views.clear();
        self.advance();
        self.seats.clear();
        workshop.shelves.prune(&self.pool.instances());
    }

    /// Retires the instances whose credentials have changed. True if there were any.
    pub fn retire_outdated(&self) -> bool {
        self.retire(Instance::is_outdated)
    }

    /// Retires the instances that are `chosen`, for new ones to take their place. True if any was.
    pub fn retire(&self, chosen: impl Fn(&Instance) -> bool) -> bool {
        let mut workshop = self.workshop.lock();
        let mut outdated = self.pool.instances();
        outdated.retain(|instance| chosen(instance));
        if outdated.is_empty() {
            return false;
        }
        self.pool.retain(|_, instance| !outdated.iter().any(|it| std::ptr::eq(&**it, instance)));
        self.advance();
        self.seats.clear();
        workshop.shelves.prune(&self.pool.instances());
        true
    }

    /// Retires the instances of each user who no longer `belongs`.
    pub fn dismiss(&self, belongs: impl Fn(&User) -> bool) {
        let _workshop = self.workshop.lock();
        self.pool.retain(|owner, _| owner.user().is_none_or(&belongs));
        self.seats.retain(|viewpoint, _| belongs(&viewpoint.user));
    }

    /// The caller's seat as things stand. It starts nothing, and waits for nothing.
    pub fn seat(&self, viewpoint: &Viewpoint) -> Result<Arc<Seat>, RpcError> {
        let has_sessions =
            || self.config().servers.iter().any(|server| server.backend.scope == Scope::Session);
        if viewpoint.session.is_some() && !has_sessions() {
            return self.seat(&Viewpoint { session: None, ..viewpoint.clone() });
        }
        if let Some(seat) = self.seats.get(viewpoint).filter(|seat| self.is_current(seat)) {
            return Ok(seat.clone());
        }
        let mut workshop = self.workshop.lock();
        let seat = Arc::new(self.build(viewpoint, &mut workshop)?);
        if self.seats.len() >= MOST_SEATS {
            self.seats.clear();
        }
        self.seats.insert(viewpoint.clone(), seat.clone());
        Ok(seat)
    }

    pub fn is_current(&self, seat: &Seat) -> bool {
        seat.epoch == self.epoch.load(SeqCst)
    }

    fn build(&self, viewpoint: &Viewpoint, workshop: &mut Workshop) -> Result<Seat, RpcError> {
        let Viewpoint { profile: name, handshake, .. } = viewpoint;
        let epoch = self.epoch.load(SeqCst);
        let config = self.config.load_full();
        if !config.may_have_user(&viewpoint.user.name) {
            return Err(RpcError::invalid_request("This user has been removed"));
        }
        let profile = config.profile(name.as_deref()).map_err(RpcError::invalid_request)?.cloned();
        let instances =
            config.servers.iter().map(|server| self.pool.instance(&server.backend, viewpoint));
        let instances: Vec<_> = instances.collect();
        let stocks: Vec<_> =
            instances.iter().map(|instance| workshop.shelves.stock(instance)).collect();

        let digests = stocks.iter().map(|stock| stock.as_ref().map(|stock| stock.listing.digest));
        let key = (name.clone(), handshake.era, digests.collect());
        let view = workshop.views.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let view =
                Arc::new(merge::merge(config, profile, handshake.era, stocks, &workshop.pins));
            for remark in view.remarks() {
                if workshop.remarked.len() < MOST_REMARKS
                    && workshop.remarked.insert(blake3::hash(remark.as_bytes()))
                {
                    tracing::warn!("{remark}");
                }
            }
            if view.mounts.iter().any(|mount| mount.awaits_approval) {
                self.tool_waits.notify_one();
            }
            workshop.views.retain(|_, view| view.strong_count() > 0);
            workshop.views.insert(key, Arc::downgrade(&view));
            view
        });
        Ok(Seat { view, instances, epoch })
    }

    /// Returns what was known of the server until now.
    pub fn listed(&self, instance: &Instance, has_served: bool) -> Option<Arc<Listing>> {
        // Under the lock, so that whoever finds the shelf fresh finds the seats out of date.
        let mut workshop = self.workshop.lock();
        self.advance();
        workshop.shelves.listed(instance, has_served)
    }

    pub fn stock(&self, instance: &Instance) -> Option<Arc<Stock>> {
        self.workshop.lock().shelves.stock(instance)
    }

    /// True if they differ from those in force.
    pub fn set_pins(&self, pins: Pins) -> bool {
        let mut workshop = self.workshop.lock();
        let differ = workshop.pins != pins;
        if differ {
            workshop.pins = pins;
            workshop.views.clear();
            self.advance();
        }
        differ
    }

    /// Returns once some view withholds a tool for want of approval.
    pub async fn until_a_tool_waits(&self) {
        let waits = |view: &Weak<View>| {
            view.upgrade().is_some_and(|view| view.mounts.iter().any(|mount| mount.awaits_approval))
        };
        while !self.workshop.lock().views.values().any(waits) {
            self.tool_waits.notified().await;
        }
    }

    pub fn ended(&self, instance: &Instance, failure: Option<&Failure>) {
        self.workshop.lock().shelves.ended(instance, failure);
        self.advance();
    }

    /// The last failure of any instance with this one's settings, unless one has started since.
    pub fn failure(&self, instance: &Instance) -> Option<String> {
        self.workshop.lock().shelves.failure(instance)
    }

    pub fn end_session(&self, user: &User, session: SessionId) {
        if self.pool.end_session(user, session) {
            self.seats.retain(|viewpoint, _| viewpoint.session != Some(session));
        }
    }

    fn advance(&self) {
        self.epoch.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }
}

impl Seat {
    /// The instances of which the profile may show something. The others need never start.
    pub fn reachable(&self) -> impl Iterator<Item = &Arc<Instance>> {
        let mounts = self.view.mounts.iter().zip(&self.instances);
        mounts.filter(|(mount, _)| mount.is_reachable).map(|(_, instance)| instance)
    }
}
