//! Who is signed in. Only the hashes of keys are kept, which compare in constant time.

use std::{sync::Arc, time::Duration};

use blake3::Hash;
use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::endpoint::http::auth::Credential;

pub const COOKIE: &str = "session";
/// Past this, a user's oldest ends.
const MOST_PER_USER: usize = 16;

#[derive(Default)]
pub struct Sessions {
    invitation: Mutex<Option<Hash>>,
    /// Oldest first.
    open: Mutex<IndexMap<Hash, Session>>,
}

struct Session {
    user: Arc<str>,
    credential: Credential,
    ends: Timestamp,
}

impl Sessions {
    pub fn invite(&self) -> String {
        let key = random_key();
        *self.invitation.lock() = Some(hash(&key));
        key
    }

    /// True once, for the key of the invitation.
    pub fn redeem(&self, key: &str) -> bool {
        self.invitation.lock().take_if(|invitation| *invitation == hash(key)).is_some()
    }

    /// Returns its key.
    pub fn open(&self, user: Arc<str>, credential: Credential, life: Duration) -> String {
        let (key, now, mut open) = (random_key(), Timestamp::now(), self.open.lock());
        let mut surplus =
            (open.values().filter(|it| it.user == user).count() + 1).saturating_sub(MOST_PER_USER);
        open.retain(|_, session| {
            let is_surplus = surplus > 0 && session.user == user;
            surplus -= usize::from(is_surplus);
            !is_surplus && session.ends > now
        });
        open.insert(hash(&key), Session { user, credential, ends: now + life });
        key
    }

    pub fn credential(&self, key: &str) -> Option<Credential> {
        let open = self.open.lock();
        open.get(&hash(key)).filter(|it| it.ends > Timestamp::now()).map(|it| it.credential.clone())
    }

    pub fn close(&self, key: &str) {
        self.open.lock().shift_remove(&hash(key));
    }
}

pub fn random_key() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}

fn hash(key: &str) -> Hash {
    blake3::hash(key.as_bytes())
}
