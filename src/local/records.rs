//! The records of gateways, in the state folder.
//!
//! A gateway holds a lock on its record for as long as it lives. That is the only test of whether it
//! is dead: its process id and its address may belong to another container or another machine.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};

use super::Record;
use crate::config::paths::create_private_dir;

/// The folder of the records, within the state folder.
const FOLDER: &str = "run";
/// How often, and at what interval, the folder's lock is tried. Its holder may be suspended.
const LOCK_ATTEMPTS: u32 = 200;
const LOCK_INTERVAL: Duration = Duration::from_millis(1);

/// The record of this process, which is removed on drop.
pub(super) struct RecordFile {
    _path: TempPath,
    _lock: File,
}

/// The path of a gateway's record, which the other files of that name are beside.
pub(super) fn path(state: &Path, name: &str) -> io::Result<PathBuf> {
    let folder = state.join(FOLDER);
    create_private_dir(&folder).map(|()| folder.join(name).with_extension("json"))
}

/// Reads every record, oldest first. Some may be those of dead gateways.
pub(super) fn read_all(state: &Path) -> Vec<(PathBuf, Record)> {
    let mut paths: Vec<_> = paths_in(&state.join(FOLDER)).collect();
    paths.sort_by_cached_key(|path| fs::metadata(path).and_then(|it| it.modified()).ok());
    paths.into_iter().filter_map(|path| Record::read(&path).ok().map(|it| (path, it))).collect()
}

/// Removes the records and the sockets of dead gateways.
pub(super) fn remove_dead(state: &Path) {
    drop(lock_and_clean(&state.join(FOLDER)));
}

impl RecordFile {
    /// Writes the record, and removes what dead gateways have left.
    pub(super) fn write(path: &Path, record: &Record) -> Result<Self> {
        let folder = path.parent().context("a record is in a folder")?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        // The lock is shared, since on Windows nobody could read the file otherwise. Where the file
        // system has no locks, no record is ever removed.
        let _ = file.as_file().lock_shared();
        let _folder_lock = lock_and_clean(folder);
        Ok(Self { _lock: file.persist(path)?, _path: TempPath::try_from_path(path)? })
    }
}

/// Removes what dead gateways have left, and returns the folder's lock. The lock keeps a new record
/// from replacing a dead one between the test and the removal.
fn lock_and_clean(folder: &Path) -> Option<File> {
    let lock = File::create(folder.join("records.lock")).ok()?;
    let mut attempts = 1;
    while let Err(error) = lock.try_lock() {
        if attempts == LOCK_ATTEMPTS || !matches!(error, TryLockError::WouldBlock) {
            return None;
        }
        attempts += 1;
        sleep(LOCK_INTERVAL);
    }
    for path in paths_in(folder).filter(|path| is_dead(path)) {
        Record::read(&path).iter().for_each(Record::remove_socket);
        let _ = fs::remove_file(path);
    }
    Some(lock)
}

fn is_dead(record: &Path) -> bool {
    File::options().write(true).open(record).is_ok_and(|file| file.try_lock().is_ok())
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "json"))
}
