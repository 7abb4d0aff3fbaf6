//! Tracks the open connections and the user of each.
//!
//! At the limit, a new connection is still accepted, and the oldest connection of the user who has
//! the most is closed. Refusing new connections would let that user lock out everyone else.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures_util::future::{AbortHandle, AbortRegistration};
use parking_lot::Mutex;

/// The limit on connections that have had no authenticated request yet. Anyone can open those.
const MAX_ANONYMOUS: usize = 4096;

/// The user who made the last authenticated request on a connection, if there was one.
type Owner = Option<Arc<str>>;

#[derive(Clone, Default)]
pub(super) struct Connections(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    last_id: u64,
    count: usize,
    /// Each owner's connections, oldest first.
    by_owner: HashMap<Owner, BTreeMap<u64, AbortHandle>>,
}

/// Keeps a connection in the table until it is dropped.
pub(super) struct Registration {
    connections: Connections,
    id: u64,
    owner: Mutex<Owner>,
}

impl Connections {
    /// Closes every connection, which cancels its requests.
    pub(crate) fn close_all(&self) {
        self.0.lock().by_owner.values().flat_map(BTreeMap::values).for_each(AbortHandle::abort);
    }

    /// Registers a new connection, and closes others if the limit is reached. The caller must make
    /// the connection's task abortable with the returned [`AbortRegistration`].
    pub(crate) fn add(&self, limit: usize) -> (Registration, AbortRegistration) {
        let mut table = self.0.lock();
        if table.by_owner.get(&None).is_some_and(|anonymous| anonymous.len() >= MAX_ANONYMOUS) {
            table.close_oldest(&None);
        }
        while table.count >= limit.max(1) {
            let owners = table.by_owner.iter();
            let largest = owners.max_by_key(|(owner, handles)| (handles.len(), owner.is_none()));
            let Some(owner) = largest.map(|(owner, _)| owner.clone()) else { break };
            table.close_oldest(&owner);
        }
        table.last_id += 1;
        let (id, (handle, abort)) = (table.last_id, AbortHandle::new_pair());
        table.insert(None, id, handle);
        (Registration { connections: self.clone(), id, owner: Mutex::default() }, abort)
    }
}

impl Table {
    fn insert(&mut self, owner: Owner, id: u64, handle: AbortHandle) {
        self.by_owner.entry(owner).or_default().insert(id, handle);
        self.count += 1;
    }

    fn remove(&mut self, owner: &Owner, id: u64) -> Option<AbortHandle> {
        let handles = self.by_owner.get_mut(owner)?;
        let handle = handles.remove(&id)?;
        if handles.is_empty() {
            self.by_owner.remove(owner);
        }
        self.count -= 1;
        Some(handle)
    }

    fn close_oldest(&mut self, owner: &Owner) {
        let oldest = self.by_owner.get(owner).and_then(|handles| handles.keys().next().copied());
        if let Some(handle) = oldest.and_then(|id| self.remove(owner, id)) {
            handle.abort();
        }
    }
}

impl Registration {
    pub(crate) fn assign_to(&self, user: &Arc<str>) {
        let mut owner = self.owner.lock();
        if owner.as_ref() != Some(user) {
            let mut table = self.connections.0.lock();
            let handle = table.remove(&owner, self.id);
            *owner = Some(user.clone());
            handle.into_iter().for_each(|handle| table.insert(owner.clone(), self.id, handle));
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.0.lock().remove(self.owner.get_mut(), self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Open {
        registration: Registration,
        abort: AbortRegistration,
    }

    fn open(connections: &Connections, limit: usize, user: Option<&str>) -> Open {
        let (registration, abort) = connections.add(limit);
        user.inspect(|user| registration.assign_to(&Arc::from(*user)));
        Open { registration, abort }
    }

    fn closed(all: &[Open]) -> Vec<usize> {
        (0..all.len()).filter(|&index| all[index].abort.handle().is_aborted()).collect()
    }

    #[test]
    fn at_the_limit_the_user_with_the_most_loses_their_oldest() {
        let connections = Connections::default();
        let all = ["ann", "bob", "bob", "cy"].map(|user| open(&connections, 3, Some(user)));
        assert_eq!(closed(&all), [1]);
    }

    #[test]
    fn an_anonymous_connection_is_closed_before_that_of_a_user_with_as_many() {
        let connections = Connections::default();
        let all = [Some("ann"), None, Some("bob")].map(|user| open(&connections, 2, user));
        assert_eq!(closed(&all), [1]);
    }

    #[test]
    fn anonymous_connections_have_a_limit_of_their_own() {
        let connections = Connections::default();
        let users = [Some("ann")].into_iter().chain([None; MAX_ANONYMOUS + 1]);
        let all: Vec<_> = users.map(|user| open(&connections, usize::MAX, user)).collect();
        assert_eq!(closed(&all), [1]);
    }

    #[test]
    fn a_connection_leaves_the_table_once_whether_it_is_dropped_or_closed() {
        let connections = Connections::default();
        let [closed, kept] = ["ann", "bob"].map(|user| open(&connections, 1, Some(user)));
        closed.registration.assign_to(&"cy".into());
        drop(closed);
        assert_eq!(connections.0.lock().count, 1);
        drop(kept);
        let table = connections.0.lock();
        assert!(table.count == 0 && table.by_owner.is_empty());
    }
}
