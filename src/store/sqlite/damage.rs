//! Noticing that a database file is damaged, and making room for a new index.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use rusqlite::{ErrorCode, types::FromSqlError};
use tempfile::tempfile_in;

use super::{folder, lock_files, path, run};
use crate::store::{
    State,
    database::{Access, Lane},
};

/// With less than this free, a failure to write is put down to a full disk.
const FULL_BYTES: u64 = 1 << 20;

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
            Lane::Vault => Self::Vault(path(state, lane)),
        }
    }
}

/// Adds the cause and the fix to `error`, if it comes from a damaged file or a full disk.
pub(super) fn explain(error: anyhow::Error, state: &State, lane: Lane) -> anyhow::Error {
    let is_full = || fs4::available_space(state.dir()).is_ok_and(|free| free < FULL_BYTES);
    if is_damage(&error) || lane == Lane::Audit && is_read_only_file(&error, state) {
        error.context(Damaged::new(state, lane))
    } else if error.is::<rusqlite::Error>() && is_full() {
        error.context(format!(
            "the disk of {} is full; free some space there",
            state.dir().display()
        ))
    } else {
        error
    }
}

/// Whether the file's contents are at fault. That is so for any error of SQLite's that does not
/// come from the machine, a lock, a permission or the size of a value.
pub(super) fn is_damage(error: &anyhow::Error) -> bool {
    use ErrorCode::*;
    let is_about_contents = |error: &rusqlite::Error| {
        !matches!(
            error.sqlite_error_code(),
            Some(
                DatabaseBusy
                    | DatabaseLocked
                    | FileLockingProtocolFailed
                    | DiskFull
                    | SystemIoFailure
                    | OutOfMemory
                    | CannotOpen
                    | PermissionDenied
                    | ReadOnly
                    | TooBig
            )
        )
    };
    error.is::<FromSqlError>() || error.downcast_ref().is_some_and(is_about_contents)
}

/// Whether the index is read-only although its folder is not, as a damaged header can make it.
pub(super) fn is_read_only_file(error: &anyhow::Error, state: &State) -> bool {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) == Some(ErrorCode::ReadOnly)
        && tempfile_in(folder(state)).is_ok()
}

/// Reads every page of a file, and sees that the index can be written.
pub fn check(state: &State, lane: Lane) -> Result<()> {
    if lane == Lane::Audit {
        run(state, lane, Access::Write(lane), |sql| sql.script("DELETE FROM migrations WHERE 0"))?;
    }
    let findings = run(state, lane, Access::Read, |sql| {
        sql.collect("PRAGMA integrity_check(1)", &[], |row| Ok(row.text()? == "ok"))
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
