//! Finds the parts of the journal that are not indexed yet, and indexes them in batches.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{Index, Progress, batch::Batch, copy, expiry};
use crate::{
    audit::{
        chain::Chain,
        segment::{Segment, utc_day},
    },
    store::Sql,
};

/// The batch size of a catch-up. Someone is waiting, so it uses more memory for fewer transactions.
const BATCH_BYTES: u64 = 16 << 20;

/// How far a segment has been indexed.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub bytes: u64,
    /// Whether the segment was read to its end after its writer had ended.
    pub is_closed: bool,
    /// The segment's position in the order in which segments were first indexed.
    pub arrival: i64,
}

/// The parts of segments that were not indexed yet when the backlog was created.
#[derive(Default)]
pub struct Backlog(VecDeque<Unread>);

/// The byte range of one segment that is still to be indexed.
struct Unread {
    segment: Segment,
    from: u64,
    to: u64,
    /// Whether the writer has ended, so that the segment cannot grow.
    writer_has_ended: bool,
    /// Whether this is the last segment of its writer.
    is_writers_last: bool,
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

    pub(in crate::audit) async fn backlog(&self) -> Result<Backlog> {
        let index = self.clone();
        self.database.read(move |sql| Backlog::find(sql, &index)).await
    }

    /// Indexes about `bytes` of the backlog in one transaction, and returns the rest.
    pub(in crate::audit) async fn advance(
        &self,
        mut backlog: Backlog,
        bytes: u64,
    ) -> Result<Backlog> {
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

    pub(in crate::audit) async fn indexed(&self) -> Result<BTreeMap<Segment, Mark>> {
        self.database.read(marks).await
    }
}

pub fn marks(sql: &Sql) -> Result<BTreeMap<Segment, Mark>> {
    let select = "SELECT name, bytes, closed, arrival FROM audit_segments";
    let marks = sql.collect(select, &[], |row| {
        let (segment, bytes) = (row.text()?.parse()?, row.number()?.try_into()?);
        Ok((segment, Mark { bytes, is_closed: row.number()? == 1, arrival: row.number()? }))
    });
    Ok(marks?.into_iter().collect())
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
        let (marks, mut segments) = (marks(sql)?, folder.segments()?);
        let expired =
            expiry::expired_among(sql, segments.iter().filter(|it| !marks.contains_key(it)))?;
        segments.retain(|segment| !expired.contains(segment));
        let last: HashMap<_, _> =
            segments.iter().map(|segment| (segment.writer, segment)).collect();
        let yesterday = utc_day(Timestamp::now()).yesterday()?;
        let mut backlog = Self::default();
        for &segment in &segments {
            let mark = marks.get(&segment).copied().unwrap_or_default();
            // A closed segment can still grow during its day, if someone removed its writer's lock.
            let may_have_grown = || segment.day >= yesterday || index.adopted.contains(&segment);
            if mark.is_closed && !(may_have_grown() && folder.size(&segment) > mark.bytes) {
                continue;
            }
            // The order matters: the size is final only if the writer ended before it was read.
            let writer_has_ended = !folder.is_alive(segment.writer)?;
            let (from, to) = (mark.bytes, folder.size(&segment));
            if from < to || writer_has_ended {
                let is_writers_last = *last[&segment.writer] == segment;
                backlog.0.push_back(Unread {
                    segment,
                    from,
                    to,
                    writer_has_ended,
                    is_writers_last,
                });
            }
        }
        Ok(backlog)
    }

    fn read(&mut self, sql: &Sql, index: &Index, mut budget: u64) -> Result<()> {
        let mut batch = Batch::default();
        while budget > 0
            && let Some(mut unread) = self.0.pop_front()
        {
            let Some(is_done) = unread.read(sql, index, &mut budget, &mut batch)? else {
                continue;
            };
            let is_closed = is_done && unread.writer_has_ended;
            let name = unread.segment.to_string();
            sql.execute(
                "INSERT INTO audit_segments
                 VALUES ($1, $2, $3, (SELECT COALESCE(MAX(arrival), 0) + 1 FROM audit_segments))
                 ON CONFLICT (name) DO UPDATE SET bytes = $2, closed = $3",
                &[name.into(), i64::try_from(unread.from)?.into(), i64::from(is_closed).into()],
            )?;
            if is_closed && unread.is_writers_last {
                batch.end_writer(unread.segment.writer);
                index.folder.release(unread.segment.writer);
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
        if stored.is_none() && !expiry::expired_among(sql, [&self.segment])?.is_empty() {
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
                && !Chain::new(index.key, &self.segment).continues_with(line)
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
