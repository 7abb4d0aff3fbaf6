//! Each user's share of the journal's disk.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::audit::segment::Space;

/// How many bytes a user may write before the free space is checked again.
const CHECK_EVERY_BYTES: u64 = 64 << 10;

/// After this time, the bytes that a user has written count half as much.
const HALF_LIFE: Duration = Duration::from_secs(24 * 3600);

/// How many bytes each user has written to the journal recently.
pub(crate) struct DiskShares {
    users: HashMap<Box<str>, DiskUsage>,
    last_halved: Instant,
}

#[derive(Default)]
struct DiskUsage {
    written: u64,
    /// While `written` is below this, the user is known to be within their share.
    checked_up_to: u64,
}

impl Default for DiskShares {
    fn default() -> Self {
        Self { users: HashMap::new(), last_halved: Instant::now() }
    }
}

impl DiskShares {
    /// Charges `bytes` to `user`. Returns `false`, and charges nothing, if the user has used up
    /// their share of the `space`.
    pub(crate) fn take(
        &mut self,
        user: &str,
        bytes: u64,
        space: impl FnOnce() -> Option<Space>,
    ) -> bool {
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
    pub(crate) fn add(&mut self, user: &str, bytes: u64) {
        self.users.entry(user.into()).or_default().written += bytes;
    }

    fn decay(&mut self) {
        while self.last_halved.elapsed() >= HALF_LIFE {
            self.last_halved += HALF_LIFE;
            self.users.retain(|_, usage| {
                *usage = DiskUsage { written: usage.written / 2, checked_up_to: 0 };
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
        let mut shares = DiskShares::default();
        assert!(shares.take("ann", 3 << 30, disk(9)));
        assert!(!shares.take("ann", 1, disk(9)) && shares.take("bob", 1, disk(9)));
        assert!(shares.take("ann", CHECK_EVERY_BYTES, disk(50)));
        assert!(!shares.take("ann", 1, disk(9)));
        tokio::time::advance(HALF_LIFE).await;
        assert!(shares.take("ann", 1, disk(9)));
    }
}
