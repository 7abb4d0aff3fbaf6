//! What the gateway keeps between runs: the state folder, the master key, the SQL database, the
//! encrypted vault and the cache.

mod cache;
mod database;
mod key;
mod migrations;
mod postgres;
mod replica;
mod sql;
mod sqlite;
mod state;
mod tables;
mod vault;

use std::{fs::File, io, path::Path};

pub(crate) use cache::Cache;
pub(crate) use database::Database;
pub(crate) use key::{KeyCount, MasterKey};
pub(crate) use postgres::is_outage;
use sql::{Access, TableGroup};
pub(crate) use sql::{Row, Sql, Value, insert_statement, storable};
pub(crate) use sqlite::Damaged;
pub use state::State;
pub(crate) use vault::{Slot, Vault, VaultRecord};

/// Syncs a folder, so that the names of its files are on the disk. On Windows this is neither
/// possible nor needed.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Turns a "not found" error into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The context of an error from the state folder `dir`.
fn unusable(dir: &Path) -> String {
    format!("cannot use the state folder {}", dir.display())
}
