//! The journal's folder: its segments, and the locks that show which writers are alive.

use std::{
    cmp::Ordering,
    fmt,
    fs::{self, File, TryLockError},
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::PathBuf,
    str::FromStr,
};

use jiff::{Timestamp, civil::Date, tz::Offset};

use super::disk::{self, Space};
use crate::store::State;

const FOLDER: &str = "audit";

/// Numbers above this count through the whole folder. Lower ones are from release 0.1.0, in which
/// each writer counted from one.
pub const LAST_PER_WRITER_NUMBER: u32 = 10_000;

/// One file of the journal: `2027-01-31.5f3a9c0e12b47d68.10001.jsonl`.
///
/// The segments of a folder sort in the order in which they were begun, whatever the clock said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Segment {
    /// The UTC day of its records, so that old days can be deleted whole.
    pub day: Date,
    pub writer: WriterId,
    pub number: u32,
}

impl Segment {
    /// Its place in the order of writing. Segments with per-writer numbers share the first place.
    pub fn position(&self) -> u32 {
        self.number.max(LAST_PER_WRITER_NUMBER)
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

/// Different for each run of a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriterId(pub u64);

impl WriterId {
    pub fn new(time: Timestamp, random: u64) -> Self {
        Self((time.as_millisecond() as u64) << 20 | random >> 44)
    }
}

pub fn utc_day(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub fn start_of(day: Date) -> Timestamp {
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

#[derive(Clone)]
pub struct Folder(State);

impl Folder {
    pub fn of(state: &State) -> Self {
        Self(state.clone())
    }

    pub fn dir(&self) -> PathBuf {
        self.0.dir().join(FOLDER)
    }

    pub fn path(&self, segment: &Segment) -> PathBuf {
        self.dir().join(segment.to_string())
    }

    /// In the order in which they were begun.
    pub fn segments(&self) -> io::Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for entry in if_found(fs::read_dir(self.dir()))?.into_iter().flatten() {
            segments
                .extend(entry?.file_name().to_str().and_then(|name| name.parse::<Segment>().ok()));
        }
        segments.sort();
        Ok(segments)
    }

    /// The segment that was begun last.
    pub fn newest(&self) -> Option<Segment> {
        self.segments().ok()?.pop()
    }

    /// Whether the state folder has noted this key as its only one.
    pub fn has_sole_key(&self) -> bool {
        self.0.master_key().is_noted_in(self.0.dir())
    }

    pub fn space(&self) -> Option<Space> {
        Space::at(self.0.dir())
    }

    /// Whether a new segment could be written, as far as can be told without writing.
    pub fn seems_writable(&self) -> bool {
        let dir = self.dir();
        disk::can_write_in(if dir.exists() { &dir } else { self.0.dir() })
    }

    pub fn create(&self, segment: &Segment) -> io::Result<File> {
        self.0.folder(FOLDER)?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.append(true).create_new(true).open(self.path(segment))
    }

    /// None if it is gone, as it may be at any time once it has expired.
    pub fn read(&self, segment: &Segment, offset: u64) -> io::Result<Option<Lines>> {
        // Windows syncs only a file that is open for writing.
        let file = File::options().read(true).append(cfg!(windows)).open(self.path(segment));
        let Some(mut file) = if_found(file)? else { return Ok(None) };
        file.seek(SeekFrom::Start(offset))?;
        Ok(Some(Lines::new(BufReader::with_capacity(64 << 10, file), offset)))
    }

    pub fn size(&self, segment: &Segment) -> u64 {
        fs::metadata(self.path(segment)).map_or(0, |file| file.len())
    }

    pub fn delete(&self, segment: &Segment) -> io::Result<()> {
        if_found(fs::remove_file(self.path(segment))).map(drop)
    }

    /// Shows `writer` to be alive until the file is closed, however its process ends.
    ///
    /// The lock has a file of its own, because on Windows it would keep readers from a segment.
    pub fn claim(&self, writer: WriterId) -> io::Result<File> {
        self.0.folder(FOLDER)?;
        let lock = File::create(self.lock_path(writer))?;
        lock.lock().map(|()| lock)
    }

    pub fn is_alive(&self, writer: WriterId) -> io::Result<bool> {
        match if_found(File::open(self.lock_path(writer)))?.map(|lock| lock.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(error),
        }
    }

    /// Removes the lock of a writer that has ended. One left behind does no harm.
    pub fn release(&self, writer: WriterId) {
        let _ = fs::remove_file(self.lock_path(writer));
    }

    fn lock_path(&self, writer: WriterId) -> PathBuf {
        self.dir().join(format!(".{:016x}.lock", writer.0))
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The whole lines of a segment.
pub struct Lines<R = BufReader<File>> {
    reader: R,
    line: Vec<u8>,
    /// Where the last whole line ended.
    pub offset: u64,
}

impl Lines {
    pub fn sync(&self) -> io::Result<()> {
        self.reader.get_ref().sync_data()
    }
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R, offset: u64) -> Self {
        Self { reader, line: Vec::new(), offset }
    }

    /// With its line break. A last line that lacks one is torn, or still being written.
    pub fn read(&mut self) -> io::Result<Option<&[u8]>> {
        self.line.clear();
        self.reader.read_until(b'\n', &mut self.line)?;
        if !self.line.ends_with(b"\n") {
            return Ok(None);
        }
        self.offset += self.line.len() as u64;
        Ok(Some(&self.line))
    }

    /// Whether anything followed the last whole line, once all were read.
    pub fn is_torn(&self) -> bool {
        !self.line.is_empty()
    }
}
