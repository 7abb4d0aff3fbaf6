//! Detects a damaged database file, and moves a damaged index away.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use rusqlite::{ErrorCode, types::FromSqlError};
use tempfile::tempfile_in;

use super::{folder, lock_files, path, run};
use crate::store::{Access, Row, Sql, State, TableGroup};

/// With less free space than this, a failed write is reported as a full disk.
const FULL_BYTES: u64 = 1 << 20;

/// The errors that come from the machine, a lock, a permission or the size of a value. Every other
/// SQLite error is taken as damage.
const NOT_DAMAGE: [ErrorCode; 10] = [
    ErrorCode::DatabaseBusy,
    ErrorCode::DatabaseLocked,
    ErrorCode::FileLockingProtocolFailed,
    ErrorCode::DiskFull,
    ErrorCode::SystemIoFailure,
    ErrorCode::OutOfMemory,
    ErrorCode::CannotOpen,
    ErrorCode::PermissionDenied,
    ErrorCode::ReadOnly,
    ErrorCode::TooBig,
];

/// The context that is added to every error from a damaged file. Its message says how to fix it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Damaged {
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
    fn new(state: &State, group: TableGroup) -> Self {
        match group {
            TableGroup::Audit => Self::Index(path(state, group)),
            TableGroup::Vault => Self::Vault(path(state, group)),
        }
    }
}

/// Adds the cause and the fix to `error`, if it comes from a damaged file or a full disk.
pub(super) fn explain(error: anyhow::Error, state: &State, group: TableGroup) -> anyhow::Error {
    let is_full = || fs4::available_space(state.dir()).is_ok_and(|free| free < FULL_BYTES);
    if is_damage(&error) || group == TableGroup::Audit && is_read_only_file(&error, state) {
        error.context(Damaged::new(state, group))
    } else if error.is::<rusqlite::Error>() && is_full() {
        let dir = state.dir().display();
        error.context(format!("the disk of {dir} is full; free some space there"))
    } else {
        error
    }
}

/// Whether the file's contents caused `error`.
pub(super) fn is_damage(error: &anyhow::Error) -> bool {
    let is_about_contents = |error: &rusqlite::Error| {
        error.sqlite_error_code().is_none_or(|code| !NOT_DAMAGE.contains(&code))
    };
    error.is::<FromSqlError>() || error.downcast_ref().is_some_and(is_about_contents)
}

/// Whether the index is read-only although its folder is writable. A damaged header can cause this.
pub(super) fn is_read_only_file(error: &anyhow::Error, state: &State) -> bool {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) == Some(ErrorCode::ReadOnly)
        && tempfile_in(folder(state)).is_ok()
}

/// Checks every page of a file and, for the index, that it can be written.
pub(crate) fn check(state: &State, group: TableGroup) -> Result<()> {
    if group == TableGroup::Audit {
        let empty_write = "DELETE FROM migrations WHERE 0";
        run(state, group, Access::Write(group), |sql| sql.script(empty_write))?;
    }
    let is_ok = |row: &Row| Ok(row.string("integrity_check")? == "ok");
    let check = |sql: &Sql| sql.collect("PRAGMA integrity_check(1)", &[], is_ok);
    let findings = run(state, group, Access::Read, check)?;
    if findings == [true] { Ok(()) } else { Err(anyhow!(Damaged::new(state, group))) }
}

/// Moves the index to a new folder, and returns that folder. The next transaction creates an empty
/// index.
pub(crate) fn set_index_aside(state: &State) -> Result<PathBuf> {
    let (index, _lock) = (path(state, TableGroup::Audit), lock_files(state)?);
    let aside = tempfile::Builder::new().prefix("damaged-").tempdir_in(folder(state))?.keep();
    // The write-ahead log is moved first, so that it can never be applied to a new file.
    for extension in ["sqlite-wal", "sqlite-shm", "sqlite"] {
        let file = index.with_extension(extension);
        if let Some(name) = file.file_name().filter(|_| file.exists()) {
            fs::rename(&file, aside.join(name))
                .with_context(|| format!("cannot move {}", file.display()))?;
        }
    }
    Ok(aside)
}
