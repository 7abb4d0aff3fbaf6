//! Appends records to this gateway's own segments.
//!
//! The bytes that a failed write did not write stay pending, and the next write continues at
//! exactly that byte. So a full disk never breaks the hash chain, and bytes that a reader has seen
//! never change.

use std::{
    fs::File,
    io::{self, Write},
    mem,
    ops::Range,
    sync::Arc,
};

use jiff::Timestamp;

use super::{Chain, Folder, LAST_LEGACY_NUMBER, Record, Segment, WriterId, start_of, utc_day};
use crate::store::sync_folder;

/// A new segment is started when the current one reaches this size.
const MAX_SEGMENT_BYTES: u64 = 64 << 20;

/// After a burst, the write buffer shrinks back to this capacity.
const IDLE_CAPACITY: usize = 64 << 10;

/// Why a record cannot be written. The message is shown to the caller whose call is refused.
#[derive(Debug, thiserror::Error)]
pub enum Unwritable {
    #[error("The audit log cannot be written: {0}")]
    Io(io::Error),
    #[error("The gateway cannot use its state folder: {0}")]
    Locked(io::Error),
    #[error(
        "The gateway's disk is getting full, and you have used your share of it for the audit log. \
         Make fewer calls, or ask an administrator to free some space"
    )]
    ShareUsed,
}

/// Buffers records, writes them to the current segment, and starts new segments.
pub(crate) struct Writer {
    folder: Folder,
    id: WriterId,
    /// The lock file that shows other processes that this writer is running.
    lock: Option<File>,
    current: Option<Current>,
    pending: Vec<u8>,
    /// How many records have been appended, and how many of those are in the file.
    appended: u64,
    written: u64,
    unsynced: Unsynced,
    is_failing: bool,
}

/// The segment that is being written.
struct Current {
    segment: Segment,
    chain: Chain,
    /// The file is created by the first write.
    file: Option<Arc<File>>,
    bytes: u64,
    /// The range of times whose records belong in this segment. It is made empty to force a new
    /// segment.
    period: Range<Timestamp>,
}

/// The files that have been written but not synced. Syncing is slow, so it is done without holding
/// the writer's lock.
#[derive(Default)]
pub(crate) struct Unsynced {
    files: Vec<Arc<File>>,
    /// Set if the folder has a new file, so that the folder must be synced too.
    folder: Option<Folder>,
}

impl Writer {
    pub(crate) fn new(folder: Folder, id: WriterId) -> Self {
        Self {
            folder,
            id,
            lock: None,
            current: None,
            pending: Vec::new(),
            appended: 0,
            written: 0,
            unsynced: Unsynced::default(),
            is_failing: false,
        }
    }

    pub(crate) fn appended(&self) -> u64 {
        self.appended
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Adds a record to the buffer. Returns its number, for [`Self::write_through`].
    pub(crate) fn append(&mut self, record: &Record) -> u64 {
        let is_due = self.current.as_ref().is_none_or(|it| !it.period.contains(&record.time));
        if is_due && self.flush().is_ok() {
            self.rotate(record.time);
        }
        let current = self.current.as_mut().expect("the first record starts a segment");
        current.chain.seal(&record.text, &mut self.pending);
        self.appended += 1;
        self.appended
    }

    /// Writes the buffer to the file, unless the record with this number is already there.
    pub(crate) fn write_through(&mut self, number: u64) -> Result<(), Unwritable> {
        if self.written >= number { Ok(()) } else { self.flush() }
    }

    /// Retries the last write if it failed. Call this before appending, so that the buffer does not
    /// grow while the disk is full.
    pub(crate) fn recover(&mut self) -> Result<(), Unwritable> {
        if self.is_failing { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> Result<(), Unwritable> {
        let result = self.write_pending();
        match (&result, mem::replace(&mut self.is_failing, result.is_err())) {
            (Err(error), false) => tracing::error!(
                "calls are refused until the audit log in {} can be written: {error}",
                self.folder.dir().display()
            ),
            (Ok(()), true) => tracing::warn!("the audit log can be written again"),
            _ => {}
        }
        result.map_err(Unwritable::Io)
    }

    pub(crate) fn take_unsynced(&mut self) -> Unsynced {
        self.pending.shrink_to(IDLE_CAPACITY);
        if let Some(current) = &mut self.current
            && current.file.is_some()
            && !self.folder.path(&current.segment).exists()
        {
            // The file was deleted. Writes to it would succeed and be lost, so start a new one.
            current.period.end = Timestamp::MIN;
        }
        mem::take(&mut self.unsynced)
    }

    fn rotate(&mut self, time: Timestamp) {
        let previous = self.current.take().map(|current| (current.segment, current.bytes));
        let newest = self.folder.segments().unwrap_or_default().pop();
        let last = newest.max(previous.map(|(segment, _)| segment));
        let number = last.map_or(LAST_LEGACY_NUMBER, |it| it.position()).saturating_add(1);
        let segment = Segment { day: utc_day(time), writer: self.id, number };
        let after = previous.or(newest.map(|segment| (segment, 0)));
        let mut chain = Chain::new(self.folder.key(), &segment);
        let first = Record::segment(time, after, self.folder.has_sole_key());
        chain.seal(&first.text, &mut self.pending);
        let period = start_of(segment.day)..segment.day.tomorrow().map_or(Timestamp::MAX, start_of);
        self.current = Some(Current { segment, chain, file: None, bytes: 0, period });
    }

    fn write_pending(&mut self) -> io::Result<()> {
        let Some(current) = self.current.as_mut().filter(|_| !self.pending.is_empty()) else {
            return Ok(());
        };
        let file = match &current.file {
            Some(file) => file,
            None => {
                if self.lock.is_none() || !self.folder.is_alive(self.id)? {
                    self.lock = Some(self.folder.lock_writer(self.id)?);
                }
                self.unsynced.folder = Some(self.folder.clone());
                current.file.insert(self.folder.create(&current.segment)?.into())
            }
        };
        if !self.unsynced.files.last().is_some_and(|last| Arc::ptr_eq(last, file)) {
            self.unsynced.files.push(file.clone());
        }
        while !self.pending.is_empty() {
            let written = file.as_ref().write(&self.pending)?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.pending.drain(..written);
            current.bytes += written as u64;
        }
        if current.bytes >= MAX_SEGMENT_BYTES {
            current.period.end = Timestamp::MIN;
        }
        self.written = self.appended;
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // A failure has been logged, and there is nobody left to refuse.
        let _ = self.flush();
        if self.lock.take().is_some() {
            self.folder.remove_lock(self.id);
        }
    }
}

impl Unsynced {
    pub(crate) fn sync(self) -> io::Result<()> {
        self.files.iter().try_for_each(|file| file.sync_data())?;
        self.folder.map_or(Ok(()), |folder| sync_folder(&folder.dir()))
    }
}
