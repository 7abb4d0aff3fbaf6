//! From the state folder's SQLite to PostgreSQL.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{Database, Row, State, Value, Vault, sqlite};

impl State {
    /// Whether it is a replica's, and still has a store of its own from before.
    pub fn has_store_to_move(&self) -> bool {
        self.is_replica() && sqlite::exists(self)
    }

    /// Copies the vault and the pins, and returns how many rows were new. The audit index is not
    /// copied, since it is filled from the journal. What the replicas already have stands.
    pub async fn copy_own_store(&self) -> Result<u64> {
        let vault = self.copy("vault", "$1, $2, $3, $4, $5) ON CONFLICT DO NOTHING", |row| {
            let slot = [text(row)?, text(row)?, text(row)?].into_iter();
            Ok(slot.chain([row.bytes()?.to_vec().into(), row.number()?.into()]).collect())
        });
        let keep_approvals = "$1, $2, $3, $4, $5) ON CONFLICT (server, digest)
            DO UPDATE SET approved = excluded.approved WHERE pins.approved IS NULL";
        let pins = self.copy("pins", keep_approvals, |row| {
            let version = [text(row)?, text(row)?, text(row)?].into_iter();
            Ok(version.chain([row.number()?.into(), row.number_or_null()?.into()]).collect())
        });
        let rows = vault.await? + pins.await?;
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

    async fn copy(
        &self,
        table: &str,
        rest: &str,
        read: fn(&mut Row) -> Result<Vec<Value<'static>>>,
    ) -> Result<u64> {
        let select = format!("SELECT * FROM {table}");
        let insert = format!("INSERT INTO {table} VALUES ({rest}");
        let own = Database::new(&self.alone());
        let rows = own.read(move |sql| sql.collect(&select, &[], read)).await?;
        Database::new(self).write(move |sql| sql.execute_each(&insert, rows)).await
    }
}

fn text(row: &mut Row) -> Result<Value<'static>> {
    Ok(row.text()?.to_owned().into())
}
