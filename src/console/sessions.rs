//! Who is signed in. Sessions are in the vault, where any replica finds them, under the hashes of
//! their keys.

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
    /// Different for each start of a gateway.
    pub run: String,
}

/// What someone signed in with.
#[derive(Serialize, Deserialize)]
pub enum Proof {
    /// The link of this [`Sessions::run`], which is worth nothing to any other.
    Link(String),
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
        Self { vault: Vault::new(state), invitation: Mutex::default(), run: random_key() }
    }

    pub fn invite(&self) -> String {
        let key = random_key();
        *self.invitation.lock() = Some(hash(&key));
        key
    }

    /// True once, for the key of the invitation. Hashes compare in constant time.
    pub fn redeem(&self, key: &str) -> bool {
        self.invitation.lock().take_if(|invitation| *invitation == hash(key)).is_some()
    }

    /// Returns its key.
    pub async fn open(&self, user: &str, proof: Proof, life: Duration) -> Result<String> {
        let (now, mut earlier) = (Timestamp::now(), self.vault.list::<Session>(Some(user)).await?);
        earlier.sort_by_key(|stored| std::cmp::Reverse(stored.changed));
        for (newer, stored) in earlier.iter().enumerate() {
            if newer + 1 >= MOST_PER_USER || stored.record.as_ref().is_none_or(|it| it.ends <= now)
            {
                self.vault.remove::<Session>(&stored.slot).await?;
            }
        }
        let key = format!("{}.{}", hex::encode(user), random_key());
        let slot = slot_of(&key).expect("it was just made");
        self.vault.put(&slot, Session { proof, ends: now + life }).await.map(|()| key)
    }

    pub async fn proof(&self, key: &str) -> Result<Option<Proof>> {
        let Some(slot) = slot_of(key) else { return Ok(None) };
        let session = self.vault.get::<Session>(&slot).await?;
        Ok(session.filter(|it| it.ends > Timestamp::now()).map(|it| it.proof))
    }

    pub async fn close(&self, key: &str) -> Result<()> {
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
