//! The vault: encrypted records in the database, each of which has an owner.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{Database, KeyCount, MasterKey, Row, Sql, State, Value};
use crate::config::paths;

const INSERT: &str =
    "INSERT INTO vault (owner, kind, name, sealed, changed) VALUES ($1, $2, $3, $4, $5)";
const SLOT_CONDITION: &str = "owner = $1 AND kind = $2 AND name = $3";

/// A kind of record that the vault can hold. There is at most one of each kind in each [`Slot`].
pub(crate) trait VaultRecord: Serialize + DeserializeOwned + Send + 'static {
    const KIND: &'static str;
}

/// Earlier keys are kept in the vault, encrypted under the current key.
impl VaultRecord for MasterKey {
    const KIND: &'static str = "key";
}

/// The owner and name that identify a record of a given kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub owner: String,
    pub name: String,
}

/// A record as [`Vault::list`] returns it.
pub(crate) struct Stored<R> {
    pub slot: Slot,
    pub changed: Timestamp,
    /// `None` if the record was encrypted under another key, or has been tampered with.
    pub record: Option<R>,
}

#[derive(Clone)]
pub(crate) struct Vault {
    state: State,
    database: Database,
}

impl Vault {
    pub(crate) fn new(state: &State) -> Self {
        Self { state: state.clone(), database: Database::new(state) }
    }

    /// Lists the records of one kind, for one owner or for all owners.
    pub(crate) async fn list<R: VaultRecord>(&self, owner: Option<&str>) -> Result<Vec<Stored<R>>> {
        if !self.database.exists() {
            return Ok(Vec::new());
        }
        let (cipher, owner) = (self.cipher()?, owner.map(String::from));
        let list = move |sql: &Sql| {
            let statement = "SELECT owner, name, changed, sealed FROM vault \
                WHERE kind = $1 AND owner = COALESCE($2, owner) ORDER BY owner, name";
            sql.collect(statement, &[R::KIND.into(), owner.into()], |row| {
                let slot = Slot::new(row.string("owner")?, row.string("name")?);
                let changed = Timestamp::from_second(row.integer("changed")?)?;
                let json = cipher.open(&slot, R::KIND, row.bytes("sealed")?);
                let record = json.and_then(|json| serde_json::from_slice(&json).ok());
                Ok(Stored { slot, changed, record })
            })
        };
        self.database.read(list).await
    }

    /// Returns `None` if there is no record, or if it cannot be decrypted.
    pub(crate) async fn get<R: VaultRecord>(&self, slot: &Slot) -> Result<Option<R>> {
        let (cipher, slot) = (self.cipher()?, slot.clone());
        let json = self.database.read(move |sql| cipher.load::<R>(sql, &slot)).await?;
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub(crate) async fn put<R: VaultRecord>(&self, slot: &Slot, record: R) -> Result<()> {
        self.update(slot, |stored| *stored = Some(record)).await
    }

    /// Reads a record, applies `change` and writes the result, in one transaction. A record that
    /// cannot be decrypted reads as `None`, and is kept unless `change` sets a new one.
    pub(crate) async fn update<R: VaultRecord, T: Send + 'static>(
        &self,
        slot: &Slot,
        change: impl FnOnce(&mut Option<R>) -> T + Send + 'static,
    ) -> Result<T> {
        let (cipher, slot) = (self.cipher()?, slot.clone());
        let update = move |sql: &Sql| {
            let before = cipher.load::<R>(sql, &slot)?;
            let mut record = before.as_ref().and_then(|json| serde_json::from_slice(json).ok());
            let outcome = change(&mut record);

            let after = record.as_ref().map(serde_json::to_vec).transpose()?;
            if after != before {
                delete::<R>(sql, &slot)?;
                if let Some(json) = after {
                    let (sealed, now) = (cipher.seal(&slot, R::KIND, json)?, Timestamp::now());
                    let rest = [sealed.into(), now.as_second().into()];
                    sql.execute(INSERT, &[&slot.values::<R>()[..], &rest].concat())?;
                }
            }
            Ok(outcome)
        };
        self.database.write(update).await
    }

    /// Removes a record, and returns whether it existed.
    pub(crate) async fn remove<R: VaultRecord>(&self, slot: &Slot) -> Result<bool> {
        let slot = slot.clone();
        self.database.write(move |sql| delete::<R>(sql, &slot)).await
    }

    /// Removes all of an owner's records of all kinds, and returns their number.
    pub(crate) async fn remove_owner(&self, owner: &str) -> Result<u64> {
        let owner = [owner.to_owned().into()];
        let delete = "DELETE FROM vault WHERE owner = $1";
        self.database.write(move |sql| sql.execute(delete, &owner)).await
    }

    /// Counts the records that these keys can and cannot decrypt. No file in the state folder
    /// changes.
    pub(crate) async fn count_under(&self, keys: &[MasterKey]) -> Result<KeyCount> {
        if !self.database.exists() {
            return Ok(KeyCount::default());
        }
        let ciphers = Cipher::for_each(keys)?;
        let opened = self.database.inspect(move |sql| decrypt_all(sql, &ciphers)).await?;
        let ours = opened.iter().flatten().count();
        Ok(KeyCount { ours, others: opened.len() - ours })
    }

    /// Re-encrypts under the current key each record that is under an `earlier` key. Returns their
    /// number.
    pub(crate) async fn reencrypt(&self, earlier: &[MasterKey]) -> Result<u64> {
        let (current, old) = (self.cipher()?, Cipher::for_each(earlier)?);
        let reencrypt = move |sql: &Sql| {
            let mut rows = Vec::<[Value; 4]>::new();
            for Decrypted { slot, kind, json } in decrypt_all(sql, &old)?.into_iter().flatten() {
                let sealed = current.seal(&slot, &kind, json)?;
                rows.push([slot.owner.into(), kind.into(), slot.name.into(), sealed.into()]);
            }
            sql.execute_each(&format!("UPDATE vault SET sealed = $4 WHERE {SLOT_CONDITION}"), rows)
        };
        self.database.write(reencrypt).await
    }

    /// Notifies every gateway that [listens](Self::listen) that it should read the vault again.
    pub(crate) async fn announce(&self) -> Result<()> {
        let now = Timestamp::now().to_string();
        let sent = match self.state.postgres() {
            Some(postgres) => postgres.announce().await,
            None => Ok(fs::write(self.announcement_folder()?.join("vault"), now)?),
        };
        sent.context("cannot tell running gateways of the change")
    }

    /// Notifies `changed` after each announcement, until the returned guard is dropped.
    pub(crate) fn listen(&self, changed: Arc<Notify>) -> Result<Box<dyn Send>> {
        let Some(postgres) = self.state.postgres().cloned() else {
            return Ok(Box::new(paths::watch(&[self.announcement_folder()?], changed)?));
        };
        Ok(Box::new(AbortOnDropHandle::new(tokio::spawn(postgres.listen(changed)))))
    }

    /// Returns a folder that is used only for announcements, so that watching it causes no other
    /// wakeups.
    fn announcement_folder(&self) -> Result<PathBuf> {
        Ok(self.state.folder("announcements")?)
    }

    fn cipher(&self) -> Result<Cipher> {
        Cipher::new(self.state.master_key())
    }
}

fn delete<R: VaultRecord>(sql: &Sql, slot: &Slot) -> Result<bool> {
    Ok(sql.execute(&format!("DELETE FROM vault WHERE {SLOT_CONDITION}"), &slot.values::<R>())? > 0)
}

/// A decrypted record of any kind.
struct Decrypted {
    slot: Slot,
    kind: String,
    json: Vec<u8>,
}

/// Decrypts every record. A record that none of the `ciphers` can decrypt gives `None`.
fn decrypt_all(sql: &Sql, ciphers: &[Cipher]) -> Result<Vec<Option<Decrypted>>> {
    sql.collect("SELECT owner, name, kind, sealed FROM vault", &[], |row| {
        let slot = Slot::new(row.string("owner")?, row.string("name")?);
        let (kind, sealed) = (row.string("kind")?, row.bytes("sealed")?);
        let json = ciphers.iter().find_map(|cipher| cipher.open(&slot, kind, sealed));
        Ok(json.map(|json| Decrypted { slot, kind: kind.to_owned(), json }))
    })
}

impl Slot {
    pub(crate) fn new(owner: &str, name: &str) -> Self {
        Self { owner: owner.into(), name: name.into() }
    }

    fn values<R: VaultRecord>(&self) -> [Value<'_>; 3] {
        [self.owner.as_str().into(), R::KIND.into(), self.name.as_str().into()]
    }

    /// The associated data for encryption. A record that is copied to another row cannot be
    /// decrypted there.
    fn associated_data(&self, kind: &str) -> Aad<String> {
        Aad::from(serde_json::json!([self.owner, kind, self.name]).to_string())
    }
}

struct Cipher(RandomizedNonceKey);

impl Cipher {
    fn new(key: &MasterKey) -> Result<Self> {
        Ok(Self(RandomizedNonceKey::new(&AES_256_GCM, &key.derive("mcpbay vault"))?))
    }

    fn for_each(keys: &[MasterKey]) -> Result<Vec<Self>> {
        keys.iter().map(Self::new).collect()
    }

    fn load<R: VaultRecord>(&self, sql: &Sql, slot: &Slot) -> Result<Option<Vec<u8>>> {
        let select = format!("SELECT sealed FROM vault WHERE {SLOT_CONDITION}");
        let open = |row: &Row| Ok(self.open(slot, R::KIND, row.bytes("sealed")?));
        Ok(sql.collect(&select, &slot.values::<R>(), open)?.pop().flatten())
    }

    fn seal(&self, slot: &Slot, kind: &str, mut text: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = self.0.seal_in_place_append_tag(slot.associated_data(kind), &mut text)?;
        let nonce: &[u8; NONCE_LEN] = nonce.as_ref();
        Ok([nonce, &text[..]].concat())
    }

    fn open(&self, slot: &Slot, kind: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let (nonce, mut text) = (Nonce::from(nonce), text.to_vec());
        Some(self.0.open_in_place(nonce, slot.associated_data(kind), &mut text).ok()?.to_vec())
    }
}
