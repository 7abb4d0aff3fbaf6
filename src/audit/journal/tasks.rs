//! The journal's background tasks, which sync, index and expire records.
//!
//! The tasks sleep while nothing is recorded, except for an hourly expiry check if `keep` is set.

use std::{mem, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Retention, Shared};
use crate::audit::Index;

/// The delay between a write and the sync. Records should be on the disk within one second, and
/// this leaves half of that for the sync itself.
const SYNC_DELAY: Duration = Duration::from_millis(500);

const INDEX_DELAY: Duration = Duration::from_secs(5);

/// Above this many records a second, the gateway is busy and indexing is postponed.
const BUSY_RATE: f64 = 2_000.0;

/// Batches are small, because the allocator keeps the memory that a batch has used.
const BATCH_BYTES: u64 = 128 << 10;

/// A replica ships its records, which means indexing them in the shared store, after this delay
/// even if it is busy. The other replicas see a call only after that.
const SHIP_DELAY: Duration = Duration::from_millis(500);
const SHIP_RETRY_DELAY: Duration = Duration::from_secs(2);

/// How often an idle gateway with `keep` checks the clock and deletes what has expired.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

/// How long a stopping gateway may continue to ship and delete records.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// The sync task and the index task. Dropping this aborts them.
pub(crate) struct BackgroundTasks([AbortOnDropHandle<()>; 2]);

impl BackgroundTasks {
    pub(crate) fn start(shared: &Arc<Shared>, retention: &Arc<Mutex<Retention>>) -> Self {
        let index_needed = Arc::new(Notify::new());
        let tasks = [
            tokio::spawn(sync_loop(shared.clone(), index_needed.clone())),
            tokio::spawn(index_loop(shared.clone(), retention.clone(), index_needed)),
        ];
        Self(tasks.map(AbortOnDropHandle::new))
    }

    pub(crate) async fn stop(&self, shared: &Shared, retention: &Mutex<Retention>) {
        self.0.iter().for_each(AbortOnDropHandle::abort);
        shared.sync().await;
        let (index, deadline) = (Index::new(&shared.state), Instant::now() + SHUTDOWN_TIMEOUT);
        if index.is_shared {
            let shipped = timeout_at(deadline, index.catch_up(|_, _| {})).await;
            if let Err(error) = shipped.context("it takes too long").flatten() {
                return tracing::error!(
                    "a part of the audit log is only in {}, until a gateway or `mcpbay audit` \
                     runs there again: {error:#}",
                    shared.state.dir().display()
                );
            }
        }
        if let Ok(Err(error)) = timeout_at(deadline, expire(retention, &index)).await {
            tracing::error!("{error:#}");
        }
    }
}

async fn sync_loop(shared: Arc<Shared>, index_needed: Arc<Notify>) {
    loop {
        shared.sync_needed.notified().await;
        sleep(SYNC_DELAY).await;
        shared.write_summaries(false);
        shared.sync().await;
        index_needed.notify_one();
    }
}

async fn index_loop(shared: Arc<Shared>, retention: Arc<Mutex<Retention>>, needed: Arc<Notify>) {
    let index = Index::new(&shared.state);
    let mut was_failing = false;
    loop {
        if shared.redactor.load().settings.keep.is_some() {
            let _ = timeout(EXPIRY_INTERVAL, needed.notified()).await;
        } else {
            needed.notified().await;
        }
        // Expiry runs first and regardless of load, because a gateway may run only briefly.
        let expired = expire(&retention, &index).await;
        let result = index_after_delay(&shared, &index).await.and(expired);
        match (&result, mem::replace(&mut was_failing, result.is_err())) {
            (Err(error), false) => tracing::warn!("{error:#}"),
            (Ok(()), true) => tracing::info!("the audit log can be indexed again"),
            _ => {}
        }
        if was_failing && index.is_shared {
            sleep(SHIP_RETRY_DELAY).await;
            needed.notify_one();
        }
    }
}

/// Indexes new records. Without replicas, it stops when the gateway is busy, and the new records
/// then trigger the next attempt.
async fn index_after_delay(shared: &Shared, index: &Index) -> Result<()> {
    if index.is_shared {
        sleep(SHIP_DELAY).await;
        return index.catch_up(|_, _| {}).await;
    }
    let mut load = Load::from_now(shared);
    sleep(INDEX_DELAY).await;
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

async fn expire(retention: &Mutex<Retention>, index: &Index) -> Result<()> {
    retention.lock().await.expire(index).await.context("cannot finish deleting old audit records")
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
        (self.records - before.records) as f64 > BUSY_RATE * before.since.elapsed().as_secs_f64()
    }
}
