//! From the state folder's SQLite to PostgreSQL.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{Database, State, Vault, sqlite, tables::TABLES};

impl State {
    /// Whether it is a replica's, and still has a store of its own from before.
    pub fn has_store_to_move(&self) -> bool {
        self.is_replica() && sqlite::exists(self)
    }

    /// Copies the vault and the pins, and returns how many rows were new. The audit index is not
    /// copied, since it is filled from the journal. What the replicas already have stands.
    pub async fn copy_own_store(&self) -> Result<u64> {
        let (own, shared, mut rows) = (Database::new(&self.alone()), Database::new(self), 0);
        for table in &TABLES {
            let read = own.read(|sql| table.read(sql)).await?;
            rows += shared.write(|sql| table.insert(sql, read)).await?;
        }
        Vault::new(self).announce().await.map(|()| rows)
    }

    /// Or else a second move would bring back what has been removed since the first.
    pub fn set_own_store_aside(&self) -> Result<PathBuf> {
        let folder = sqlite::folder(self);
        let aside = folder.with_extension(format!("moved-{}", jiff::Timestamp::now().as_second()));
        fs::rename(&folder, &aside)
            .with_context(|| format!("cannot rename {}", folder.display()))?;
        Ok(aside)
    }
}
