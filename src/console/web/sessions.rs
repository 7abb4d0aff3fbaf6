//! The console's sessions. Only hashes of session keys are kept, and they compare in constant time.
//!
//! A user's session is in the vault, where every replica finds it. The session from the link that a
//! gateway prints is in memory, because the link works once and only for that gateway.

use std::time::Duration;

use anyhow::Result;
use blake3::Hash;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::store::{Slot, State, Vault, VaultRecord};

pub(crate) const COOKIE: &str = "session";
const SESSION_TTL: Duration = Duration::from_secs(12 * 3600);
/// The link's session is long, because the link works once and its holder cannot sign in again.
const LINK_SESSION_TTL: Duration = Duration::from_secs(30 * 24 * 3600);
/// When a user would have more sessions than this, the oldest one ends.
const MAX_SESSIONS_PER_USER: usize = 16;

pub(crate) struct Sessions {
    vault: Vault,
    /// The hash of the key in the one-time link, until the link is used.
    link_key: Mutex<Option<Hash>>,
    /// The hash of the key of the session that the link opened, and when that session ends.
    link_session: Mutex<Option<(Hash, Timestamp)>>,
}

/// What a user signed in with. It is checked against the config again for each request.
#[derive(Serialize, Deserialize)]
pub(crate) enum SessionCredential {
    Link,
    /// The hash of a user's token.
    Token(String),
    /// The token that the identity provider signed.
    Signed(String),
}

impl SessionCredential {
    /// How long a session with this credential lasts.
    pub(crate) fn ttl(&self) -> Duration {
        if matches!(self, Self::Link) { LINK_SESSION_TTL } else { SESSION_TTL }
    }
}

#[derive(Serialize, Deserialize)]
struct Session {
    proof: SessionCredential,
    ends: Timestamp,
}

impl VaultRecord for Session {
    const KIND: &'static str = "session";
}

impl Sessions {
    pub(crate) fn new(state: &State) -> Self {
        Self { vault: Vault::new(state), link_key: None.into(), link_session: None.into() }
    }

    /// Creates the key for a one-time link, which replaces any earlier one.
    pub(crate) fn create_link_key(&self) -> String {
        let key = random_key();
        *self.link_key.lock() = Some(hash(&key));
        key
    }

    /// Whether this is the key of the one-time link. If so, the link stops working.
    pub(crate) fn redeem_link_key(&self, key: &str) -> bool {
        self.link_key.lock().take_if(|link_key| *link_key == hash(key)).is_some()
    }

    /// Opens a session and returns its key, which is the value of the cookie.
    pub(crate) async fn open(&self, user: &str, proof: SessionCredential) -> Result<String> {
        let (now, key) = (Timestamp::now(), format!("{}.{}", hex::encode(user), random_key()));
        let ends = now + proof.ttl();
        if matches!(proof, SessionCredential::Link) {
            *self.link_session.lock() = Some((hash(&key), ends));
            return Ok(key);
        }
        let mut earlier = self.vault.list::<Session>(Some(user)).await?;
        earlier.sort_by_key(|stored| {
            let is_live = stored.record.as_ref().is_some_and(|it| it.ends > now);
            std::cmp::Reverse((is_live, stored.changed))
        });
        // An expired session stays until its place is needed, since the clock may be wrong.
        for stored in earlier.iter().skip(MAX_SESSIONS_PER_USER - 1) {
            self.vault.remove::<Session>(&stored.slot).await?;
        }
        let slot = slot_of(&key).expect("it was just made");
        self.vault.put(&slot, Session { proof, ends }).await.map(|()| key)
    }

    /// Returns the credential of a session, unless the session is unknown or has expired.
    pub(crate) async fn get(&self, key: &str) -> Result<Option<SessionCredential>> {
        if let Some((_, ends)) = self.link_session.lock().filter(|(known, _)| *known == hash(key)) {
            return Ok((ends > Timestamp::now()).then_some(SessionCredential::Link));
        }
        let Some(slot) = slot_of(key) else { return Ok(None) };
        let session = self.vault.get::<Session>(&slot).await?;
        Ok(session.filter(|it| it.ends > Timestamp::now()).map(|it| it.proof))
    }

    pub(crate) async fn close(&self, key: &str) -> Result<()> {
        self.link_session.lock().take_if(|(known, _)| *known == hash(key));
        // The session is looked up first, so that an anonymous request cannot cause a write.
        if let Some(slot) = self.get(key).await?.and(slot_of(key)) {
            self.vault.remove::<Session>(&slot).await?;
        }
        Ok(())
    }
}

fn slot_of(key: &str) -> Option<Slot> {
    let user = String::from_utf8(hex::decode(key.split_once('.')?.0).ok()?).ok()?;
    Some(Slot::new(&user, &hash(key).to_hex()))
}

pub(crate) fn random_key() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}

fn hash(key: &str) -> Hash {
    blake3::hash(key.as_bytes())
}
