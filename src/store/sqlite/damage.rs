//! Noticing that a database file is damaged, and making room for a new index.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use rusqlite::{ErrorCode, types::FromSqlError};

use super::{folder, lock_files, path, run};
use crate::store::{
    State,
    database::{Access, Lane},
};

/// The context of every error that comes from a damaged file. It names the fix.
#[derive(Debug, thiserror::Error)]
pub enum Damaged {
    #[error(
        "the audit index {0} is damaged; `mcpbay audit rebuild` makes a new one from the journal"
    )]
    Index(PathBuf),
    #[error(
        "{0}, which holds secrets, logins and approvals, is damaged; restore it from a backup, \
         or move it away and set them again"
    )]
    Vault(PathBuf),
}

impl Damaged {
    fn new(state: &State, lane: Lane) -> Self {
        match lane {
            Lane::Audit => Self::Index(path(state, lane)),
            Lane::Main => Self::Vault(path(state, lane)),
        }
    }

    /// Adds this context to `error` if damage has caused it.
    pub(super) fn explain(error: anyhow::Error, state: &State, lane: Lane) -> anyhow::Error {
        if is_damage(&error) { error.context(Self::new(state, lane)) } else { error }
    }
}

/// Whether the file's contents are at fault, and not the disk, a lock or a permission.
pub(super) fn is_damage(error: &anyhow::Error) -> bool {
    // SQLite has only its general code for these.
    let is_malformed = |text: &str| {
        ["unsupported file format", "no such table", "no such column"]
            .iter()
            .any(|start| text.starts_with(start))
    };
    let is_corrupt = |error: &rusqlite::Error| {
        matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        ) || is_malformed(&error.to_string())
    };
    error.is::<FromSqlError>() || error.downcast_ref().is_some_and(is_corrupt)
}

/// Reads every page of a file.
pub fn check(state: &State, lane: Lane) -> Result<()> {
    let findings = run(state, lane, Access::Read, |sql| {
        sql.collect("PRAGMA quick_check(1)", &[], |row| Ok(row.text()? == "ok"))
    })?;
    if findings == [true] { Ok(()) } else { Err(anyhow!(Damaged::new(state, lane))) }
}

/// Moves the index to a new folder, which it returns. The next piece of work creates an empty one.
pub fn set_index_aside(state: &State) -> Result<PathBuf> {
    let (index, _lock) = (path(state, Lane::Audit), lock_files(state)?);
    let aside = tempfile::Builder::new().prefix("damaged-").tempdir_in(folder(state))?.keep();
    // The log goes first, so that it can never be applied to a new file.
    for extension in ["sqlite-wal", "sqlite-shm", "sqlite"] {
        let file = index.with_extension(extension);
        if let Some(name) = file.file_name().filter(|_| file.exists()) {
            fs::rename(&file, aside.join(name))
                .with_context(|| format!("cannot move {}", file.display()))?;
        }
    }
    Ok(aside)
}
