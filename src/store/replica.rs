//! Operations on the store that replicas share: checking and changing its key, and moving the state
//! folder's SQLite data into it.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{Database, MasterKey, State, Vault, postgres, sqlite, tables::TABLES};

impl State {
    /// Whether the shared store was set up under a key that is not one of `keys`. It is `false` for
    /// a store that is not set up yet.
    pub async fn store_has_another_key(&self, keys: &[MasterKey]) -> Result<bool> {
        if !self.is_replica() {
            return Ok(false);
        }
        let stored = Database::new(self).read(postgres::read_fingerprints).await?;
        Ok(stored.iter().any(|it| keys.iter().all(|key| *it != postgres::fingerprint(key))))
    }

    /// Makes the current key the only one that the folder and the shared store accept.
    pub async fn make_key_current(&self) -> Result<()> {
        if self.is_replica() {
            let fingerprint = postgres::fingerprint(self.master_key());
            let database = Database::new(self);
            database.write(move |sql| postgres::set_fingerprint(sql, fingerprint)).await?;
        }
        self.master_key().take_over_folder(self.dir())
    }

    /// Whether this is a replica that still has its own SQLite store from before.
    pub fn has_store_to_move(&self) -> bool {
        self.is_replica() && sqlite::exists(self)
    }

    /// Copies the vault and the pins to the shared store, and returns how many rows were new.
    /// Existing rows take precedence. The audit index is not copied, because it is filled from the
    /// journal.
    pub async fn copy_own_store(&self) -> Result<u64> {
        let (own, shared) = (Database::new(&self.without_store()), Database::new(self));
        let mut rows = 0;
        for table in &TABLES {
            let read = own.read(|sql| table.read(sql)).await?;
            rows += shared.write(|sql| table.insert(sql, read)).await?;
        }
        Vault::new(self).announce().await.map(|()| rows)
    }

    /// Renames the SQLite folder after a move, and returns its new path. Otherwise a second move
    /// would restore what has been removed since the first.
    pub fn set_own_store_aside(&self) -> Result<PathBuf> {
        let folder = sqlite::folder(self);
        let aside = folder.with_extension(format!("moved-{}", jiff::Timestamp::now().as_second()));
        fs::rename(&folder, &aside)
            .with_context(|| format!("cannot rename {}", folder.display()))?;
        Ok(aside)
    }
}
