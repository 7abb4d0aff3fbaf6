//! The state folder, which is private to the OS user and shared by any number of gateways.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{
    MasterKey,
    postgres::{self, Postgres},
    unusable,
};
use crate::config::{Store, paths::create_private_dir};

/// A handle to the state folder, with its master key and, on a replica, the shared store.
#[derive(Clone)]
pub struct State {
    dir: PathBuf,
    master_key: MasterKey,
    postgres: Option<Arc<Postgres>>,
    /// The reason why nothing may be stored, if the gateway runs without the folder's key.
    locked: Option<Arc<str>>,
}

impl State {
    /// Opens a scratch folder, for a test or a benchmark, with the given key or else a new one.
    pub fn open(dir: PathBuf) -> Result<Self> {
        let key = MasterKey::load(&dir)?.unwrap_or_else(MasterKey::generate);
        let state = Self::new(dir, key.clone())?;
        Ok(state.with_key(key.saved_in(&state.dir)?))
    }

    /// Opens the folder, creating it if needed. The caller must check that `master_key` is the
    /// folder's key.
    pub fn new(dir: PathBuf, master_key: MasterKey) -> Result<Self> {
        create_private_dir(&dir).with_context(|| unusable(&dir))?;
        Ok(Self { dir, master_key, postgres: None, locked: None })
    }

    /// Returns the state for a gateway that lacks the folder's key. Every use of [`Self::folder`],
    /// and so of the journal, the store and the cache, fails with this `reason`.
    pub fn locked(dir: PathBuf, reason: &str) -> Self {
        Self { dir, master_key: MasterKey::generate(), postgres: None, locked: Some(reason.into()) }
    }

    /// Fails with the reason if the state is [locked](Self::locked).
    pub fn check_unlocked(&self) -> io::Result<()> {
        self.locked.as_ref().map_or(Ok(()), |reason| Err(io::Error::other(reason.to_string())))
    }

    /// Uses `store`, if there is one, instead of the folder's own database. This makes the gateway
    /// a replica.
    pub fn with_store(self, store: Option<&Store>) -> Result<Self> {
        let fingerprint = postgres::fingerprint(&self.master_key);
        self.connect_store(store, Some(fingerprint))
    }

    /// Like [`Self::with_store`], but also accepts a store that was set up under another key.
    pub fn with_store_under_any_key(self, store: Option<&Store>) -> Result<Self> {
        self.connect_store(store, None)
    }

    fn connect_store(self, store: Option<&Store>, fingerprint: Option<[u8; 32]>) -> Result<Self> {
        let postgres = store.map(|store| Postgres::new(store, fingerprint));
        Ok(Self { postgres: postgres.transpose()?.map(Arc::new), ..self })
    }

    /// Returns the same folder and store with another master key.
    pub fn with_key(&self, master_key: MasterKey) -> Self {
        Self { master_key, ..self.clone() }
    }

    pub fn master_key(&self) -> &MasterKey {
        &self.master_key
    }

    /// Returns the same folder with its own database instead of the shared store.
    pub fn without_store(&self) -> Self {
        Self { postgres: None, ..self.clone() }
    }

    pub fn is_replica(&self) -> bool {
        self.postgres.is_some()
    }

    pub fn store(&self) -> Option<&Store> {
        self.postgres().map(|postgres| &postgres.store)
    }

    pub(super) fn postgres(&self) -> Option<&Arc<Postgres>> {
        self.postgres.as_ref()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Returns a subfolder of the state folder, and creates it if needed.
    pub fn folder(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.check_unlocked()?;
        let path = self.dir.join(name);
        create_private_dir(&path).map(|()| path)
    }

    /// Returns the user's own folder. The hash separates names that a file system would treat as
    /// equal.
    pub fn user_folder(&self, user: &str) -> io::Result<PathBuf> {
        let readable: String = user.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let hash = blake3::hash(user.as_bytes()).to_hex();
        self.folder(Path::new("users").join(format!("{readable}-{}", &hash[..16])))
    }

    /// Gives a newly added user an empty folder, by renaming the folder of an earlier user with the
    /// same name. Returns the new path of the old files. It runs once for each value of `added`.
    pub fn reset_user_folder(&self, user: &str, added: Timestamp) -> io::Result<Option<PathBuf>> {
        let folder = self.user_folder(user)?;
        let marker = folder.with_extension("added");
        if fs::read_to_string(&marker).is_ok_and(|time| time == added.to_string()) {
            return Ok(None);
        }
        let mut aside = None;
        if folder.read_dir()?.next().is_some() {
            let now = Timestamp::now().as_millisecond();
            fs::rename(&folder, aside.insert(folder.with_extension(now.to_string())))?;
        }
        fs::write(marker, added.to_string()).map(|()| aside)
    }

    /// Derives a key for one `purpose` only. It is the same in all gateways with this master key.
    pub fn key(&self, purpose: &'static str) -> [u8; 32] {
        self.master_key.derive(purpose)
    }
}
