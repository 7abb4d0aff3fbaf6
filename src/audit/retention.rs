//! Deletes the days that are older than `keep`, from the index and from the folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use jiff::{Timestamp, civil::Date};
use serde::Deserialize;
use tokio::{task::spawn_blocking, time::Instant};

use super::{
    Index, age,
    record::Record,
    segment::{LAST_PER_WRITER_NUMBER, Segment, utc_day},
    upkeep::Shared,
};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// What an `expiry` record says is gone with good reason.
#[derive(Clone, Copy, PartialEq, Deserialize)]
pub struct Expiry {
    pub before: Date,
    /// The highest number that has been deleted, so that the record excuses no later segment.
    /// Release 0.1.0 wrote none.
    pub last: Option<u32>,
}

impl Expiry {
    pub fn covers(&self, segment: &Segment) -> bool {
        segment.day < self.before && segment.number <= self.last.unwrap_or(LAST_PER_WRITER_NUMBER)
    }
}

/// What one gateway remembers between its attempts.
#[derive(Default)]
pub struct Retention {
    /// For each day, the position of its last segment and since when that has been so.
    days: BTreeMap<Date, (i64, Instant)>,
    recorded: Option<Expiry>,
}

impl Retention {
    /// A lone gateway touches the index only if there is something to delete.
    pub async fn expire(&mut self, shared: &Shared, index: &Index, keep: Duration) -> Result<()> {
        let now = Timestamp::now();
        let before = utc_day(now.checked_sub(keep)?);
        let folder = index.folder.clone();
        let files = spawn_blocking(move || folder.segments()).await??;
        // Each machine numbers its own segments, so replicas go by the order of arrival.
        let positions: BTreeMap<_, _> = if index.is_shared {
            index.indexed().await?.into_iter().map(|(it, mark)| (it, mark.arrival)).collect()
        } else {
            files.iter().map(|&it| (it, it.position().into())).collect()
        };
        self.observe(&positions);

        let old_days = self.old_days(before, utc_day(now), keep);
        let mut expired: BTreeSet<_> =
            positions.keys().filter(|it| old_days.contains(&it.day)).copied().collect();
        // Another replica may have expired segments of this machine.
        let unlisted: Vec<_> =
            files.into_iter().filter(|it| it.day < before && !positions.contains_key(it)).collect();
        if !unlisted.is_empty() {
            expired.extend(index.expired_among(unlisted).await?);
        }
        self.delete(shared, index, expired).await
    }

    fn observe(&mut self, positions: &BTreeMap<Segment, i64>) {
        let mut last = BTreeMap::new();
        for (segment, &position) in positions {
            let highest = last.entry(segment.day).or_insert(position);
            *highest = position.max(*highest);
        }
        self.days.retain(|day, (position, _)| last.get(day) == Some(position));
        for (day, position) in last {
            self.days.entry(day).or_insert((position, Instant::now()));
        }
    }

    /// The days `before` that date for whose age there is evidence besides the date.
    fn old_days(&self, before: Date, today: Date, keep: Duration) -> BTreeSet<Date> {
        let mut written: Vec<_> = self.days.keys().copied().collect();
        written.sort_by_key(|day| self.days[day].0);
        written.push(today);
        let keep_days = keep.as_secs().div_ceil(DAY.as_secs()).cast_signed();
        let is_old = |&(at, day): &(usize, &Date)| {
            *day < before
                && (self.days[day].1.elapsed() > keep + DAY
                    || age::is_older_than(keep_days, *day, &written[at + 1..]))
        };
        written.iter().enumerate().filter(is_old).map(|(_, day)| *day).collect()
    }

    async fn delete(
        &mut self,
        shared: &Shared,
        index: &Index,
        mut expired: BTreeSet<Segment>,
    ) -> Result<()> {
        let Some(last_day) = expired.iter().map(|it| it.day).max() else { return Ok(()) };
        let last =
            expired.iter().map(|it| it.number).fold(index.last_expired_number().await?, u32::max);
        let expiry = Expiry { before: last_day.tomorrow()?, last: Some(last) };
        // First, so that no crash leaves segments missing without a reason on record.
        if self.recorded != Some(expiry) {
            shared.write(&Record::expiry(expiry.before, last))?;
            self.recorded = Some(expiry);
        }
        shared.sync().await;
        if index.is_shared {
            index.catch_up(|_, _| {}).await?;
        } else {
            // The index may still know segments that someone has deleted by hand.
            let is_gone = |it: &Segment| expiry.covers(it) && !index.folder.path(it).exists();
            expired.extend(index.indexed().await?.into_keys().filter(is_gone));
        }

        let mut by_day = BTreeMap::<_, Vec<_>>::new();
        expired
            .into_iter()
            .for_each(|segment| by_day.entry(segment.day).or_default().push(segment));
        for (day, segments) in by_day {
            index.forget(day, segments.clone()).await?;
            let folder = index.folder.clone();
            spawn_blocking(move || segments.iter().try_for_each(|it| folder.delete(it))).await??;
        }
        Ok(())
    }
}
