//! Creates the vault file, for secrets, logins and approvals. Up to schema version 4, they were in
//! the index's file.

use std::path::Path;

use anyhow::Result;
use tempfile::NamedTempFile;

use super::{
    damage::{is_damage, is_read_only_file},
    folder, lock_files, open, path, recover, transact,
};
use crate::store::{
    Access, Sql, State, TableGroup, migrations, sync_folder,
    tables::{Rows, TABLES},
};

/// Creates the vault file unless it exists. The file appears only when it is complete and synced,
/// and only then are its rows deleted from the index's file.
pub(crate) fn create_vault_file(state: &State) -> Result<()> {
    let (vault, index) = (path(state, TableGroup::Vault), path(state, TableGroup::Audit));
    if vault.exists() {
        return Ok(());
    }
    let _lock = lock_files(state)?;
    if vault.exists() {
        return Ok(());
    }
    if !index.exists() {
        return write(state, Vec::new());
    }
    match move_rows(state, &index) {
        // The rows are safe. A problem with the index is reported when the index is used.
        Err(_) if vault.exists() => Ok(()),
        Err(error) if is_damage(&error) || is_read_only_file(&error, state) => {
            write(state, recover::read(&index, &folder(state))?)
        }
        moved => moved,
    }
}

/// Moves the rows from the index's file to a new vault file. The same transaction upgrades the
/// schema, so that no older gateway can write in between.
fn move_rows(state: &State, index: &Path) -> Result<()> {
    transact(&mut open(index)?, Access::Migrate, |sql: &Sql| {
        if migrations::are_applied(sql) {
            tracing::error!(
                "{} was missing, so an empty one takes its place. Restore it from a backup, or set \
                 all secrets, logins and approvals again",
                path(state, TableGroup::Vault).display()
            );
        }
        write(state, TABLES.iter().map(|table| table.read(sql)).collect::<Result<_>>()?)?;
        upgrade_index(sql)
    })
}

/// Upgrades the index's schema and deletes the vault's rows from it, so that no copy remains even
/// after a crash. The vault file must already exist.
pub(crate) fn upgrade_index(sql: &Sql) -> Result<()> {
    migrations::apply(sql)?;
    TABLES.iter().try_for_each(|table| sql.script(&format!("DELETE FROM {}", table.name)))
}

/// Writes the vault file. `contents` has the rows of each of [`TABLES`].
fn write(state: &State, contents: Vec<Rows>) -> Result<()> {
    let temp_file = NamedTempFile::new_in(folder(state))?.into_temp_path();
    transact(&mut open(&temp_file)?, Access::Migrate, |sql| {
        migrations::apply(sql)?;
        TABLES.iter().zip(contents).try_for_each(|(table, rows)| table.insert(sql, rows).map(drop))
    })?;
    temp_file.persist(path(state, TableGroup::Vault))?;
    Ok(sync_folder(&folder(state))?)
}
