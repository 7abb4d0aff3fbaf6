//! What each caller sees.
//!
//! A [`Viewpoint`] leads to a [`Seat`]: an immutable [`View`], which callers share, and the
//! caller's own instance behind each server in it. A seat is built again when it is next asked for
//! after its config, its approvals or one of its servers' listings has changed.

mod idle;
mod lookup;
mod merge;
pub mod names;
pub mod pins;
mod remarks;
mod schema;
pub mod search;
mod seat;
mod shelf;
mod stock;
mod tokens;
mod uris;
mod view;

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use arc_swap::{ArcSwap, Guard};
use dashmap::DashMap;
use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify};

pub use self::{
    lookup::Missing,
    pins::Pins,
    seat::Seat,
    stock::Stock,
    tokens::approximate_tokens,
    uris::Namespace,
    view::{Hidden, Item, Mount, View},
};
use self::{remarks::RemarkLog, seat::ViewKey, shelf::Shelves};
use crate::{
    config::{Config, Period},
    store::Cache,
    upstream::{Failure, Instance, Listing, Pool, SessionId, User, Viewpoint},
    weak_map::WeakMap,
};

pub struct Catalog {
    pub pool: Pool,
    config: ArcSwap<Config>,
    pins: ArcSwap<Pins>,
    shelves: Shelves,
    stocks: WeakMap<blake3::Hash, Stock>,
    /// A view is merged once, however many callers are waiting for it.
    views: WeakMap<ViewKey, OnceLock<Arc<View>>>,
    seats: DashMap<(User, Option<SessionId>), Vec<Arc<Seat>>>,
    /// A seat is built by one of its callers at a time.
    builds: WeakMap<Viewpoint, Mutex<()>>,
    /// Counts the changes of any kind. A seat that was checked since the last one is current.
    epoch: AtomicU64,
    changed: Notify,
    tool_waits: Notify,
    remarks: RemarkLog,
    /// Keeps instances from being made out of settings that are just being replaced. It is never
    /// taken on a runtime thread.
    replacing: RwLock<()>,
}

impl Catalog {
    /// A list from the cache is checked against its server again after `revalidation`.
    pub fn new(config: Config, pool: Pool, cache: Cache, revalidation: Period) -> Self {
        Self {
            pool,
            config: ArcSwap::from_pointee(config),
            pins: ArcSwap::default(),
            shelves: Shelves::new(cache, revalidation),
            stocks: WeakMap::default(),
            views: WeakMap::default(),
            seats: DashMap::new(),
            builds: WeakMap::default(),
            epoch: AtomicU64::new(0),
            changed: Notify::new(),
            tool_waits: Notify::new(),
            remarks: RemarkLog::default(),
            replacing: RwLock::default(),
        }
    }

    pub fn config(&self) -> Guard<Arc<Config>> {
        self.config.load()
    }

    /// Only the instances whose own settings changed are retired. It blocks.
    pub fn reconfigure(&self, config: Config) {
        let _replacing = self.replacing.write();
        let backends: HashMap<_, _> =
            config.servers.iter().map(|server| (server.name(), &server.backend)).collect();
        self.pool.retain(|_, instance| {
            backends.get(&*instance.backend.name) == Some(&&instance.backend)
        });
        self.pool.set_limits(&config.limits);
        self.config.store(Arc::new(config));
        self.advance();
        self.seats.clear();
        self.shelves.prune(&self.pool.instances());
    }

    /// Retires the instances that are `chosen`, for new ones to take their place. True if any was.
    /// It blocks.
    pub fn retire(&self, chosen: impl Fn(&Instance) -> bool) -> bool {
        // Waits for the instances that are being made, which may have the old credentials.
        drop(self.replacing.write());
        let mut outdated = self.pool.instances();
        outdated.retain(|instance| chosen(instance));
        if outdated.is_empty() {
            return false;
        }
        outdated.iter().for_each(|instance| instance.retire());
        self.pool.retain(|_, instance| !instance.is_retired());
        self.advance();
        self.shelves.prune(&self.pool.instances());
        true
    }

    /// Retires the instances of each user who no longer `belongs`.
    pub fn dismiss(&self, belongs: impl Fn(&User) -> bool) {
        self.pool.retain(|owner, _| owner.user().is_none_or(&belongs));
        self.advance();
        self.seats.retain(|(user, _), _| belongs(user));
    }

    /// Returns what was known of the server until now.
    pub fn listed(&self, instance: &Arc<Instance>, has_served: bool) -> Option<Arc<Listing>> {
        self.shelves.listed(instance, has_served, || self.advance())
    }

    /// What a running instance says itself; otherwise what is known of its server.
    pub fn listing(&self, instance: &Instance) -> Option<Arc<Listing>> {
        self.shelves.listing(instance)
    }

    /// Validates a listing, unless a view holds it already. It blocks.
    pub fn stock(&self, listing: Arc<Listing>) -> Arc<Stock> {
        self.stocks.get(&listing.digest).unwrap_or_else(|| {
            let stock = Stock::vet(listing);
            self.stocks.get_or_insert_with(stock.listing.digest, || stock)
        })
    }

    /// True if they differ from those in force.
    pub fn set_pins(&self, pins: Pins) -> bool {
        let differ = **self.pins.load() != pins;
        if differ {
            self.pins.store(Arc::new(pins));
            self.advance();
        }
        differ
    }

    /// Returns once some view withholds a tool for want of approval.
    pub async fn until_a_tool_waits(&self) {
        let waits = |view: &Arc<OnceLock<Arc<View>>>| {
            view.get().is_some_and(|view| {
                view.awaits_approval() && Arc::ptr_eq(&view.pins, &self.pins.load())
            })
        };
        while !self.views.values().iter().any(waits) {
            self.tool_waits.notified().await;
        }
    }

    pub fn ended(&self, instance: &Instance, failure: Option<&Failure>) {
        self.shelves.ended(instance, failure);
        self.advance();
    }

    /// The last failure of any instance with this one's settings, unless one has started since.
    pub fn failure(&self, instance: &Instance) -> Option<String> {
        self.shelves.failure(instance)
    }

    pub fn end_session(&self, user: &User, session: SessionId) {
        self.pool.end_session(user, session);
        self.seats.remove(&(user.clone(), Some(session)));
    }

    /// Stops every instance, and completes the cache.
    pub async fn stop(&self) {
        self.pool.stop().await;
        self.shelves.flush().await;
    }

    fn advance(&self) {
        self.epoch.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }
}
