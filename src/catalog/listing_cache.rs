//! The listing cache: the lists of each server, shared by all users, in memory and on disk. It also
//! decides when a server must be listed again.
//!
//! The disk is never used under the lock. Only [`ListingCache::load`] reads it, and other threads
//! do the writes.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use crate::wire::Era;
use crate::{
    config::Period,
    identity::Handshake,
    store::Cache,
    upstream::{Failure, Instance, Listing},
    wire::Json,
};

/// How long a background re-listing is delayed, so that the cached list reaches its client before
/// starting servers use the CPU.
const RELIST_WAIT: Duration = Duration::from_millis(100);

/// The cached listings, by the fingerprint of the server's settings and the handshake.
pub(super) struct ListingCache {
    listings: Mutex<HashMap<(String, Handshake), CachedListing>>,
    cache: Cache,
    writes: TaskTracker,
    revalidation: Period,
}

#[derive(Default)]
struct CachedListing {
    listing: Option<Arc<Listing>>,
    /// When the server was last listed by this gateway.
    confirmed: Option<Instant>,
    /// The instance that has been asked to list the server.
    lister: Weak<Instance>,
    /// The time until which a list request waits for `lister`, while there is no listing.
    wait_until: Option<Instant>,
    /// Whether a list request has waited for this server without success. No other one waits then.
    has_timed_out: bool,
    failure: Option<Failure>,
}

/// The names of an instance's files in the disk cache.
struct FileNames {
    /// The listing for this instance's handshake.
    exact: String,
    /// The server's latest listing for any handshake.
    latest: String,
    /// A marker that exists if a list request has waited for the server without success.
    failed: String,
}

impl ListingCache {
    pub(crate) fn new(cache: Cache, revalidation: Period) -> Self {
        Self { listings: Mutex::default(), cache, writes: TaskTracker::new(), revalidation }
    }

    /// Reads the listing of an instance's server from the disk, unless it is in memory. This
    /// blocks.
    pub(crate) fn load(&self, instance: &Instance) {
        if self.listings.lock().contains_key(&key(instance)) {
            return;
        }
        let FileNames { exact, latest, failed } = FileNames::of(instance);
        let read = |name: &String| Listing::from_document(Json::parse(self.cache.get(name)?).ok()?);
        let listing = [exact, latest].iter().find_map(read).map(Arc::new);
        let has_timed_out = listing.is_none() && self.cache.get(&failed).is_some();
        let cached = CachedListing { listing, has_timed_out, ..CachedListing::default() };
        self.listings.lock().entry(key(instance)).or_insert(cached);
    }

    /// Returns the listing of a running instance, or else the cached listing of its server.
    pub(crate) fn listing(&self, instance: &Instance) -> Option<Arc<Listing>> {
        instance.listing().or_else(|| self.with(instance, |cached| cached.listing.clone()))
    }

    /// Whether the instance is running, or its server's cached listing has not expired.
    pub(crate) fn is_fresh(&self, instance: &Instance) -> bool {
        instance.connection().is_some() || self.with(instance, |cached| self.is_confirmed(cached))
    }

    fn is_confirmed(&self, cached: &CachedListing) -> bool {
        cached.confirmed.is_some_and(|at| at.elapsed() < self.revalidation.0)
    }

    pub(crate) fn failure(&self, instance: &Instance) -> Option<Failure> {
        self.with(instance, |cached| cached.failure.clone())
    }

    /// Re-lists the server if its listing is missing or has expired. One instance does this for all
    /// users. Returns the time until which a list request should wait, if it should wait at all.
    pub(crate) fn revalidate(&self, instance: &Arc<Instance>, wait: Duration) -> Option<Instant> {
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
                let should_wait = cached.listing.is_none() && !cached.has_timed_out;
                cached.wait_until = should_wait.then(|| Instant::now() + wait);
            }
            if lister.is_none() && cached.listing.is_some() {
                let instance = instance.clone();
                tokio::spawn(sleep(RELIST_WAIT).map(move |()| instance.relist()));
            } else if lister.is_none() || cached.failure.is_some() {
                lister.as_ref().unwrap_or(instance).relist();
            }
            if cached.wait_until.take_if(|until| *until <= Instant::now()).is_some() {
                self.record_timeout(cached, instance);
            }
            cached.wait_until
        })
    }

    /// Records an instance's new listing, and returns the one that was cached before. The listing
    /// of an instance that `has_served` its user is not shared. `on_change` runs under the lock, so
    /// it has finished before anyone can see the change.
    pub(crate) fn listed(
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

    pub(crate) fn ended(&self, instance: &Instance, failure: Option<&Failure>) {
        self.with(instance, |cached| {
            let is_lister = std::ptr::eq(cached.lister.as_ptr(), instance);
            match failure {
                // Only the lister's failure is shared. The failure of an instance that has served
                // its user is private to that user.
                Some(failure) if is_lister => {
                    cached.failure = Some(failure.clone());
                    if cached.wait_until.take().is_some() {
                        self.record_timeout(cached, instance);
                    }
                }
                None if is_lister => cached.lister = Weak::new(),
                _ => {}
            }
        });
    }

    /// Removes the entries that no live instance uses. They stay on the disk.
    pub(crate) fn prune(&self, live: &[Arc<Instance>]) {
        let live: HashSet<_> = live.iter().map(|instance| &instance.fingerprint).collect();
        self.listings.lock().retain(|(fingerprint, _), _| live.contains(fingerprint));
    }

    /// Waits until all listings have been written to the disk.
    pub(crate) async fn flush(&self) {
        self.writes.close();
        self.writes.wait().await;
    }

    /// Runs `action` on the instance's entry. The entry of a retired instance may have been pruned,
    /// and then `action` gets a temporary empty one.
    fn with<T>(&self, instance: &Instance, action: impl FnOnce(&mut CachedListing) -> T) -> T {
        action(
            self.listings.lock().get_mut(&key(instance)).unwrap_or(&mut CachedListing::default()),
        )
    }

    fn save(&self, instance: Arc<Instance>, listing: Arc<Listing>) {
        let cache = self.cache.clone();
        self.writes.spawn_blocking(move || {
            let document = listing.document.as_str();
            // A listing that contains a secret is not written, so its server is listed each time.
            if !instance.contains_known_secret(document) {
                let FileNames { exact, latest, failed } = FileNames::of(&instance);
                cache.put(&exact, document.as_bytes());
                cache.put(&latest, document.as_bytes());
                cache.remove(&failed);
            }
        });
    }

    fn record_timeout(&self, cached: &mut CachedListing, instance: &Instance) {
        if !instance.connector.has_fixed_lists() {
            cached.has_timed_out = true;
            let (cache, name) = (self.cache.clone(), FileNames::of(instance).failed);
            self.writes.spawn_blocking(move || cache.put(&name, b""));
        }
    }
}

fn key(instance: &Instance) -> (String, Handshake) {
    (instance.fingerprint.clone(), instance.handshake)
}

impl FileNames {
    fn of(instance: &Instance) -> Self {
        let fingerprint = &instance.fingerprint;
        let Handshake { era, features } = instance.handshake;
        let handshake = format!("{} {}", era == Era::Modern, features.to_capabilities().to_json());
        let handshake = blake3::hash(handshake.as_bytes()).to_hex();
        Self {
            exact: format!("{fingerprint}-{}.list", &handshake[..8]),
            latest: format!("{fingerprint}.list"),
            failed: format!("{fingerprint}.failed"),
        }
    }
}
