//! The journal's work in the background. While nothing is recorded there is none, and no timer.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Unwritable, record::Record, redact::Redactor, writer::Writer};
use crate::store::State;

/// Leaves the other half of a second for the sync itself.
const SYNC_DELAY: Duration = Duration::from_millis(500);

/// The part of a journal that its background tasks use too.
pub struct Shared {
    pub state: State,
    pub redactor: ArcSwap<Redactor>,
    pub writer: Mutex<Writer>,
    pub to_sync: Notify,
}

impl Shared {
    pub fn append(&self, writer: &mut Writer, record: &Record) -> u64 {
        self.to_sync.notify_one();
        writer.append(record)
    }

    pub fn write(&self, record: &Record) -> Result<(), Unwritable> {
        let mut writer = self.writer.lock();
        self.append(&mut writer, record);
        writer.flush()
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

pub struct Upkeep(AbortOnDropHandle<()>);

impl Upkeep {
    pub fn start(shared: &Arc<Shared>) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(keep_synced(shared.clone()))))
    }

    pub fn stop(&self) {
        self.0.abort();
    }
}

async fn keep_synced(shared: Arc<Shared>) {
    loop {
        shared.to_sync.notified().await;
        sleep(SYNC_DELAY).await;
        shared.sync().await;
    }
}
