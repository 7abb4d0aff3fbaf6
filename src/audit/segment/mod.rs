//! The journal on disk: its segment files, and the lock files that show which writers are running.
//!
//! `record` builds a record, `chain` adds its MAC, `writer` appends it, and `line` parses it again.

mod chain;
mod disk;
mod line;
mod record;
mod writer;

use std::{
    cmp::Ordering,
    fmt,
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::PathBuf,
    str::FromStr,
};

use jiff::{Timestamp, civil::Date, tz::Offset};
use serde::Deserialize;

pub(crate) use self::{
    chain::{Chain, Key, sequence_number},
    disk::Space,
    line::{Adoption, Expiry, Kind, Line},
    record::{Record, subject_place},
    writer::{Unwritable, Writer},
};
use crate::store::{State, if_found};

const FOLDER: &str = "audit";

/// Segments with higher numbers are numbered in one sequence for the whole folder. Numbers up to
/// this one come from release 0.1.0, in which each writer counted from one.
pub(crate) const LAST_LEGACY_NUMBER: u32 = 10_000;

/// One file of the journal: `2027-01-31.5f3a9c0e12b47d68.10001.jsonl`.
///
/// The segments of a folder sort in the order of their creation, even if the clock was wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    /// The UTC day of all its records, so that an old day is deleted by deleting whole files.
    pub day: Date,
    pub writer: WriterId,
    pub number: u32,
}

impl Segment {
    /// The segment's position in the order of writing. All segments with per-writer numbers share
    /// the first position.
    pub fn position(&self) -> u32 {
        self.number.max(LAST_LEGACY_NUMBER)
    }
}

impl Ord for Segment {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.position(), it.day, it.writer, it.number);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Segment {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The size and hash of the complete lines of a segment.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Checksum {
    pub bytes: u64,
    pub hash: String,
}

/// Identifies one run of a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriterId(pub u64);

impl WriterId {
    pub fn new(time: Timestamp, random: u64) -> Self {
        Self((time.as_millisecond() as u64) << 20 | random >> 44)
    }
}

pub(crate) fn utc_day(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub(crate) fn start_of(day: Date) -> Timestamp {
    Offset::UTC.to_timestamp(day.into()).unwrap_or(Timestamp::MAX)
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:016x}.{:04}.jsonl", self.day, self.writer.0, self.number)
    }
}

impl FromStr for Segment {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let [day, writer, number, "jsonl"] = name.split('.').collect::<Vec<_>>()[..] else {
            anyhow::bail!("not the name of a segment");
        };
        let writer = WriterId(u64::from_str_radix(writer, 16)?);
        Ok(Self { day: day.parse()?, writer, number: number.parse()? })
    }
}

/// The folder that holds the segments, and the key under which they are written.
#[derive(Clone)]
pub(crate) struct Folder(State);

impl Folder {
    pub(crate) fn of(state: &State) -> Self {
        Self(state.clone())
    }

    /// Derives the key of the hash chain.
    pub(crate) fn key(&self) -> Key {
        Key(self.0.key("mcpbay audit chain"))
    }

    pub(crate) fn dir(&self) -> PathBuf {
        self.0.dir().join(FOLDER)
    }

    pub(crate) fn path(&self, segment: &Segment) -> PathBuf {
        self.dir().join(segment.to_string())
    }

    /// Lists the segments in the order of their creation.
    pub(crate) fn segments(&self) -> io::Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for entry in if_found(fs::read_dir(self.dir()))?.into_iter().flatten() {
            let name = entry?.file_name();
            segments.extend(name.to_str().and_then(|name| name.parse::<Segment>().ok()));
        }
        segments.sort();
        Ok(segments)
    }

    /// Whether the state folder accepts only this key.
    pub(crate) fn has_sole_key(&self) -> bool {
        self.0.master_key().is_recorded_in(self.0.dir())
    }

    pub(crate) fn space(&self) -> Option<Space> {
        Space::at(self.0.dir())
    }

    /// Whether a new segment can probably be written. The check writes nothing.
    pub(crate) fn seems_writable(&self) -> bool {
        let dir = self.dir();
        disk::can_write_in(if dir.exists() { &dir } else { self.0.dir() })
    }

    pub(crate) fn create(&self, segment: &Segment) -> io::Result<File> {
        self.0.folder(FOLDER)?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.append(true).create_new(true).open(self.path(segment))
    }

    /// Opens a segment at `offset`. Returns `None` if it does not exist, since an expired segment
    /// can be deleted at any time.
    pub(crate) fn read(&self, segment: &Segment, offset: u64) -> io::Result<Option<Lines>> {
        // Windows syncs only a file that is open for writing.
        let file = File::options().read(true).append(cfg!(windows)).open(self.path(segment));
        let Some(mut file) = if_found(file)? else { return Ok(None) };
        file.seek(SeekFrom::Start(offset))?;
        Ok(Some(Lines::new(BufReader::with_capacity(64 << 10, file), offset)))
    }

    pub(crate) fn size(&self, segment: &Segment) -> u64 {
        fs::metadata(self.path(segment)).map_or(0, |file| file.len())
    }

    pub(crate) fn delete(&self, segment: &Segment) -> io::Result<()> {
        if_found(fs::remove_file(self.path(segment))).map(drop)
    }

    /// Takes the lock that shows that `writer` is running. The OS releases it when the file is
    /// closed, however the process ends.
    ///
    /// The lock is a separate file, because on Windows a locked segment could not be read.
    pub(crate) fn lock_writer(&self, writer: WriterId) -> io::Result<File> {
        self.0.folder(FOLDER)?;
        let lock = File::create(self.lock_path(writer))?;
        lock.lock().map(|()| lock)
    }

    pub(crate) fn is_alive(&self, writer: WriterId) -> io::Result<bool> {
        match if_found(File::open(self.lock_path(writer)))?.map(|lock| lock.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(error),
        }
    }

    /// Removes the lock file of a writer that has ended. A leftover lock file does no harm.
    pub(crate) fn remove_lock(&self, writer: WriterId) {
        let _ = fs::remove_file(self.lock_path(writer));
    }

    fn lock_path(&self, writer: WriterId) -> PathBuf {
        self.dir().join(format!(".{:016x}.lock", writer.0))
    }
}

/// Reads the complete lines of a segment.
pub(crate) struct Lines<R = BufReader<File>> {
    reader: R,
    line: Vec<u8>,
    /// The offset at which the last complete line ended.
    pub offset: u64,
}

impl Lines {
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.reader.get_ref().sync_data()
    }
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(reader: R, offset: u64) -> Self {
        Self { reader, line: Vec::new(), offset }
    }

    /// Returns the next line, including its line break. A last line without one is not returned,
    /// because it is torn or still being written.
    pub(crate) fn read(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        self.reader.read_until(b'\n', &mut self.line)?;
        if !self.line.ends_with(b"\n") {
            return Ok(None);
        }
        self.offset += self.line.len() as u64;
        Ok(Some(&self.line))
    }

    /// Whether the segment ends with an incomplete line. Call this after reading all lines.
    pub(crate) fn is_torn(&self) -> bool {
        !self.line.is_empty()
    }
}
