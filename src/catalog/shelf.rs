//! Listings that users share, in memory and on disk, and when they are due to be checked.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::stock::Stock;
use crate::{
    config::Period,
    store::Cache,
    upstream::{Failure, Handshake, Instance, Listing},
    wire::Json,
};

/// Lets a list from the cache get to its client before starting servers take up the CPU.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) struct Shelves {
    shelves: HashMap<(String, Handshake), Shelf>,
    /// Vetting is done once for each distinct listing.
    stocks: HashMap<blake3::Hash, Weak<Stock>>,
    cache: Cache,
    revalidation: Period,
}

#[derive(Default)]
struct Shelf {
    stock: Option<Arc<Stock>>,
    /// When the server last listed itself for this gateway.
    confirmed: Option<Instant>,
    /// The instance that is to list it.
    lister: Weak<Instance>,
    /// Until when a list waits for that, while there is no stock.
    awaited_until: Option<Instant>,
    failure: Option<String>,
}

/// The names of an instance's entries in the cache.
struct Entries {
    exact: String,
    /// Its last listing under any handshake.
    nearest: String,
    /// Present if it has once kept a list waiting in vain.
    failed: String,
}

impl Shelves {
    pub fn new(cache: Cache, revalidation: Period) -> Self {
        Self { shelves: HashMap::new(), stocks: HashMap::new(), cache, revalidation }
    }

    /// What a running instance says itself; otherwise what is known of its kind.
    pub fn stock(&mut self, instance: &Instance) -> Option<Arc<Stock>> {
        match instance.listing() {
            Some(listing) => Some(self.vet(listing)),
            None => self.shelf(instance).stock.clone(),
        }
    }

    pub fn is_fresh(&mut self, instance: &Instance) -> bool {
        let life = self.revalidation.0;
        instance.connection().is_some()
            || self.shelf(instance).confirmed.is_some_and(|at| at.elapsed() < life)
    }

    pub fn failure(&mut self, instance: &Instance) -> Option<String> {
        self.shelf(instance).failure.clone()
    }

    /// Has the server listed if that is due, by one instance for all users. Returns until when a
    /// list should wait for it, if it should.
    pub fn revalidate(&mut self, instance: &Arc<Instance>, wait: Duration) -> Option<Instant> {
        if self.is_fresh(instance) || instance.is_retired() {
            return None;
        }
        let cache = self.cache.clone();
        let shelf = self.shelf(instance);
        let lister = shelf.lister.upgrade().filter(|lister| !lister.is_retired());
        if lister.is_none() {
            shelf.lister = Arc::downgrade(instance);
            let is_worth_it =
                shelf.stock.is_none() && cache.get(&Entries::of(instance).failed).is_none();
            shelf.awaited_until = is_worth_it.then(|| Instant::now() + wait);
        }
        if lister.is_none() && shelf.stock.is_some() {
            let instance = instance.clone();
            tokio::spawn(sleep(HEAD_START).map(move |()| instance.relist()));
        } else if lister.is_none() || shelf.failure.is_some() {
            lister.as_ref().unwrap_or(instance).relist();
        }
        if shelf.awaited_until.take_if(|until| *until <= Instant::now()).is_some() {
            remember_failure(&cache, instance);
        }
        shelf.awaited_until
    }

    /// Returns what the shelf held before.
    pub fn listed(&mut self, instance: &Instance, has_served: bool) -> Option<Arc<Listing>> {
        let before = self.shelf(instance).stock.as_ref().map(|stock| stock.listing.clone());
        if let Some(listing) = instance.listing().filter(|_| !has_served) {
            self.restock(instance, listing);
        }
        before
    }

    fn restock(&mut self, instance: &Instance, listing: Arc<Listing>) {
        let stock = self.vet(listing.clone());
        let shelf = self.shelf(instance);
        let is_known = shelf.confirmed.is_some()
            && shelf.stock.as_ref().is_some_and(|known| Arc::ptr_eq(known, &stock));
        *shelf = Shelf { stock: Some(stock), confirmed: Some(Instant::now()), ..Shelf::default() };

        let document = listing.document.as_str();
        // A server that repeats a secret in its lists is listed afresh each time.
        if !is_known && !instance.backend.is_builtin() && !instance.finds_secret_in(document) {
            let Entries { exact, nearest, failed } = Entries::of(instance);
            self.cache.put(&exact, document.as_bytes());
            self.cache.put(&nearest, document.as_bytes());
            self.cache.remove(&failed);
        }
    }

    pub fn ended(&mut self, instance: &Instance, failure: Option<&Failure>) {
        let cache = self.cache.clone();
        let shelf = self.shelf(instance);
        let is_lister = std::ptr::eq(shelf.lister.as_ptr(), instance);
        match failure {
            // What befalls an instance that has served its owner is no one else's business.
            Some(failure) if is_lister => {
                shelf.failure = Some(failure.to_string());
                if shelf.awaited_until.take().is_some() {
                    remember_failure(&cache, instance);
                }
            }
            None if is_lister => shelf.lister = Weak::new(),
            _ => {}
        }
    }

    /// Drops the shelves that no live instance could ask for. They are still on disk.
    pub fn prune(&mut self, live: &[Arc<Instance>]) {
        let live: HashSet<_> = live.iter().map(|instance| &instance.fingerprint).collect();
        self.shelves.retain(|(fingerprint, _), _| live.contains(fingerprint));
    }

    fn shelf(&mut self, instance: &Instance) -> &mut Shelf {
        let key = (instance.fingerprint.clone(), instance.handshake);
        if !self.shelves.contains_key(&key) {
            let Entries { exact, nearest, .. } = Entries::of(instance);
            let read =
                |name: &String| Listing::from_document(Json::parse(self.cache.get(name)?).ok()?);
            let listing = [exact, nearest].iter().find_map(read);
            let stock = listing.map(|listing| self.vet(Arc::new(listing)));
            self.shelves.insert(key.clone(), Shelf { stock, ..Shelf::default() });
        }
        self.shelves.entry(key).or_default()
    }

    fn vet(&mut self, listing: Arc<Listing>) -> Arc<Stock> {
        self.stocks.get(&listing.digest).and_then(Weak::upgrade).unwrap_or_else(|| {
            let stock = Arc::new(Stock::vet(listing));
            self.stocks.retain(|_, stock| stock.strong_count() > 0);
            self.stocks.insert(stock.listing.digest, Arc::downgrade(&stock));
            stock
        })
    }
}

fn remember_failure(cache: &Cache, instance: &Instance) {
    if !instance.backend.is_builtin() {
        cache.put(&Entries::of(instance).failed, b"");
    }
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
