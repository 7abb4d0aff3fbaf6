//! The open connections, and whose they are.
//!
//! At the limit a new connection is not turned away, since then whoever holds the most would lock
//! everyone else out. That holder's oldest connection is closed instead.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures_util::future::{AbortHandle, AbortRegistration};
use parking_lot::Mutex;

/// Of connections that no user has made a request on. Anyone can open those.
const MOST_ANONYMOUS: usize = 4096;

/// The last user who was let in on a connection.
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

/// A connection's place in the table, until it is dropped.
pub(super) struct Registration {
    connections: Connections,
    id: u64,
    owner: Mutex<Owner>,
}

impl Connections {
    /// Makes room for a new connection. It must end when the second value is aborted.
    pub fn add(&self, limit: usize) -> (Registration, AbortRegistration) {
        let mut table = self.0.lock();
        if table.by_owner.get(&None).is_some_and(|anonymous| anonymous.len() >= MOST_ANONYMOUS) {
            table.close_oldest(&None);
        }
        while table.count >= limit.max(1) {
            let largest =
                table.by_owner.iter().max_by_key(|(owner, own)| (own.len(), owner.is_none()));
            let Some(owner) = largest.map(|(owner, _)| owner.clone()) else { break };
            table.close_oldest(&owner);
        }
        table.last_id += 1;
        let (id, (close, closed)) = (table.last_id, AbortHandle::new_pair());
        table.insert(None, id, close);
        (Registration { connections: self.clone(), id, owner: Mutex::default() }, closed)
    }
}

impl Table {
    fn insert(&mut self, owner: Owner, id: u64, close: AbortHandle) {
        self.by_owner.entry(owner).or_default().insert(id, close);
        self.count += 1;
    }

    fn remove(&mut self, owner: &Owner, id: u64) -> Option<AbortHandle> {
        let own = self.by_owner.get_mut(owner)?;
        let close = own.remove(&id)?;
        if own.is_empty() {
            self.by_owner.remove(owner);
        }
        self.count -= 1;
        Some(close)
    }

    fn close_oldest(&mut self, owner: &Owner) {
        let oldest = self.by_owner.get(owner).and_then(|own| own.keys().next().copied());
        if let Some(close) = oldest.and_then(|id| self.remove(owner, id)) {
            close.abort();
        }
    }
}

impl Registration {
    pub fn assign_to(&self, user: &Arc<str>) {
        let mut owner = self.owner.lock();
        if owner.as_ref() != Some(user) {
            let mut table = self.connections.0.lock();
            let close = table.remove(&owner, self.id);
            *owner = Some(user.clone());
            close.into_iter().for_each(|close| table.insert(owner.clone(), self.id, close));
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.connections.0.lock().remove(self.owner.get_mut(), self.id);
    }
}
