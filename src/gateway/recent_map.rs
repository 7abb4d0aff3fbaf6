//! A map that keeps each user's most recent entries.

use std::hash::Hash;

use dashmap::DashMap;
use indexmap::IndexMap;

use crate::identity::User;

/// When a user has this many entries, the older half of them is removed.
const MAX_ENTRIES_PER_USER: usize = 4096;

/// A map with a separate size limit for each user, so that no user can evict another's entries.
pub(crate) struct RecentMap<K, V>(DashMap<User, IndexMap<K, V>>);

impl<K: Eq + Hash, V: Clone> RecentMap<K, V> {
    pub(crate) fn insert(&self, user: &User, key: K, value: V) {
        let mut entries = self.0.entry(user.clone()).or_default();
        if entries.len() == MAX_ENTRIES_PER_USER {
            entries.drain(..MAX_ENTRIES_PER_USER / 2);
        }
        entries.insert(key, value);
    }

    pub(crate) fn get(&self, user: &User, key: &K) -> Option<V> {
        self.0.get(user)?.get(key).cloned()
    }

    pub(crate) fn remove(&self, user: &User, key: &K) -> Option<V> {
        self.0.get_mut(user)?.shift_remove(key)
    }
}

impl<K, V> Default for RecentMap<K, V> {
    fn default() -> Self {
        Self(DashMap::new())
    }
}
