//! The listing cache: the lists of each server, shared by all users, in memory and on disk. It also
//! decides when a list request starts a server.
//!
//! The disk is never used under the lock. Only [`ListingCache::load`] reads listings from it, and
//! other threads do the writes.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tokio_util::task::TaskTracker;

use super::listing_files::ListingFiles;
use crate::{
    config::Period,
    identity::Handshake,
    store::Cache,
    upstream::{Failure, Instance, Listing, ServerState},
    workspace::Placement,
};

/// How long a background re-listing is delayed, so that the cached list reaches its client first.
pub(crate) const RELIST_WAIT: Duration = Duration::from_millis(100);

/// The cached listings, by the fingerprint of the server's settings.
pub(super) struct ListingCache {
    servers: Mutex<HashMap<String, CachedServer>>,
    cache: Cache,
    writes: TaskTracker,
    revalidation: Period,
    /// Notified when a child's listing has been served from the cache.
    pub served: Notify,
}

#[derive(Default)]
struct CachedServer {
    /// The latest listing of any variant. It stands in for the variants that have none.
    latest: Option<Arc<Listing>>,
    variants: HashMap<(Placement, Handshake), Variant>,
    /// Counts the listings that this gateway has fetched.
    fetches: u64,
}

/// What is known of a server in one placement, for one handshake.
#[derive(Default)]
struct Variant {
    listing: Option<Arc<Listing>>,
    /// When the server's files had last been written, as of the last time that they were read.
    modified: Option<SystemTime>,
    /// When the server was last listed by this gateway.
    confirmed: Option<Instant>,
    /// The instance that has been asked to list the server.
    lister: Weak<Instance>,
    /// Whether `lister` has not been started, because another variant's first listing may serve.
    is_deferred: bool,
    /// The time until which a list request waits for `lister`, while there is no listing.
    wait_until: Option<Instant>,
    /// Whether a list request has waited for this server without success. No other one waits then.
    has_timed_out: bool,
    failure: Option<Failure>,
    /// The child whose caller was last served the cached listing. It is the one that checks it.
    checker: Weak<Instance>,
    wants_file_check: bool,
}

/// A child whose cached listing is in use, and so has to be kept current.
pub(crate) struct CachedChild {
    pub instance: Arc<Instance>,
    /// Whether a client has asked for the listing since the child's files were last looked at.
    pub wants_file_check: bool,
}

impl ListingCache {
    pub(crate) fn new(cache: Cache, revalidation: Period) -> Self {
        let (servers, writes, served) = Default::default();
        Self { servers, cache, writes, revalidation, served }
    }

    pub(crate) fn files<'a>(&'a self, instance: &'a Instance) -> ListingFiles<'a> {
        ListingFiles { cache: &self.cache, instance }
    }

    /// Reads the listing of an instance's server from the disk, unless it is in memory and has not
    /// been written since. Returns whether that has changed a listing in use. This blocks.
    pub(crate) fn load(&self, instance: &Instance) -> bool {
        let known = self.servers.lock().get(&instance.fingerprint).map(|server| {
            (server.fetches, server.variants.get(&key(instance)).map(|it| it.modified))
        });
        let (fetches, last_modified) = known.unwrap_or_default();
        // While this gateway is writing, the disk may be older than the memory.
        let is_writing = !self.writes.is_empty();
        let files = self.files(instance);
        let modified = files.modified();
        if last_modified.is_some_and(|last| last == modified || is_writing) {
            return false;
        }
        let (own, latest) = (files.own(), files.latest());
        let has_timed_out = own.is_none() && latest.is_none() && files.has_timed_out();

        let mut servers = self.servers.lock();
        let server = servers.entry(instance.fingerprint.clone()).or_default();
        let is_disk_current = server.fetches == fetches && !is_writing;
        let new = || Variant { has_timed_out, ..Variant::default() };
        let variant = server.variants.entry(key(instance)).or_insert_with(new);
        variant.modified = modified.filter(|_| is_disk_current);
        let mut has_changed = false;
        for (known, read) in [(&mut variant.listing, own), (&mut server.latest, latest)] {
            let Some(read) = read.filter(|_| is_disk_current || known.is_none()) else { continue };
            if known.as_ref().is_none_or(|known| known.digest != read.digest) {
                *known = Some(read);
                has_changed = true;
            }
        }
        has_changed && known.is_some()
    }

    /// Returns the listing of a running instance, or else the cached listing of its server.
    pub(crate) fn listing(&self, instance: &Instance) -> Option<Arc<Listing>> {
        instance.listing().or_else(|| self.cached(instance))
    }

    /// Returns the listing for the instance's own placement and handshake, or else the latest one.
    pub(crate) fn cached(&self, instance: &Instance) -> Option<Arc<Listing>> {
        self.with(instance, |variant, server| server.listing_for(variant).cloned())
    }

    /// Whether the instance is running, or its server's cached listing has not expired.
    pub(crate) fn is_fresh(&self, instance: &Instance) -> bool {
        instance.connection().is_some() || self.with(instance, |it, _| self.is_confirmed(it))
    }

    fn is_confirmed(&self, variant: &Variant) -> bool {
        variant.confirmed.is_some_and(|at| at.elapsed() < self.revalidation.0)
    }

    pub(crate) fn failure(&self, instance: &Instance) -> Option<Failure> {
        self.with(instance, |variant, _| variant.failure.clone())
    }

    /// Lists the server if it has no listing, or if it is not a child and its listing has expired.
    /// One instance does this for all users. Returns the time until which a list request should
    /// wait, if it should wait at all.
    pub(crate) fn revalidate(&self, instance: &Arc<Instance>, wait: Duration) -> Option<Instant> {
        if instance.is_retired() {
            return None;
        }
        let is_child = instance.connector.is_child();
        self.with(instance, |variant, server| {
            let is_listed = server.listing_for(variant).is_some();
            if is_child && is_listed {
                self.watch(variant, instance);
                return None;
            }
            if instance.connection().is_some() || self.is_confirmed(variant) {
                return None;
            }
            let lister = variant.lister.upgrade().filter(|lister| !lister.is_retired());
            if lister.is_none() {
                variant.lister = Arc::downgrade(instance);
                variant.checker = if is_child { variant.lister.clone() } else { Weak::new() };
                variant.is_deferred = is_child && server.variants.values().any(Variant::is_listing);
                let should_wait = !is_listed && !variant.has_timed_out;
                variant.wait_until = should_wait.then(|| Instant::now() + wait);
            }
            if lister.is_none() && is_listed {
                let instance = instance.clone();
                tokio::spawn(sleep(RELIST_WAIT).map(move |()| instance.relist()));
            } else if !variant.is_deferred && (lister.is_none() || variant.failure.is_some()) {
                lister.as_ref().unwrap_or(instance).relist();
            }
            if variant.wait_until.take_if(|until| *until <= Instant::now()).is_some() {
                self.record_timeout(variant, instance);
            }
            variant.wait_until
        })
    }

    /// Makes a child's cached listing one of [`Self::children`].
    fn watch(&self, variant: &mut Variant, instance: &Arc<Instance>) {
        variant.checker = Arc::downgrade(instance);
        // A named file may be a database that changes all the time. So where listings expire, which
        // is where clients ask for them often, the files count only once the listing has expired.
        if self.revalidation == Period::FOREVER || !self.is_confirmed(variant) {
            variant.wants_file_check = true;
            self.served.notify_one();
        }
    }

    /// Returns one child for each cached listing in use, and clears their `wants_file_check`.
    pub(crate) fn children(&self) -> Vec<CachedChild> {
        let mut servers = self.servers.lock();
        let variants = servers.values_mut().flat_map(|server| server.variants.values_mut());
        let child = |variant: &mut Variant| {
            let instance = variant.checker.upgrade().filter(|it| !it.is_retired())?;
            let wants_file_check = mem::take(&mut variant.wants_file_check);
            Some(CachedChild { instance, wants_file_check })
        };
        variants.filter_map(child).collect()
    }

    /// Records an instance's new listing, and returns the one that was cached before. The listing
    /// of an instance that `has_served` its user is not shared. `on_change` runs under the lock, so
    /// it has finished before anyone can see the change.
    pub(crate) fn listed(
        &self,
        instance: &Arc<Instance>,
        has_just_started: bool,
        has_served: bool,
        on_change: impl FnOnce(),
    ) -> Option<Arc<Listing>> {
        let listing = if has_served { None } else { instance.shareable_listing() };
        self.with(instance, |variant, server| {
            on_change();
            let before = server.listing_for(variant).cloned();
            let Some(listing) = listing else { return before };
            let is_known = variant.confirmed.is_some()
                && before.as_ref().is_some_and(|known| known.digest == listing.digest);
            if !instance.connector.has_fixed_lists() {
                // A child that has been running for a while may be older than its files.
                let is_check = instance.connector.is_child() && (has_just_started || !is_known);
                let listing = listing.clone();
                if self.files(instance).suits_other_projects(&listing) {
                    server.latest = Some(listing.clone());
                }
                server.fetches += 1;
                self.write(instance, move |files| {
                    is_check.then(|| files.record_check(&listing));
                    (has_just_started || !is_known).then(|| files.save(&listing));
                });
            }
            let has_stand_in = server.latest.is_some();
            for other in server.take_deferred() {
                match other.lister.upgrade() {
                    Some(lister) if !has_stand_in => lister.relist(),
                    _ => other.lister = Weak::new(),
                }
            }
            let (listing, confirmed) = (Some(listing), Some(Instant::now()));
            let checker = mem::take(&mut variant.checker);
            *variant = Variant { listing, confirmed, checker, ..Variant::default() };
            before
        })
    }

    pub(crate) fn ended(&self, instance: &Arc<Instance>, failure: Option<&Failure>) {
        self.with(instance, |variant, _| {
            // Only the lister's failure is shared. The failure of an instance that has served its
            // user is private to that user.
            if variant.lister.as_ptr() != Arc::as_ptr(instance) {
                return;
            }
            variant.is_deferred = false;
            match failure {
                Some(failure) => {
                    variant.failure = Some(failure.clone());
                    if variant.wait_until.take().is_some() {
                        self.record_timeout(variant, instance);
                    }
                }
                None => variant.lister = Weak::new(),
            }
        });
        // The server may yet work in another project, or for another client.
        if let Some(server) = self.servers.lock().get_mut(&instance.fingerprint)
            && server.latest.is_none()
            && !server.variants.values().any(Variant::is_listing)
        {
            server.take_deferred().filter_map(|it| it.lister.upgrade()).for_each(|it| it.relist());
        }
    }

    /// Removes the entries that no live instance uses. They stay on the disk, so nothing is removed
    /// while it is still being written.
    pub(crate) fn prune(&self, live: &[Arc<Instance>]) {
        let live: HashSet<_> = live.iter().map(|it| (&it.fingerprint, &it.placement)).collect();
        self.servers.lock().retain(|fingerprint, server| {
            let is_kept = |it: &Placement| live.contains(&(fingerprint, it));
            server.variants.retain(|(it, _), _| is_kept(it) || !self.writes.is_empty());
            !server.variants.is_empty()
        });
    }

    /// Waits until all listings have been written to the disk.
    pub(crate) async fn flush(&self) {
        self.writes.close();
        self.writes.wait().await;
    }

    /// Runs `action` on the instance's variant, and on the rest of its server's entry. The entry of
    /// a retired instance may have been pruned, and then `action` gets a temporary empty one.
    fn with<T>(
        &self,
        instance: &Instance,
        action: impl FnOnce(&mut Variant, &mut CachedServer) -> T,
    ) -> T {
        let (mut servers, mut pruned) = (self.servers.lock(), CachedServer::default());
        let server = servers.get_mut(&instance.fingerprint).unwrap_or(&mut pruned);
        let Some((key, mut variant)) = server.variants.remove_entry(&key(instance)) else {
            return action(&mut Variant::default(), server);
        };
        let output = action(&mut variant, server);
        server.variants.insert(key, variant);
        output
    }

    fn write(&self, instance: &Arc<Instance>, write: impl FnOnce(ListingFiles) + Send + 'static) {
        let (cache, instance) = (self.cache.clone(), instance.clone());
        self.writes
            .spawn_blocking(move || write(ListingFiles { cache: &cache, instance: &instance }));
    }

    fn record_timeout(&self, variant: &mut Variant, instance: &Arc<Instance>) {
        if !instance.connector.has_fixed_lists() {
            variant.has_timed_out = true;
            self.write(instance, |files| files.record_timeout());
        }
    }
}

impl CachedServer {
    fn listing_for<'a>(&'a self, variant: &'a Variant) -> Option<&'a Arc<Listing>> {
        variant.listing.as_ref().or(self.latest.as_ref())
    }

    /// Returns the deferred variants, and marks them as no longer deferred.
    fn take_deferred(&mut self) -> impl Iterator<Item = &mut Variant> {
        self.variants.values_mut().filter_map(|it| mem::take(&mut it.is_deferred).then_some(it))
    }
}

impl Variant {
    /// Whether its lister is starting, and has not failed before.
    fn is_listing(&self) -> bool {
        let is_starting = |lister: Arc<Instance>| lister.health().state == ServerState::Starting;
        self.failure.is_none() && self.lister.upgrade().is_some_and(is_starting)
    }
}

fn key(instance: &Instance) -> (Placement, Handshake) {
    (instance.placement.clone(), instance.handshake)
}
