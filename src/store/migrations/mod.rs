//! The migrations that build the schema. A migration that has been released is never changed.

use anyhow::{Result, ensure};

use super::Sql;

const MIGRATIONS: &[&str] = &[
    include_str!("001_audit.sql"),
    include_str!("002_vault.sql"),
    include_str!("003_pins.sql"),
    include_str!("004_replicas.sql"),
    include_str!("005_retention.sql"),
];

pub(crate) fn are_applied(sql: &Sql) -> bool {
    version(sql).is_ok_and(|version| version == MIGRATIONS.len())
}

/// Applies the missing migrations. The transaction must lock out other gateways.
pub(crate) fn apply(sql: &Sql) -> Result<()> {
    sql.script("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
    let applied = version(sql)?;
    ensure!(applied <= MIGRATIONS.len(), "it was written by a newer mcpbay; upgrade this one");
    for (migration, version) in MIGRATIONS.iter().zip(1..).skip(applied) {
        sql.script(migration)?;
        sql.execute("INSERT INTO migrations (version) VALUES ($1)", &[i64::into(version)])?;
    }
    Ok(())
}

pub(crate) fn version(sql: &Sql) -> Result<usize> {
    Ok(sql.number("SELECT COUNT(*) FROM migrations", &[])?.unwrap_or(0).try_into()?)
}
