//! Finds the parts of the journal that are not indexed yet, and indexes them in batches.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{
    Index, Progress,
    batch::Batch,
    copy,
    segments::{Checkpoint, checkpoints, expired_among},
};
use crate::{
    audit::segment::{Chain, Segment, utc_day},
    store::Sql,
};

/// The batch size of a catch-up. Someone is waiting, so it uses more memory for fewer transactions.
const BATCH_BYTES: u64 = 16 << 20;

/// The parts of segments that were not indexed yet when the backlog was created.
#[derive(Default)]
pub struct Backlog(VecDeque<Unread>);

/// The byte range of one segment that is still to be indexed.
struct Unread {
    segment: Segment,
    from: u64,
    to: u64,
    /// Whether the writer has ended, so that the segment cannot grow.
    writer_ended: bool,
    /// Whether this is the last segment of its writer.
    is_last: bool,
}

impl Index {
    /// Indexes everything that is in the journal now.
    pub async fn catch_up(&self, progress: impl Progress) -> Result<()> {
        let mut backlog = self.backlog().await?;
        let total = backlog.bytes();
        while !backlog.is_empty() {
            backlog = self.advance(backlog, BATCH_BYTES).await?;
            progress(total - backlog.bytes(), total);
        }
        Ok(())
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        let index = self.clone();
        self.database.read(move |sql| Backlog::find(sql, &index)).await
    }

    /// Indexes about `bytes` of the backlog in one transaction, and returns the rest.
    pub async fn advance(&self, mut backlog: Backlog, bytes: u64) -> Result<Backlog> {
        let space = self.folder.space().filter(|_| !self.is_shared);
        ensure!(
            space.is_none_or(|space| space.has_room_to_index(bytes, backlog.bytes())),
            "the disk of {} is too full to index the audit log; free some space there",
            self.folder.dir().display()
        );
        let index = self.clone();
        let advance = move |sql: &Sql| backlog.read(sql, &index, bytes).map(|()| backlog);
        self.database.write(advance).await.context("cannot index the audit log")
    }
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn bytes(&self) -> u64 {
        self.0.iter().map(|unread| unread.to.saturating_sub(unread.from)).sum()
    }

    fn find(sql: &Sql, index: &Index) -> Result<Self> {
        let folder = &index.folder;
        let (indexed, mut segments) = (checkpoints(sql)?, folder.segments()?);
        let expired = expired_among(sql, segments.iter().filter(|it| !indexed.contains_key(it)))?;
        segments.retain(|segment| !expired.contains(segment));
        let last: HashMap<_, _> =
            segments.iter().map(|segment| (segment.writer, segment)).collect();
        let yesterday = utc_day(Timestamp::now()).yesterday()?;
        let mut backlog = Self::default();
        for &segment in &segments {
            let Checkpoint { bytes: from, is_closed, .. } =
                indexed.get(&segment).copied().unwrap_or_default();
            // A closed segment can still grow during its day, if someone removed its writer's lock.
            let may_have_grown = || segment.day >= yesterday || index.adopted.contains(&segment);
            if is_closed && !(may_have_grown() && folder.size(&segment) > from) {
                continue;
            }
            // The order matters: the size is final only if the writer ended before it was read.
            let writer_ended = !folder.is_alive(segment.writer)?;
            let to = folder.size(&segment);
            if from < to || writer_ended {
                let is_last = *last[&segment.writer] == segment;
                backlog.0.push_back(Unread { segment, from, to, writer_ended, is_last });
            }
        }
        Ok(backlog)
    }

    fn read(&mut self, sql: &Sql, index: &Index, mut budget: u64) -> Result<()> {
        let mut batch = Batch::default();
        while budget > 0
            && let Some(mut unread) = self.0.pop_front()
        {
            let read = unread.read(sql, index, &mut budget, &mut batch)?;
            let Some(is_done) = read else { continue };
            let is_closed = is_done && unread.writer_ended;
            let name = unread.segment.to_string();
            sql.execute(
                "INSERT INTO audit_segments (name, bytes, closed, arrival)
                 VALUES ($1, $2, $3, (SELECT COALESCE(MAX(arrival), 0) + 1 FROM audit_segments))
                 ON CONFLICT (name) DO UPDATE SET bytes = $2, closed = $3",
                &[name.into(), i64::try_from(unread.from)?.into(), i64::from(is_closed).into()],
            )?;
            if is_closed && unread.is_last {
                batch.end_writer(unread.segment.writer);
                index.folder.remove_lock(unread.segment.writer);
            }
            if !is_done {
                self.0.push_front(unread);
            }
        }
        batch.store(sql)
    }
}

impl Unread {
    /// Adds lines to `batch` until the `budget` of bytes is used. Returns whether it reached the
    /// end, or `None` if the segment no longer exists.
    fn read(
        &mut self,
        sql: &Sql,
        index: &Index,
        budget: &mut u64,
        batch: &mut Batch,
    ) -> Result<Option<bool>> {
        // Another gateway may have indexed more of this segment in the meantime.
        let name = [self.segment.to_string().into()];
        let stored = sql.number("SELECT bytes FROM audit_segments WHERE name = $1", &name)?;
        if stored.is_none() && !expired_among(sql, [&self.segment])?.is_empty() {
            return Ok(None);
        }
        self.from = stored.unwrap_or(0).try_into()?;
        let Some(mut lines) = index.folder.read(&self.segment, self.from)? else { return Ok(None) };
        let (start, mut copied) = (self.from, Vec::new());
        while *budget > 0 && self.from < self.to {
            let Some(line) = lines.read()? else { break };
            // Other replicas could not verify a segment under another key, so it is skipped until
            // `mcpbay key repair` adopts and ships it.
            if index.is_shared
                && !index.adopted.contains(&self.segment)
                && self.from == 0
                && !Chain::new(index.folder.key(), &self.segment).continues_with(line)
            {
                break;
            }
            batch.add(line, &self.segment, self.from);
            if index.is_shared {
                copied.extend_from_slice(line);
            }
            *budget = budget.saturating_sub(line.len() as u64);
            self.from = lines.offset;
        }
        // Without this sync, a power failure could leave the index ahead of the journal, and the
        // segment would look truncated.
        lines.sync()?;
        if !copied.is_empty() {
            copy::append(sql, &self.segment, start, copied)?;
        }
        Ok(Some(*budget > 0))
    }
}
