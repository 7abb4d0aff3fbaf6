//! The writer and the settings, which the journal and its background tasks both use.

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::spawn_blocking};

use crate::{
    audit::{
        limits::WriteLimits,
        redact::Redactor,
        segment::{Record, Unwritable, Writer},
    },
    escape::printable,
    store::State,
};

/// The state that a journal shares with its background tasks.
pub(crate) struct Shared {
    pub state: State,
    pub redactor: ArcSwap<Redactor>,
    pub writer: Mutex<Writer>,
    pub limits: WriteLimits,
    pub sync_needed: Notify,
}

impl Shared {
    /// Adds a record to the writer's buffer, and schedules a sync. Returns the record's number.
    pub(crate) fn append(&self, writer: &mut Writer, record: &Record) -> u64 {
        self.sync_needed.notify_one();
        writer.append(record)
    }

    /// Appends a record and writes it to the file immediately.
    pub(crate) fn write(&self, record: &Record) -> Result<(), Unwritable> {
        let mut writer = self.writer.lock();
        self.append(&mut writer, record);
        writer.flush()
    }

    /// Writes the summaries of omitted records that are due, or every summary if `all` is set.
    pub(crate) fn write_summaries(&self, all: bool) {
        // While writes fail, keep counting: counts take less memory than buffered records.
        if !all && self.writer.lock().is_failing() {
            return;
        }
        let summaries = self.limits.rates.lock().take_summaries(all);
        let redactor = self.redactor.load();
        for ((kind, source), detail) in summaries {
            tracing::warn!("{kind}: {}", printable(&detail));
            if redactor.settings.enabled {
                // The writer logs a failure and tries again.
                let _ = self.write(&Record::event(kind, source.user(), &detail, &redactor));
            }
        }
        if self.limits.rates.lock().has_omitted() {
            self.sync_needed.notify_one();
        }
    }

    pub(crate) async fn sync(&self) {
        let unsynced = {
            let mut writer = self.writer.lock();
            if writer.flush().is_err() {
                self.sync_needed.notify_one();
            }
            writer.take_unsynced()
        };
        if let Ok(Err(error)) = spawn_blocking(|| unsynced.sync()).await {
            tracing::error!("cannot sync the audit log to disk: {error}");
        }
    }
}
