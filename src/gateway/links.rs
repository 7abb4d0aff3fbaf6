//! Which server lately gave a user a link that carries no prefix, so that it can be read back.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::upstream::User;

const MOST: usize = 8192;

#[derive(Default)]
pub(super) struct Links(Mutex<IndexMap<blake3::Hash, Arc<str>>>);

impl Links {
    pub fn remember(&self, user: &User, uri: &str, server: &Arc<str>) {
        let mut links = self.0.lock();
        if links.len() == MOST {
            links.drain(..MOST / 2);
        }
        links.insert(key(user, uri), server.clone());
    }

    pub fn linker(&self, user: &User, uri: &str) -> Option<Arc<str>> {
        self.0.lock().get(&key(user, uri)).cloned()
    }
}

fn key(user: &User, uri: &str) -> blake3::Hash {
    blake3::keyed_hash(blake3::hash(user.name.as_bytes()).as_bytes(), uri.as_bytes())
}
