//! Merges the lists of the servers into the view that each caller sees.
//!
//! A [`ViewSelector`] leads to a [`BoundView`]: an immutable [`View`], which callers share, and the
//! caller's own instance of each server in it. When the config, the approvals or a server's lists
//! change, a bound view is built again the next time that it is asked for.

mod bound_view;
mod index;
mod listing_cache;
mod listing_files;
mod lookup;
mod merge;
pub(crate) mod names;
pub(crate) mod pins;
mod schema;
pub(crate) mod search;
mod tokens;
mod unmatched;
mod uris;
mod validated;
mod view;
mod warnings;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use tokio::sync::{Mutex, Notify};

pub(crate) use self::{
    bound_view::BoundView,
    listing_cache::{CachedChild, RELIST_WAIT},
    listing_files::{CheckReason, ListingFiles},
    lookup::LookupError,
    pins::Pins,
    tokens::approximate_tokens,
    uris::Namespace,
    validated::ValidatedListing,
    view::{HiddenTool, Item, Mount, View},
};
use self::{bound_view::ViewKey, listing_cache::ListingCache, warnings::WarningLog};
use crate::{
    config::Period,
    identity::{SessionId, User, ViewSelector},
    live_config::LiveConfig,
    quota::Quota,
    store::Cache,
    upstream::{Failure, Instance, Listing, Pool},
    weak_map::WeakMap,
};

/// Builds and caches views. The catalog reads the config and takes instances from the pool, and
/// must be notified when either has changed.
pub(crate) struct Catalog {
    config: Arc<LiveConfig>,
    pool: Arc<Pool>,
    quota: Arc<Quota>,
    pins: ArcSwap<Pins>,
    listings: ListingCache,
    /// The validated listings that some view holds, by digest.
    validated: WeakMap<blake3::Hash, ValidatedListing>,
    /// The views in use. Each is merged once, however many callers are waiting for it.
    views: WeakMap<ViewKey, OnceLock<Arc<View>>>,
    bound_views: DashMap<(User, Option<SessionId>), Vec<Arc<BoundView>>>,
    /// A lock for each bound view, so that only one of its callers builds it.
    builds: WeakMap<ViewSelector, Mutex<()>>,
    /// Counts changes of any kind. A bound view that was checked since the last change is current.
    epoch: AtomicU64,
    /// Notified each time that the epoch advances.
    changed: Notify,
    /// Notified when a view withholds a tool that awaits approval.
    approval_needed: Notify,
    warnings: WarningLog,
}

impl Catalog {
    /// Creates the catalog. A remote server's cached listing is checked again after `revalidation`.
    pub(crate) fn new(
        config: &Arc<LiveConfig>,
        pool: &Arc<Pool>,
        quota: &Arc<Quota>,
        cache: Cache,
        revalidation: Period,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            pool: pool.clone(),
            quota: quota.clone(),
            pins: ArcSwap::default(),
            listings: ListingCache::new(cache, revalidation),
            validated: WeakMap::default(),
            views: WeakMap::default(),
            bound_views: DashMap::new(),
            builds: WeakMap::default(),
            epoch: AtomicU64::new(0),
            changed: Notify::new(),
            approval_needed: Notify::new(),
            warnings: WarningLog::default(),
        })
    }

    /// Call this after the config has been replaced.
    pub(crate) fn config_changed(&self) {
        self.instances_retired();
        self.bound_views.clear();
    }

    /// Call this after instances have been retired.
    pub(crate) fn instances_retired(&self) {
        self.advance_epoch();
        self.listings.prune(&self.pool.instances());
    }

    /// Drops the bound views of every user for whom `keep` is false.
    pub(crate) fn retain_users(&self, keep: impl Fn(&User) -> bool) {
        self.advance_epoch();
        self.bound_views.retain(|(user, _), _| keep(user));
    }

    /// Drops the bound views of the hosts that have left.
    pub(crate) fn drop_detached(&self) {
        self.bound_views.iter_mut().for_each(|mut own| own.retain(|bound| !bound.is_detached()));
    }

    /// Records an instance's new listing, and returns the one that was cached before.
    pub(crate) fn listed(
        &self,
        instance: &Arc<Instance>,
        has_just_started: bool,
        has_served: bool,
    ) -> Option<Arc<Listing>> {
        self.listings.listed(instance, has_just_started, has_served, || self.advance_epoch())
    }

    /// Returns the listing of a running instance, or else the cached listing of its server.
    pub(crate) fn listing(&self, instance: &Instance) -> Option<Arc<Listing>> {
        self.listings.listing(instance)
    }

    /// Returns the listing that the instance's callers get while it is not running.
    pub(crate) fn cached_listing(&self, instance: &Instance) -> Option<Arc<Listing>> {
        self.listings.cached(instance)
    }

    /// Reads the instance's listing from the disk if it is new there, since another process may
    /// have listed the server. Returns whether views have changed. This blocks.
    pub(crate) fn reload(&self, instance: &Instance) -> bool {
        let has_changed = self.listings.load(instance);
        if has_changed {
            self.advance_epoch();
        }
        has_changed
    }

    pub(crate) fn listing_files<'a>(&'a self, instance: &'a Instance) -> ListingFiles<'a> {
        self.listings.files(instance)
    }

    /// Waits until a client has been served a child's listing from the cache.
    pub(crate) async fn wait_for_cached_list(&self) {
        self.listings.served.notified().await;
    }

    /// Returns one child for each cached listing in use.
    pub(crate) fn cached_children(&self) -> Vec<CachedChild> {
        self.listings.children()
    }

    /// Validates a listing, unless a view already holds the result. This blocks.
    pub(crate) fn validate(&self, listing: Arc<Listing>) -> Arc<ValidatedListing> {
        self.validated.get(&listing.digest).unwrap_or_else(|| {
            let validated = ValidatedListing::new(listing);
            self.validated.get_or_insert_with(validated.listing.digest, || validated)
        })
    }

    /// Replaces the approvals. Returns whether they have changed.
    pub(crate) fn set_pins(&self, pins: Pins) -> bool {
        let has_changed = **self.pins.load() != pins;
        if has_changed {
            self.pins.store(Arc::new(pins));
            self.advance_epoch();
        }
        has_changed
    }

    /// Waits until some view withholds a tool that awaits approval.
    pub(crate) async fn wait_for_unapproved_tool(&self) {
        let needs_approval = |view: &Arc<OnceLock<Arc<View>>>| {
            view.get().is_some_and(|view| {
                view.awaits_approval() && Arc::ptr_eq(&view.pins, &self.pins.load())
            })
        };
        while !self.views.values().iter().any(needs_approval) {
            self.approval_needed.notified().await;
        }
    }

    /// Records that an instance has stopped, or has failed to start.
    pub(crate) fn ended(&self, instance: &Arc<Instance>, failure: Option<&Failure>) {
        self.listings.ended(instance, failure);
        self.advance_epoch();
    }

    /// Returns the last failure of any instance with this one's settings and placement, unless one
    /// has started since.
    pub(crate) fn failure(&self, instance: &Instance) -> Option<Failure> {
        self.listings.failure(instance)
    }

    pub(crate) fn end_session(&self, user: &User, session: SessionId) {
        self.pool.end_session(user, session);
        self.bound_views.remove(&(user.clone(), Some(session)));
    }

    /// Waits until the list cache is on the disk.
    pub(crate) async fn flush(&self) {
        self.listings.flush().await;
    }

    fn advance_epoch(&self) {
        self.epoch.fetch_add(1, SeqCst);
        self.changed.notify_waiters();
    }
}
