//! A map that shares its values and does not keep them alive.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

/// A map of weak references. An entry exists only while something else holds its value.
pub(crate) struct WeakMap<K, V: ?Sized>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Eq + Hash, V: ?Sized> WeakMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    /// Returns the value for `key`, or inserts a new one. `make` runs under the map's lock, so it
    /// must be fast.
    pub(crate) fn get_or_insert_with<T: Into<Arc<V>>>(
        &self,
        key: K,
        make: impl FnOnce() -> T,
    ) -> Arc<V> {
        let mut entries = self.0.lock();
        entries.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if entries.len() == entries.capacity() {
                entries.retain(|_, value| value.strong_count() > 0);
                // Reserve room for as many new entries, to amortize the cost of this cleanup.
                let live = entries.len();
                entries.reserve(live);
            }
            let value = make().into();
            entries.insert(key, Arc::downgrade(&value));
            value
        })
    }

    pub(crate) fn values(&self) -> Vec<Arc<V>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

/// A set of weak references, in which each value is identified by its address.
pub(crate) type WeakSet<V> = WeakMap<usize, V>;

impl<V: ?Sized> WeakSet<V> {
    pub(crate) fn insert(&self, value: &Arc<V>) {
        self.get_or_insert_with(Arc::as_ptr(value).addr(), || value.clone());
    }
}

impl<K, V: ?Sized> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
