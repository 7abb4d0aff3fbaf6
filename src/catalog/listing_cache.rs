//! Listings that users share, in memory and on disk, and when they are due to be checked.
//!
//! The disk is never used under the lock. Only [`ListingCache::load`] reads it, and writes are left to
//! other threads.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use crate::{
    config::Period,
    identity::Handshake,
    store::Cache,
    upstream::{Failure, Instance, Listing},
    wire::Json,
};

/// Lets a list from the cache get to its client before starting servers take up the CPU.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) struct ListingCache {
    listings: Mutex<HashMap<(String, Handshake), CachedListing>>,
    cache: Cache,
    writes: TaskTracker,
    revalidation: Period,
}

#[derive(Default)]
struct CachedListing {
    listing: Option<Arc<Listing>>,
    /// When the server last listed itself for this gateway.
    confirmed: Option<Instant>,
    /// The instance that is to list it.
    lister: Weak<Instance>,
    /// Until when a list waits for that, while there is no listing.
    awaited_until: Option<Instant>,
    /// It has kept a list waiting in vain, so no other list waits for it.
    has_timed_out: bool,
    failure: Option<Failure>,
}

/// The names of an instance's entries in the cache.
struct Entries {
    exact: String,
    /// Its last listing under any handshake.
    nearest: String,
    /// Present if it has once kept a list waiting in vain.
    failed: String,
}

impl ListingCache {
    pub fn new(cache: Cache, revalidation: Period) -> Self {
        Self { listings: Mutex::default(), cache, writes: TaskTracker::new(), revalidation }
    }

    /// Reads what the disk has about an instance's server, unless that is in memory. It blocks.
    pub fn load(&self, instance: &Instance) {
        if self.listings.lock().contains_key(&key(instance)) {
            return;
        }
        let Entries { exact, nearest, failed } = Entries::of(instance);
        let read = |name: &String| Listing::from_document(Json::parse(self.cache.get(name)?).ok()?);
        let listing = [exact, nearest].iter().find_map(read).map(Arc::new);
        let has_timed_out = listing.is_none() && self.cache.get(&failed).is_some();
        let cached = CachedListing { listing, has_timed_out, ..CachedListing::default() };
        self.listings.lock().entry(key(instance)).or_insert(cached);
    }

    /// What a running instance says itself; otherwise what is known of its kind.
    pub fn listing(&self, instance: &Instance) -> Option<Arc<Listing>> {
        instance.listing().or_else(|| self.with(instance, |cached| cached.listing.clone()))
    }

    pub fn is_fresh(&self, instance: &Instance) -> bool {
        instance.connection().is_some() || self.with(instance, |cached| self.is_confirmed(cached))
    }

    fn is_confirmed(&self, cached: &CachedListing) -> bool {
        cached.confirmed.is_some_and(|at| at.elapsed() < self.revalidation.0)
    }

    pub fn failure(&self, instance: &Instance) -> Option<Failure> {
        self.with(instance, |cached| cached.failure.clone())
    }

    /// Has the server listed if that is due, by one instance for all users. Returns until when a
    /// list should wait for it, if it should.
    pub fn revalidate(&self, instance: &Arc<Instance>, wait: Duration) -> Option<Instant> {
        if instance.connection().is_some() || instance.is_retired() {
            return None;
        }
        self.with(instance, |cached| {
            if self.is_confirmed(cached) {
                return None;
            }
            let lister = cached.lister.upgrade().filter(|lister| !lister.is_retired());
            if lister.is_none() {
                cached.lister = Arc::downgrade(instance);
                let is_worth_it = cached.listing.is_none() && !cached.has_timed_out;
                cached.awaited_until = is_worth_it.then(|| Instant::now() + wait);
            }
            if lister.is_none() && cached.listing.is_some() {
                let instance = instance.clone();
                tokio::spawn(sleep(HEAD_START).map(move |()| instance.relist()));
            } else if lister.is_none() || cached.failure.is_some() {
                lister.as_ref().unwrap_or(instance).relist();
            }
            if cached.awaited_until.take_if(|until| *until <= Instant::now()).is_some() {
                self.remember_timeout(cached, instance);
            }
            cached.awaited_until
        })
    }

    /// Takes in what an instance has just listed, and returns what the shelf held before.
    /// `on_change` runs under the lock, so that it is done before anyone can see the change.
    pub fn listed(
        &self,
        instance: &Arc<Instance>,
        has_served: bool,
        on_change: impl FnOnce(),
    ) -> Option<Arc<Listing>> {
        self.with(instance, |cached| {
            on_change();
            let before = cached.listing.clone();
            let Some(listing) = instance.listing().filter(|_| !has_served) else { return before };
            let is_known = cached.confirmed.is_some()
                && before.as_ref().is_some_and(|known| known.digest == listing.digest);
            if !is_known && !instance.connector.has_fixed_lists() {
                self.save(instance.clone(), listing.clone());
            }
            let confirmed = Some(Instant::now());
            *cached =
                CachedListing { listing: Some(listing), confirmed, ..CachedListing::default() };
            before
        })
    }

    pub fn ended(&self, instance: &Instance, failure: Option<&Failure>) {
        self.with(instance, |cached| {
            let is_lister = std::ptr::eq(cached.lister.as_ptr(), instance);
            match failure {
                // What befalls an instance that has served its owner is no one else's business.
                Some(failure) if is_lister => {
                    cached.failure = Some(failure.clone());
                    if cached.awaited_until.take().is_some() {
                        self.remember_timeout(cached, instance);
                    }
                }
                None if is_lister => cached.lister = Weak::new(),
                _ => {}
            }
        });
    }

    /// Drops the shelves that no live instance could ask for. They are still on disk.
    pub fn prune(&self, live: &[Arc<Instance>]) {
        let live: HashSet<_> = live.iter().map(|instance| &instance.fingerprint).collect();
        self.listings.lock().retain(|(fingerprint, _), _| live.contains(fingerprint));
    }

    /// Waits until all that was listed is on the disk.
    pub async fn flush(&self) {
        self.writes.close();
        self.writes.wait().await;
    }

    /// A retired instance may have lost its shelf. It is then given an empty one that is not kept.
    fn with<T>(&self, instance: &Instance, using: impl FnOnce(&mut CachedListing) -> T) -> T {
        using(self.listings.lock().get_mut(&key(instance)).unwrap_or(&mut CachedListing::default()))
    }

    fn save(&self, instance: Arc<Instance>, listing: Arc<Listing>) {
        let cache = self.cache.clone();
        self.writes.spawn_blocking(move || {
            let document = listing.document.as_str();
            // A server that repeats a secret in its lists is listed afresh each time.
            if !instance.finds_secret_in(document) {
                let Entries { exact, nearest, failed } = Entries::of(&instance);
                cache.put(&exact, document.as_bytes());
                cache.put(&nearest, document.as_bytes());
                cache.remove(&failed);
            }
        });
    }

    fn remember_timeout(&self, cached: &mut CachedListing, instance: &Instance) {
        if !instance.connector.has_fixed_lists() {
            cached.has_timed_out = true;
            let (cache, name) = (self.cache.clone(), Entries::of(instance).failed);
            self.writes.spawn_blocking(move || cache.put(&name, b""));
        }
    }
}

fn key(instance: &Instance) -> (String, Handshake) {
    (instance.fingerprint.clone(), instance.handshake)
}

impl Entries {
    fn of(instance: &Instance) -> Self {
        let fingerprint = &instance.fingerprint;
        let handshake = blake3::hash(format!("{:?}", instance.handshake).as_bytes()).to_hex();
        Self {
            exact: format!("{fingerprint}-{}.list", &handshake[..8]),
            nearest: format!("{fingerprint}.list"),
            failed: format!("{fingerprint}.failed"),
        }
    }
}
