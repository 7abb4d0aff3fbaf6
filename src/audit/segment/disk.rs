//! The free space on the journal's disk, and the limits that follow from it.

use std::{io, path::Path};

/// With less free space than this, the gateway is not ready. It is also a user's minimum share.
const MIN_FREE_BYTES: u64 = 256 << 10;

const MAX_RESERVED_BYTES: u64 = 1 << 30;

/// The free and total size of a file system, in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Space {
    pub available: u64,
    pub total: u64,
}

impl Space {
    /// Returns `None` if the file system does not report its size.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        let disk = fs4::statvfs(path).ok().filter(|disk| disk.total_space() > 0)?;
        Some(Self { available: disk.available_space(), total: disk.total_space() })
    }

    /// The size of the last part of the disk, which is given out slowly so that light users can
    /// continue.
    fn reserve(self) -> u64 {
        (self.total / 4).min(MAX_RESERVED_BYTES)
    }

    /// The maximum number of bytes that one user may have written recently. It shrinks as the disk
    /// fills, so the heaviest writer reaches it first.
    pub(crate) fn share(self) -> u64 {
        let above_reserve = self.available.saturating_sub(self.reserve());
        (above_reserve / 4).max(self.available / 16).max(MIN_FREE_BYTES)
    }

    /// Whether the next `batch` bytes of a `backlog` can be indexed and still leave space for
    /// calls.
    pub(crate) fn has_room_to_index(self, batch: u64, backlog: u64) -> bool {
        // A transaction needs space twice: in the database and in its write-ahead log.
        self.available > 3 * batch.min(backlog) + self.reserve().min(8 * backlog)
    }
}

/// Whether new files can be written in `folder`. The check writes nothing.
pub(crate) fn can_write_in(folder: &Path) -> bool {
    Space::at(folder).is_none_or(|space| space.available >= MIN_FREE_BYTES)
        && can_create_in(folder).unwrap_or(false)
}

#[cfg(unix)]
fn can_create_in(folder: &Path) -> io::Result<bool> {
    use rustix::fs::{Access, access, statvfs};
    access(folder, Access::WRITE_OK | Access::EXEC_OK)?;
    // A writer needs two inodes, for a segment and a lock. Some file systems report no inode count.
    let disk = statvfs(folder)?;
    Ok(disk.f_files == 0 || disk.f_favail >= 2)
}

#[cfg(not(unix))]
fn can_create_in(folder: &Path) -> io::Result<bool> {
    Ok(folder.metadata()?.is_dir())
}
