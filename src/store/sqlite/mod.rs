//! The SQLite databases in the state folder.
//!
//! The audit index has a file of its own, because it is large and can be rebuilt, while secrets,
//! logins and approvals cannot. Both files have the whole schema, and each uses its part of it.
//!
//! Each transaction opens its own connection, so a gateway that does not use a database spends
//! neither time nor memory on it.

mod damage;
mod dialect;
mod recover;
mod split;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rusqlite::{Connection, TransactionBehavior};

pub(crate) use self::damage::{Damaged, check, set_index_aside};
use super::{Access, Sql, State, TableGroup, migrations, sql::LOCK_TIMEOUT};

/// The databases are in a private subfolder, because the files that SQLite creates would not be
/// private in a state folder that others can read.
const FOLDER: &str = "store";

/// The page cache for writes. It holds the pages that a large transaction uses repeatedly. A small
/// transaction allocates only the pages that it touches.
const WRITE_CACHE_KIB: i64 = 48 << 10;

pub(crate) fn folder(state: &State) -> PathBuf {
    state.dir().join(FOLDER)
}

fn path(state: &State, group: TableGroup) -> PathBuf {
    folder(state).join(match group {
        TableGroup::Vault => "vault.sqlite",
        TableGroup::Audit => "mcpbay.sqlite",
    })
}

pub(crate) fn exists(state: &State) -> bool {
    path(state, TableGroup::Vault).exists() || path(state, TableGroup::Audit).exists()
}

pub(crate) fn run<T>(
    state: &State,
    group: TableGroup,
    access: Access,
    work: impl FnOnce(&Sql) -> Result<T>,
) -> Result<T> {
    let unusable = || format!("cannot use the store in {}", folder(state).display());
    let done = connect(state, group)
        .with_context(unusable)
        .and_then(|mut connection| transact(&mut connection, access, work));
    done.map_err(|error| damage::explain(error, state, group))
}

/// Reads the vault without upgrading it, from whichever file holds it now.
pub(crate) fn inspect_vault<T>(state: &State, work: impl FnOnce(&Sql) -> Result<T>) -> Result<T> {
    let group =
        if path(state, TableGroup::Vault).exists() { TableGroup::Vault } else { TableGroup::Audit };
    transact(&mut open(&path(state, group))?, Access::Read, work)
}

fn connect(state: &State, group: TableGroup) -> Result<Connection> {
    state.folder(FOLDER)?;
    split::create_vault_file(state)?;
    let mut connection = open(&path(state, group))?;
    if !migrations::are_applied(&Sql(&connection)) {
        // SQLite does not wait for other processes when it changes the journal mode.
        let _lock = lock_files(state)?;
        if group == TableGroup::Audit {
            // Only the index has a write-ahead log. Without one, the vault can be read on a full
            // disk.
            connection.pragma_update(None, "journal_mode", "wal")?;
            transact(&mut connection, Access::Migrate, split::upgrade_index)?;
        } else {
            // The vault file is always created with a schema, so an emptied file fails here.
            migrations::version(&Sql(&connection))?;
            transact(&mut connection, Access::Migrate, migrations::apply)?;
        }
    }
    Ok(connection)
}

fn open(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_TIMEOUT)?;
    connection.pragma_update(None, "secure_delete", true)?;
    Ok(connection)
}

/// Takes the lock that keeps other processes from creating, upgrading or renaming a database file.
/// Dropping the returned file releases it.
fn lock_files(state: &State) -> io::Result<File> {
    let lock = File::create(folder(state).join("migration.lock"))?;
    lock.lock().map(|()| lock)
}

fn transact<T>(
    connection: &mut Connection,
    access: Access,
    work: impl FnOnce(&Sql) -> Result<T>,
) -> Result<T> {
    let behavior = if access == Access::Read {
        TransactionBehavior::Deferred
    } else {
        connection.pragma_update(None, "cache_size", -WRITE_CACHE_KIB)?;
        TransactionBehavior::Immediate
    };
    let transaction = connection.transaction_with_behavior(behavior)?;
    let done = work(&Sql(&*transaction))?;
    transaction.commit()?;
    Ok(done)
}
