//! The state folder: private to the OS user, and shared by any number of gateways.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::postgres::Postgres;
use crate::config::{Store, paths::create_private_dir};

const KEY_VARIABLE: &str = "MCPBAY_KEY";
const SHORTEST_KEY: usize = 32;

#[derive(Clone)]
pub struct State {
    dir: PathBuf,
    master_key: String,
    postgres: Option<Arc<Postgres>>,
}

impl State {
    pub fn open(dir: PathBuf) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use the state folder {}", dir.display());
        create_private_dir(&dir).with_context(unusable)?;
        let path = dir.join("key");
        let (master_key, origin) = match env::var(KEY_VARIABLE) {
            Ok(key) => (key, KEY_VARIABLE.to_owned()),
            Err(_) => {
                (read_or_create_key(&path).with_context(unusable)?, path.display().to_string())
            }
        };
        let master_key = master_key.trim().to_owned();
        ensure!(
            master_key.len() >= SHORTEST_KEY,
            "the key in {origin} has fewer than {SHORTEST_KEY} characters"
        );
        Ok(Self { dir, master_key, postgres: None })
    }

    /// Makes it a replica's if there is a `store`, which then takes the place of its own database.
    pub fn sharing(self, store: Option<&Store>) -> anyhow::Result<Self> {
        let postgres = store.map(|store| Postgres::new(store, self.key("mcpbay key mark")));
        Ok(Self { postgres: postgres.transpose()?.map(Arc::new), ..self })
    }

    /// The same folder, with its own database.
    pub fn alone(&self) -> Self {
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

    /// A folder within the state folder, created if need be.
    pub fn folder(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = self.dir.join(name);
        create_private_dir(&path).map(|()| path)
    }

    /// A folder of this user's own. The hash keeps names apart that a file system would merge.
    pub fn user_folder(&self, user: &str) -> io::Result<PathBuf> {
        let readable: String = user.chars().filter(char::is_ascii_alphanumeric).take(32).collect();
        let hash = blake3::hash(user.as_bytes()).to_hex();
        self.folder(Path::new("users").join(format!("{readable}-{}", &hash[..16])))
    }

    /// Empties a user's folder, and returns where its files are now if there were any.
    pub fn set_user_folder_aside(&self, user: &str) -> io::Result<Option<PathBuf>> {
        let folder = self.user_folder(user)?;
        if folder.read_dir()?.next().is_none() {
            return Ok(None);
        }
        let aside = folder.with_extension(Timestamp::now().as_millisecond().to_string());
        fs::rename(&folder, &aside).map(|()| Some(aside))
    }

    /// The same, once for each time that a user of this name was `added`.
    pub fn hand_user_folder_over(
        &self,
        user: &str,
        added: Timestamp,
    ) -> io::Result<Option<PathBuf>> {
        let deed = self.user_folder(user)?.with_extension("added");
        if fs::read_to_string(&deed).is_ok_and(|holder| holder == added.to_string()) {
            return Ok(None);
        }
        let aside = self.set_user_folder_aside(user)?;
        fs::write(deed, added.to_string()).map(|()| aside)
    }

    /// A key for one `purpose` alone, the same in every gateway that shares the master key.
    pub fn key(&self, purpose: &'static str) -> [u8; 32] {
        blake3::derive_key(purpose, self.master_key.as_bytes())
    }
}

fn read_or_create_key(path: &Path) -> io::Result<String> {
    if !path.exists() {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(file, "{}", blake3::Hash::from(random))?;
        file.as_file().sync_all()?;
        // Of several gateways that start at once, the first to finish makes the key for all.
        if let Err(failed) = file.persist_noclobber(path)
            && failed.error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(failed.error);
        }
    }
    fs::read_to_string(path)
}
