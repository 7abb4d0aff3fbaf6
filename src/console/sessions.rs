//! Who is signed in. Only the hashes of keys are kept, which compare in constant time.
//!
//! Members' sessions are in the vault, where any replica finds them. That of the link which a gateway
//! prints is in its memory, since the link works once and for no other.

use std::time::Duration;

use anyhow::Result;
use blake3::Hash;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::store::{Record, Slot, State, Vault};

pub const COOKIE: &str = "session";
/// Past this, a user's oldest ends.
const MOST_PER_USER: usize = 16;

pub struct Sessions {
    vault: Vault,
    invitation: Mutex<Option<Hash>>,
    invited: Mutex<Option<(Hash, Timestamp)>>,
}

/// What someone signed in with.
#[derive(Serialize, Deserialize)]
pub enum Proof {
    Link,
    /// The hash of a user's token.
    Token(String),
    /// The token that the identity provider signed.
    Signed(String),
}

#[derive(Serialize, Deserialize)]
struct Session {
    proof: Proof,
    ends: Timestamp,
}

impl Record for Session {
    const KIND: &'static str = "session";
}

impl Sessions {
    pub fn new(state: &State) -> Self {
        Self { vault: Vault::new(state), invitation: Mutex::default(), invited: Mutex::default() }
    }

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
    pub async fn open(&self, user: &str, proof: Proof, life: Duration) -> Result<String> {
        let (now, key) = (Timestamp::now(), format!("{}.{}", hex::encode(user), random_key()));
        if matches!(proof, Proof::Link) {
            *self.invited.lock() = Some((hash(&key), now + life));
            return Ok(key);
        }
        let mut earlier = self.vault.list::<Session>(Some(user)).await?;
        earlier.sort_by_key(|stored| {
            let is_live = stored.record.as_ref().is_some_and(|it| it.ends > now);
            std::cmp::Reverse((is_live, stored.changed))
        });
        // One that has ended stays until its place is needed, since the clock may be wrong.
        for stored in earlier.iter().skip(MOST_PER_USER - 1) {
            self.vault.remove::<Session>(&stored.slot).await?;
        }
        let slot = slot_of(&key).expect("it was just made");
        self.vault.put(&slot, Session { proof, ends: now + life }).await.map(|()| key)
    }

    pub async fn proof(&self, key: &str) -> Result<Option<Proof>> {
        if let Some((_, ends)) = self.invited.lock().filter(|(invited, _)| *invited == hash(key)) {
            return Ok((ends > Timestamp::now()).then_some(Proof::Link));
        }
        let Some(slot) = slot_of(key) else { return Ok(None) };
        let session = self.vault.get::<Session>(&slot).await?;
        Ok(session.filter(|it| it.ends > Timestamp::now()).map(|it| it.proof))
    }

    pub async fn close(&self, key: &str) -> Result<()> {
        self.invited.lock().take_if(|(invited, _)| *invited == hash(key));
        // Looked up first, so that a stranger can cause no write.
        if let Some(slot) = self.proof(key).await?.and(slot_of(key)) {
            self.vault.remove::<Session>(&slot).await?;
        }
        Ok(())
    }
}

fn slot_of(key: &str) -> Option<Slot> {
    let user = String::from_utf8(hex::decode(key.split_once('.')?.0).ok()?).ok()?;
    Some(Slot::new(&user, &hash(key).to_hex()))
}

pub fn random_key() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}

fn hash(key: &str) -> Hash {
    blake3::hash(key.as_bytes())
}
