//! Reads the config file only when its writer has finished.
//!
//! A half-written file may be valid TOML and still lack a `deny` or a user. Linux reports when a
//! writer closes the file. On other systems the file must stay unchanged for a while.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use notify::{
    Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _,
    event::{AccessKind, AccessMode, ModifyKind},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    config::{Location, Problem, Problems, Source},
    quota::blocking,
};

/// Whether the OS reports that a writer has closed a file.
const REPORTS_CLOSING: bool = cfg!(target_os = "linux");
/// How long the file must stay unchanged before it is used. An editor saves it in several steps.
const SETTLE_WAIT: Duration = Duration::from_millis(if REPORTS_CLOSING { 150 } else { 1000 });
/// How long a file must stay unchanged if it is a prefix of the config in force. A script that
/// appends to the file part by part closes it after each part.
const TRUNCATED_SETTLE_WAIT: Duration = Duration::from_secs(2);
/// How long an open file may go without a write. After that the log says why nothing is reloaded,
/// and a requested reload goes ahead.
const OPEN_WRITER_TIMEOUT: Duration = Duration::from_secs(5);

/// Watches the config file, and reads it when it is complete.
#[derive(Default)]
pub(super) struct Watcher {
    writes: watch::Sender<Writes>,
    watched: Vec<PathBuf>,
    _os_watcher: Option<RecommendedWatcher>,
}

/// What the events so far say about writes to the config file.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Writes {
    count: u64,
    /// Whether a program has written to the file and has not closed it.
    is_open: bool,
    /// Whether the last change was a write to the file, and not its replacement by another file.
    is_in_place: bool,
}

impl Watcher {
    /// Returns a receiver that is notified of each change in the file's folder.
    pub(crate) fn changes(&self) -> watch::Receiver<Writes> {
        self.writes.subscribe()
    }

    /// Reads the file once it has stopped changing. `in_force` is the text of the running config.
    /// Returns `None` if a writer has the file open, unless the reload `is_requested`.
    pub(crate) async fn read(
        &mut self,
        location: &Location,
        in_force: &str,
        is_requested: bool,
    ) -> Option<Result<Source, Problems>> {
        loop {
            self.watch(&location.path);
            let writes = *self.writes.borrow();
            if writes.is_open && !is_requested {
                return None;
            }
            let first = read(location).await;
            let wait = match &first {
                Ok(source) if source.text == in_force => return Some(first),
                _ if writes.is_open => OPEN_WRITER_TIMEOUT,
                Ok(source) if writes.is_in_place && in_force.starts_with(&source.text) => {
                    TRUNCATED_SETTLE_WAIT
                }
                _ => SETTLE_WAIT,
            };
            let mut changes = self.changes();
            let is_written = timeout(wait, changes.wait_for(|now| *now != writes)).await.is_ok();
            if is_written {
                sleep(SETTLE_WAIT / 4).await;
            } else if read(location).await.ok().as_ref() == first.as_ref().ok() {
                return Some(first.and_then(refuse_empty));
            }
        }
    }

    /// Watches the file's folder, because editors replace a file when they save it. For a symbolic
    /// link, the folder of its target is watched too.
    fn watch(&mut self, path: &Path) {
        let files: Vec<_> = [path.to_owned()].into_iter().chain(fs::canonicalize(path)).collect();
        let folders: Vec<_> = files.iter().filter_map(|file| nearest_folder(file)).collect();
        let watched = [&files[..], &folders].concat();
        if watched == self.watched {
            return;
        }
        self.watched = watched;
        let names: Vec<_> =
            files.iter().filter_map(|file| Some(file.file_name()?.into())).collect();
        let writes = self.writes.clone();
        let on_event = move |event: notify::Result<Event>| {
            writes
                .send_modify(|writes| event.iter().for_each(|event| writes.record(event, &names)));
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let settings = notify::Config::default().with_event_kinds(kinds);
        let watcher = RecommendedWatcher::new(on_event, settings).and_then(|mut watcher| {
            folders.iter().try_for_each(|it| watcher.watch(it, RecursiveMode::NonRecursive))?;
            Ok(watcher)
        });
        let unwatched =
            |error: &_| tracing::warn!("changes to the config will not be noticed: {error}");
        self._os_watcher = watcher.inspect_err(unwatched).ok();
    }
}

impl Writes {
    /// Records an event. `names` has the name of the file, and of its target if it is a link.
    fn record(&mut self, event: &Event, names: &[OsString]) {
        let is_config = |path: &PathBuf| names.iter().any(|name| path.file_name() == Some(name));
        if !event.paths.iter().any(is_config) && !event.need_rescan() {
            return;
        }
        self.count += 1;
        match event.kind {
            EventKind::Modify(ModifyKind::Data(_)) => {
                (self.is_open, self.is_in_place) = (REPORTS_CLOSING, true)
            }
            EventKind::Modify(ModifyKind::Name(_)) | EventKind::Remove(_) => {
                (self.is_open, self.is_in_place) = (false, false)
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => self.is_open = false,
            // Events were lost, and the closing may be among them.
            _ if event.need_rescan() => self.is_open = false,
            _ => {}
        }
    }
}

/// Reads the file for a gateway that is starting, and so has seen no events. A pipe can be read only
/// once.
pub(crate) async fn read_at_start(location: &Location) -> Result<Source, Problems> {
    loop {
        let source = location.read();
        let is_complete = || {
            !may_be_written(&location.path) && location.read().ok().as_ref() == source.as_ref().ok()
        };
        if !location.path.is_file() || is_complete() {
            return source;
        }
        sleep(SETTLE_WAIT / 4).await;
    }
}

/// Whether the file has changed lately, and its writer may not have finished.
fn may_be_written(path: &Path) -> bool {
    let age = fs::metadata(path).ok().and_then(|it| it.modified().ok()?.elapsed().ok());
    #[cfg(target_os = "linux")]
    return age.is_some_and(|age| age < OPEN_WRITER_TIMEOUT) && is_open_for_writing(path);
    #[cfg(not(target_os = "linux"))]
    age.is_some_and(|age| age < SETTLE_WAIT)
}

/// Linux refuses a read lease while any process has the file open for writing. Only the file's owner
/// can find that out.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "rustix has no leases")]
fn is_open_for_writing(path: &Path) -> bool {
    use std::{io, os::fd::AsRawFd};

    const F_SETSIG: libc::c_int = 10;
    let Ok(file) = fs::File::open(path) else { return false };
    // SAFETY: both calls take only integers, and the descriptor is open. The lease ends with `file`.
    let result = unsafe {
        // A writer that comes meanwhile causes a signal. The usual one would end this process.
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)
    };
    result != 0 && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
}

/// Waits for a change in the file's folder.
pub(super) async fn changed(changes: &mut watch::Receiver<Writes>) {
    if changes.borrow().is_open
        && timeout(OPEN_WRITER_TIMEOUT, changes.clone().changed()).await.is_err()
    {
        tracing::warn!(
            "the config is not reloaded, since the program that wrote to it has not closed it; \
             if it is complete, send SIGHUP"
        );
    }
    let _ = changes.changed().await;
}

async fn read(location: &Location) -> Result<Source, Problems> {
    let location = location.clone();
    blocking(move || location.read()).await
}

/// Refuses an empty file. A failed writer leaves one, and it would remove every server and user.
fn refuse_empty(source: Source) -> Result<Source, Problems> {
    if source.text.trim_start_matches('\u{feff}').trim().is_empty() {
        let why = "it is empty; if that is meant, put a comment in it";
        return Err(Problems(vec![Problem::in_file(&source.path, why)]));
    }
    Ok(source)
}

fn nearest_folder(file: &Path) -> Option<PathBuf> {
    Some(file.ancestors().skip(1).find(|folder| folder.is_dir())?.to_owned())
}
