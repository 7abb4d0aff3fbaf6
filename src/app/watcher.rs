//! Reads the config file only when its writer has finished.
//!
//! Half of a file may well be valid, and lack a `deny` or a user. Linux tells when a writer closes
//! the file. Elsewhere the file has to stay the same for a while.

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

const REPORTS_CLOSING: bool = cfg!(target_os = "linux");
/// How long the file must stay the same. An editor saves it in several steps.
const SETTLING: Duration = Duration::from_millis(if REPORTS_CLOSING { 150 } else { 1000 });
/// The same, for a file that is the start of the one in force. A script that appends it part by
/// part closes it each time.
const SETTLING_IF_CUT_SHORT: Duration = Duration::from_secs(2);
/// How long an open file may go without a write. After that the log says why nothing is reloaded,
/// and a reload that was asked for goes ahead.
const STALLED_WRITER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Watcher {
    writes: watch::Sender<Writes>,
    files: Vec<PathBuf>,
    _os_watcher: Option<RecommendedWatcher>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Writes {
    count: u64,
    /// Someone has written to the file, and has not closed it.
    is_open: bool,
    /// It was last changed by writing to it, and not by putting another file in its place.
    is_in_place: bool,
}

impl Watcher {
    /// It is woken by each change in the file's folder.
    pub fn changes(&self) -> watch::Receiver<Writes> {
        self.writes.subscribe()
    }

    /// Reads the file once it has settled. `in_force` is the text of the running config. If a writer
    /// has it open, that gives `None` unless the reload `is_asked_for`.
    pub async fn read(
        &mut self,
        location: &Location,
        in_force: &str,
        is_asked_for: bool,
    ) -> Option<Result<Source, Problems>> {
        loop {
            self.follow(&location.path);
            let writes = *self.writes.borrow();
            if writes.is_open && !is_asked_for {
                return None;
            }
            let first = read(location).await;
            let settling = match &first {
                Ok(source) if source.text == in_force => return Some(first),
                _ if writes.is_open => STALLED_WRITER,
                Ok(source) if writes.is_in_place && in_force.starts_with(&source.text) => {
                    SETTLING_IF_CUT_SHORT
                }
                _ => SETTLING,
            };
            let mut changes = self.changes();
            let is_written =
                timeout(settling, changes.wait_for(|now| *now != writes)).await.is_ok();
            if is_written {
                sleep(SETTLING / 4).await;
            } else if read(location).await.ok().as_ref() == first.as_ref().ok() {
                return Some(first.and_then(refuse_empty));
            }
        }
    }

    /// Editors replace a file, so its folder is what is watched, and that of what it links to.
    fn follow(&mut self, path: &Path) {
        let files: Vec<_> = [path.to_owned()].into_iter().chain(fs::canonicalize(path)).collect();
        let folders: Vec<_> = files.iter().filter_map(|file| nearest_folder(file)).collect();
        let watched = [&files[..], &folders].concat();
        if watched == self.files {
            return;
        }
        self.files = watched;
        let names: Vec<_> =
            files.iter().filter_map(|file| Some(file.file_name()?.into())).collect();
        let writes = self.writes.clone();
        let on_event = move |event: notify::Result<Event>| {
            writes.send_modify(|writes| event.iter().for_each(|event| writes.note(event, &names)));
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
    /// `names` are those of the file, and of what it links to.
    fn note(&mut self, event: &Event, names: &[OsString]) {
        let is_it = |path: &PathBuf| names.iter().any(|name| path.file_name() == Some(name));
        if !event.paths.iter().any(is_it) && !event.need_rescan() {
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

/// Waits for a change in the file's folder.
pub(super) async fn changed(changes: &mut watch::Receiver<Writes>) {
    if changes.borrow().is_open && timeout(STALLED_WRITER, changes.clone().changed()).await.is_err()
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

/// An empty file is what a failed writer leaves, and would end every server and user.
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
