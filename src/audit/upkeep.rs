//! The journal's background tasks, which sync, index and expire records.
//!
//! They sleep while nothing is recorded, except for an hourly expiry check if `keep` is set.

use std::{mem, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Index, Unwritable, limits::Limits, printable, record::Record, redact::Redactor,
    retention::Retention, writer::Writer,
};
use crate::store::State;

/// The delay between a write and the sync. Records should be on the disk within one second, and
/// this leaves half of that for the sync itself.
const SYNC_DELAY: Duration = Duration::from_millis(500);

const INDEX_DELAY: Duration = Duration::from_secs(5);

/// Above this rate, the gateway is busy and indexing is postponed.
const BUSY: f64 = 2_000.0;

/// Batches are small, because the allocator keeps the memory that a batch has used.
const BATCH_BYTES: u64 = 128 << 10;

/// A replica ships its records, which means indexing them in the shared store, after this delay
/// even if it is busy. The other replicas see a call only after that.
const SHIP_DELAY: Duration = Duration::from_millis(500);
const SHIP_AGAIN: Duration = Duration::from_secs(2);

/// How often an idle gateway with `keep` checks the clock and deletes what has expired.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

/// How long a stopping gateway may continue to ship and delete records.
const LAST_WORK: Duration = Duration::from_secs(10);

/// The state that a journal shares with its background tasks.
pub struct Shared {
    pub state: State,
    pub redactor: ArcSwap<Redactor>,
    pub writer: Mutex<Writer>,
    pub limits: Limits,
    pub to_sync: Notify,
    pub retention: tokio::sync::Mutex<Retention>,
}

impl Shared {
    /// Adds a record to the writer's buffer, and schedules a sync. Returns the record's number.
    pub fn append(&self, writer: &mut Writer, record: &Record) -> u64 {
        self.to_sync.notify_one();
        writer.append(record)
    }

    /// Appends a record and writes it to the file immediately.
    pub fn write(&self, record: &Record) -> Result<(), Unwritable> {
        let mut writer = self.writer.lock();
        self.append(&mut writer, record);
        writer.flush()
    }

    /// Writes the summaries of omitted records that are due, or every summary if `all` is set.
    pub fn write_summaries(&self, all: bool) {
        // While writes fail, keep counting: counts take less memory than buffered records.
        if !all && self.writer.lock().is_failing() {
            return;
        }
        let (summaries, redactor) =
            (self.limits.flood.lock().take_summaries(all), self.redactor.load());
        for ((kind, source), detail) in summaries {
            tracing::warn!("{kind}: {}", printable(&detail));
            if redactor.settings.enabled {
                // The writer logs a failure and tries again.
                let _ = self.write(&Record::event(kind, source.user(), &detail, &redactor));
            }
        }
        if self.limits.flood.lock().has_omitted() {
            self.to_sync.notify_one();
        }
    }

    pub async fn sync(&self) {
        let unsynced = {
            let mut writer = self.writer.lock();
            if writer.flush().is_err() {
                self.to_sync.notify_one();
            }
            writer.take_unsynced()
        };
        if let Ok(Err(error)) = spawn_blocking(|| unsynced.sync()).await {
            tracing::error!("cannot sync the audit log to disk: {error}");
        }
    }
}

/// The sync task and the index task. Dropping this aborts them.
pub struct Upkeep([AbortOnDropHandle<()>; 2]);

impl Upkeep {
    pub fn start(shared: &Arc<Shared>) -> Self {
        let to_index = Arc::new(Notify::new());
        let tasks = [
            tokio::spawn(keep_synced(shared.clone(), to_index.clone())),
            tokio::spawn(keep_indexed(shared.clone(), to_index)),
        ];
        Self(tasks.map(AbortOnDropHandle::new))
    }

    pub async fn stop(&self, shared: &Shared) {
        self.0.iter().for_each(AbortOnDropHandle::abort);
        shared.sync().await;
        let (index, deadline) = (Index::new(&shared.state), Instant::now() + LAST_WORK);
        if index.is_shared {
            let shipped = timeout_at(deadline, ship(&index)).await;
            if let Err(error) = shipped.context("it takes too long").flatten() {
                return tracing::error!(
                    "a part of the audit log is only in {}, until a gateway or `mcpbay audit` \
                     runs there again: {error:#}",
                    shared.state.dir().display()
                );
            }
        }
        if let Ok(Err(error)) = timeout_at(deadline, expire(shared, &index)).await {
            tracing::error!("{error:#}");
        }
    }
}

async fn keep_synced(shared: Arc<Shared>, to_index: Arc<Notify>) {
    loop {
        shared.to_sync.notified().await;
        sleep(SYNC_DELAY).await;
        shared.write_summaries(false);
        shared.sync().await;
        to_index.notify_one();
    }
}

async fn keep_indexed(shared: Arc<Shared>, to_index: Arc<Notify>) {
    let index = Index::new(&shared.state);
    let mut was_failing = false;
    loop {
        if shared.redactor.load().settings.keep.is_some() {
            let _ = timeout(EXPIRY_INTERVAL, to_index.notified()).await;
        } else {
            to_index.notified().await;
        }
        let result = tend(&shared, &index).await;
        match (&result, mem::replace(&mut was_failing, result.is_err())) {
            (Err(error), false) => tracing::warn!("{error:#}"),
            (Ok(()), true) => tracing::info!("the audit log can be indexed again"),
            _ => {}
        }
        if was_failing && index.is_shared {
            sleep(SHIP_AGAIN).await;
            to_index.notify_one();
        }
    }
}

async fn tend(shared: &Shared, index: &Index) -> Result<()> {
    // Expiry runs first and regardless of load, because a gateway may run only briefly.
    let expired = expire(shared, index).await;
    let load = Load::from_now(shared);
    sleep(if index.is_shared { SHIP_DELAY } else { INDEX_DELAY }).await;
    let indexed =
        if index.is_shared { ship(index).await } else { index_in_spare_time(index, load).await };
    indexed.and(expired)
}

async fn ship(index: &Index) -> Result<()> {
    index.catch_up(|_, _| {}).await
}

/// Indexes the backlog, and stops when the gateway becomes busy. The new records then trigger the
/// next attempt.
async fn index_in_spare_time(index: &Index, mut load: Load<'_>) -> Result<()> {
    if load.is_high() {
        return Ok(());
    }
    let mut backlog = index.backlog().await?;
    while !backlog.is_empty() {
        backlog = index.advance(backlog, BATCH_BYTES).await?;
        if load.is_high() {
            break;
        }
    }
    Ok(())
}

async fn expire(shared: &Shared, index: &Index) -> Result<()> {
    let Some(keep) = shared.redactor.load().settings.keep else { return Ok(()) };
    let mut retention = shared.retention.lock().await;
    retention
        .expire(shared, index, keep.0)
        .await
        .context("cannot finish deleting old audit records")
}

/// Measures the rate of new records since the previous check.
struct Load<'a> {
    shared: &'a Shared,
    since: Instant,
    records: u64,
}

impl<'a> Load<'a> {
    fn from_now(shared: &'a Shared) -> Self {
        Self { shared, since: Instant::now(), records: shared.writer.lock().appended() }
    }

    fn is_high(&mut self) -> bool {
        let before = mem::replace(self, Self::from_now(self.shared));
        (self.records - before.records) as f64 > BUSY * before.since.elapsed().as_secs_f64()
    }
}
