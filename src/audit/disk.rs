//! The free space on the journal's disk, and the limits that follow from it.

use std::{collections::HashMap, io, path::Path, time::Duration};

use tokio::time::Instant;

/// With less free space than this, the gateway is not ready. It is also a user's minimum share.
const LEAST_BYTES: u64 = 256 << 10;

const MOST_RESERVED_BYTES: u64 = 1 << 30;

/// How many bytes a user may write before the free space is checked again.
const CHECK_EVERY_BYTES: u64 = 64 << 10;

/// After this time, the bytes that a user has written count half as much.
const HALF_LIFE: Duration = Duration::from_secs(24 * 3600);

/// The free and total size of a file system, in bytes.
#[derive(Clone, Copy)]
pub struct Space {
    available: u64,
    total: u64,
}

impl Space {
    /// Returns `None` if the file system does not report its size.
    pub fn at(path: &Path) -> Option<Self> {
        let disk = fs4::statvfs(path).ok().filter(|disk| disk.total_space() > 0)?;
        Some(Self { available: disk.available_space(), total: disk.total_space() })
    }

    /// The size of the last part of the disk, which is given out slowly so that light users can
    /// continue.
    fn reserve(self) -> u64 {
        (self.total / 4).min(MOST_RESERVED_BYTES)
    }

    /// The maximum number of bytes that one user may have written recently. It shrinks as the disk
    /// fills, so the heaviest writer reaches it first.
    fn share(self) -> u64 {
        let above_reserve = self.available.saturating_sub(self.reserve());
        (above_reserve / 4).max(self.available / 16).max(LEAST_BYTES)
    }

    /// Whether the next `batch` bytes of a `backlog` can be indexed and still leave space for
    /// calls.
    pub fn has_room_to_index(self, batch: u64, backlog: u64) -> bool {
        // A transaction needs space twice: in the database and in its write-ahead log.
        self.available > 3 * batch.min(backlog) + self.reserve().min(8 * backlog)
    }
}

/// Whether new files can be written in `folder`. The check writes nothing.
pub fn can_write_in(folder: &Path) -> bool {
    Space::at(folder).is_none_or(|space| space.available >= LEAST_BYTES)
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

/// How many bytes each user has written to the journal recently.
pub struct Shares {
    users: HashMap<Box<str>, Usage>,
    halved: Instant,
}

#[derive(Default)]
struct Usage {
    written: u64,
    /// While `written` is below this, the user is known to be within their share.
    checked_up_to: u64,
}

impl Default for Shares {
    fn default() -> Self {
        Self { users: HashMap::new(), halved: Instant::now() }
    }
}

impl Shares {
    /// Charges `bytes` to `user`. Returns `false`, and charges nothing, if the user has used up
    /// their share of the `space`.
    pub fn take(&mut self, user: &str, bytes: u64, space: impl FnOnce() -> Option<Space>) -> bool {
        if let Some(usage) = self.users.get_mut(user).filter(|it| it.written < it.checked_up_to) {
            usage.written += bytes;
            return true;
        }
        self.decay();
        let share = space().map_or(u64::MAX, Space::share);
        let usage = self.users.entry(user.into()).or_default();
        usage.checked_up_to = share.min(usage.written + CHECK_EVERY_BYTES);
        let is_within = usage.written < share;
        usage.written += if is_within { bytes } else { 0 };
        is_within
    }

    /// Charges `bytes` to `user`, even if their share is used up.
    pub fn add(&mut self, user: &str, bytes: u64) {
        self.users.entry(user.into()).or_default().written += bytes;
    }

    fn decay(&mut self) {
        while self.halved.elapsed() >= HALF_LIFE {
            self.halved += HALF_LIFE;
            self.users.retain(|_, usage| {
                *usage = Usage { written: usage.written / 2, checked_up_to: 0 };
                usage.written > 0
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_share_comes_back_with_time_or_with_room() {
        let disk =
            |available: u64| move || Some(Space { available: available << 30, total: 100 << 30 });
        let mut shares = Shares::default();
        assert!(shares.take("ann", 3 << 30, disk(9)));
        assert!(!shares.take("ann", 1, disk(9)) && shares.take("bob", 1, disk(9)));
        assert!(shares.take("ann", CHECK_EVERY_BYTES, disk(50)));
        assert!(!shares.take("ann", 1, disk(9)));
        tokio::time::advance(HALF_LIFE).await;
        assert!(shares.take("ann", 1, disk(9)));
    }
}
