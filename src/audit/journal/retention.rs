//! Deletes the days that are older than `keep`, from the index and from the folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::{
    Shared,
    age::{self, ClockMonitor},
};
use crate::audit::{
    Index,
    segment::{Expiry, Record, Segment, start_of, utc_day},
};

/// Deletes expired segments, and keeps the state that one gateway needs between checks.
pub(crate) struct Retention {
    shared: Arc<Shared>,
    clock: Option<ClockMonitor>,
    /// The last `expiry` record that was written, so that a retry does not repeat it.
    recorded: Option<Expiry>,
}

impl Retention {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, clock: None, recorded: None }
    }

    /// Deletes what is older than `keep`, measured from a trusted date. Without replicas, the index
    /// is used only if there is something to delete.
    pub(crate) async fn expire(&mut self, index: &Index) -> Result<()> {
        let Some(keep) = self.shared.redactor.load().settings.keep else { return Ok(()) };
        let today = utc_day(Timestamp::now());
        let (files, positions) = index.files_and_positions().await?;
        let mut log: Vec<_> = positions.iter().map(|(it, &position)| (position, it.day)).collect();
        log.sort();
        let clock = self.clock.get_or_insert_with(|| ClockMonitor::start(&log, today));
        let trusted = clock.observe(&log, today).max(age::date_by_log(&log, today));
        let Some(trusted) = trusted else { return Ok(()) };
        let before = utc_day(start_of(trusted).checked_sub(keep.0)?);

        let days = age::expired_days(&log, before, today);
        let mut expired: BTreeSet<_> =
            positions.keys().filter(|it| days.contains(&it.day)).copied().collect();
        // Another replica may have expired segments of this machine.
        let unlisted: Vec<_> =
            files.into_iter().filter(|it| it.day < before && !positions.contains_key(it)).collect();
        if !unlisted.is_empty() {
            expired.extend(index.expired_among(unlisted).await?);
        }
        self.delete(index, expired).await
    }

    /// Deletes the `expired` segments, which must include all segments of each of their days.
    pub(crate) async fn delete(&mut self, index: &Index, expired: BTreeSet<Segment>) -> Result<()> {
        let Some(last_day) = expired.iter().map(|it| it.day).max() else { return Ok(()) };
        // Each replica has its own numbers, so higher ones may have been deleted earlier.
        let earlier = if index.is_shared { index.last_expired_number().await? } else { 0 };
        let last = expired.iter().map(|it| it.number).fold(earlier, u32::max);
        let expiry = Expiry { before: last_day.tomorrow()?, last: Some(last) };
        // The record is written first, so that after a crash no segment is missing without one.
        if self.recorded != Some(expiry) {
            self.shared.write(&Record::expiry(expiry.before, last))?;
            self.recorded = Some(expiry);
        }
        self.shared.sync().await;

        let removed = unindex(index, expiry, expired.clone()).await;
        // Without replicas, the files are deleted even if the index failed. The next expiry or a
        // rebuild corrects the index.
        if removed.is_ok() || !index.is_shared {
            let folder = index.folder.clone();
            spawn_blocking(move || expired.iter().try_for_each(|it| folder.delete(it))).await??;
        }
        removed
    }
}

/// Removes the `expired` segments from the index, one day at a time.
async fn unindex(index: &Index, expiry: Expiry, mut expired: BTreeSet<Segment>) -> Result<()> {
    if index.is_shared {
        index.catch_up(|_, _| {}).await?;
    } else {
        // The index may still list segments whose files were deleted while it was unavailable.
        let is_gone = |it: &Segment| expiry.covers(it) && !index.folder.path(it).exists();
        expired.extend(index.indexed().await?.into_keys().filter(is_gone));
    }
    let mut by_day = BTreeMap::<_, Vec<_>>::new();
    expired.into_iter().for_each(|segment| by_day.entry(segment.day).or_default().push(segment));
    for (day, segments) in by_day {
        index.expire(day, segments).await?;
    }
    Ok(())
}

impl Index {
    /// Returns the segments of the days that are older than `age`. It trusts the system clock.
    pub async fn older_than(&self, age: Duration) -> Result<BTreeSet<Segment>> {
        let before = utc_day(Timestamp::now().checked_sub(age)?);
        let (files, positions) = self.files_and_positions().await?;
        Ok(files.into_iter().chain(positions.into_keys()).filter(|it| it.day < before).collect())
    }

    /// Returns this machine's segments, and the position in the order of writing of every segment
    /// in the whole log.
    async fn files_and_positions(&self) -> Result<(Vec<Segment>, BTreeMap<Segment, i64>)> {
        let folder = self.folder.clone();
        let files = spawn_blocking(move || folder.segments()).await??;
        // Each machine numbers its own segments, so replicas use the order of first indexing.
        let positions = if self.is_shared {
            self.indexed().await?.into_iter().map(|(it, stored)| (it, stored.arrival)).collect()
        } else {
            files.iter().map(|&it| (it, it.position().into())).collect()
        };
        Ok((files, positions))
    }
}
