//! What the gateway calls to put things on record.
//!
//! A record is written by the task that made it, since a write to the page cache costs less than
//! waking another thread would. Calls in flight together share their writes.

use std::{
    borrow::Cow,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    Call, CallId, Outcome, Unwritable,
    chain::Key,
    flood::Flood,
    record::{Record, subject_place},
    redact::Redactor,
    segment::{Folder, WriterId},
    upkeep::{Shared, Upkeep},
    writer::Writer,
};
use crate::{
    config::Audit,
    redact::{Masker, Secrets},
    store::State,
    wire::{Method, Reply, RpcError},
};

pub struct Journal {
    shared: Arc<Shared>,
    upkeep: OnceLock<Upkeep>,
    flood: Mutex<Flood>,
    serial: AtomicU64,
    in_flight: AtomicUsize,
}

impl Journal {
    /// Touches no file: that is left to the first record.
    pub fn open(state: &State, settings: &Audit, secrets: Arc<Secrets>) -> Self {
        let random = getrandom::u64().expect("the system has a source of randomness");
        let id = WriterId::new(Timestamp::now(), random);
        let shared = Shared {
            state: state.clone(),
            redactor: ArcSwap::from_pointee(Redactor { settings: settings.clone(), secrets }),
            writer: Mutex::new(Writer::new(Folder::of(state), Key::of(state), id)),
            to_sync: Default::default(),
        };
        Self {
            shared: Arc::new(shared),
            upkeep: OnceLock::new(),
            flood: Mutex::default(),
            serial: random.into(),
            in_flight: 0.into(),
        }
    }

    pub fn configure(&self, settings: &Audit) {
        if !settings.enabled {
            self.event("audit_disabled", None, "the config has turned the audit log off");
        }
        let secrets = self.shared.redactor.load().secrets.clone();
        self.shared.redactor.store(Arc::new(Redactor { settings: settings.clone(), secrets }));
    }

    /// Once this returns, the call is on file and may be sent on.
    pub async fn begin(self: &Arc<Self>, call: Call<'_>) -> Result<Entry, Unwritable> {
        let now = Timestamp::now();
        let id =
            call.resumes.unwrap_or_else(|| CallId::new(now, self.serial.fetch_add(1, Relaxed)));
        let masker = self.shared.redactor.load().masker(Some(call.user));
        let record = self.compose(|redactor| Record::call(now, id, &call, redactor, &masker));
        let mut entry = Entry { journal: None, id, began: now, user: call.user.into(), masker };
        let Some(record) = record else {
            return Ok(entry);
        };
        let number = self.admit(&record)?;
        self.in_flight.fetch_add(1, Relaxed);
        entry.journal = Some(self.clone());
        if let Err(unwritable) = self.commit(number, 1).await {
            // Its first record will be written when there is room, so it needs an end.
            let refusal = RpcError::internal(format_args!("Not sent. {unwritable}"));
            let _ = entry.finish(Outcome::Error, &Err(refusal)).await;
            return Err(unwritable);
        }
        Ok(entry)
    }

    /// Ends a call that [`Entry::pause`] left open. Of several ends, the first counts.
    pub async fn finish_paused(
        &self,
        user: &str,
        id: CallId,
        outcome: Outcome,
        reply: &Reply,
    ) -> Result<(), Unwritable> {
        let end = |redactor: &Redactor| {
            Record::end(Timestamp::now(), id, outcome)
                .with_reply(reply, redactor, || redactor.masker(Some(user)))
        };
        let Some(record) = self.compose(end) else { return Ok(()) };
        self.commit(self.admit(&record)?, 0).await
    }

    /// Records something that is not a call. Of a flood of one kind, only the size is kept.
    pub fn event(&self, kind: &'static str, user: Option<&str>, detail: &str) {
        self.report_floods(false);
        if self.flood.lock().admits(kind) {
            self.write_event(kind, user, detail);
        }
    }

    /// The start of a call's tool name or URI, masked as in its record, for the log and for spans.
    /// `server` is the one that the call was found to be for.
    pub fn redact_subject<'t>(
        &self,
        user: &str,
        method: &Method,
        server: Option<&str>,
        subject: &'t str,
    ) -> Cow<'t, str> {
        const SHOWN: usize = 200;
        match subject_place(method, server) {
            Some(place) => {
                self.shared.redactor.load().masker(Some(user)).mask_start(subject, SHOWN, place)
            }
            None => subject[..subject.floor_char_boundary(SHOWN)].into(),
        }
    }

    /// False while calls are being refused for want of a record.
    pub fn is_writable(&self) -> bool {
        self.shared.writer.lock().recover().is_ok()
    }

    /// Sees to what earlier runs have left, without waiting for a record of this one.
    pub fn catch_up(&self) {
        self.start_upkeep();
        self.shared.to_sync.notify_one();
    }

    /// Puts everything on the disk, and a replica's in the store.
    pub async fn close(&self) {
        self.report_floods(true);
        if let Some(upkeep) = self.upkeep.get() {
            upkeep.stop(&self.shared).await;
        }
    }

    fn report_floods(&self, all: bool) {
        let floods = self.flood.lock().end_windows(all);
        for (kind, count) in floods {
            self.write_event(kind, None, &format!("{count} more of these were not recorded"));
        }
    }

    fn write_event(&self, kind: &str, user: Option<&str>, detail: &str) {
        if let Some(record) = self.compose(|redactor| Record::event(kind, user, detail, redactor)) {
            self.start_upkeep();
            // The writer logs a failure and tries again. The bound on events bounds what waits.
            let _ = self.shared.write(&record);
        }
    }

    /// None while the audit log is turned off.
    fn compose(&self, record: impl FnOnce(&Redactor) -> Record) -> Option<Record> {
        let redactor = self.shared.redactor.load();
        redactor.settings.enabled.then(|| record(&redactor))
    }

    /// Appends a record, unless earlier ones are still waiting for room.
    fn admit(&self, record: &Record) -> Result<u64, Unwritable> {
        self.start_upkeep();
        let mut writer = self.shared.writer.lock();
        writer.recover()?;
        Ok(self.shared.append(&mut writer, record))
    }

    /// `own` is how many of the calls in flight are the caller's.
    async fn commit(&self, number: u64, own: usize) -> Result<(), Unwritable> {
        if self.in_flight.load(Relaxed) > own {
            // Lets every task that is ready add its record to the same write.
            tokio::task::yield_now().await;
        }
        self.shared.writer.lock().write_through(number)
    }

    fn start_upkeep(&self) {
        self.upkeep.get_or_init(|| Upkeep::start(&self.shared));
    }
}

/// A call that is on record as begun. Dropped, it is recorded as cancelled.
pub struct Entry {
    /// None once it has ended, or if the audit log is turned off.
    journal: Option<Arc<Journal>>,
    id: CallId,
    began: Timestamp,
    user: Box<str>,
    /// The secrets as they were when the call began. Its reply may quote one that has gone since.
    masker: Masker,
}

impl Entry {
    pub fn id(&self) -> CallId {
        self.id
    }

    /// Once this returns, the outcome is on file and the reply may go to the client.
    pub async fn finish(mut self, outcome: Outcome, reply: &Reply) -> Result<(), Unwritable> {
        let Some((journal, now)) = self.end() else { return Ok(()) };
        let shared = &journal.shared;
        let record = {
            let redactor = shared.redactor.load();
            let masker = || redactor.masker(Some(&self.user)).and(&self.masker);
            Record::end(now, self.id, outcome).with_reply(reply, &redactor, masker)
        };
        let number = shared.append(&mut shared.writer.lock(), &record);
        journal.commit(number, 0).await
    }

    /// The call went back to the client as a question or a task, and is not finished.
    pub fn pause(mut self) {
        self.end_at_once(Record::pause);
    }

    fn end_at_once(&mut self, record: fn(Timestamp, CallId) -> Record) {
        if let Some((journal, now)) = self.end() {
            // The writer logs a failure and tries again.
            let _ = journal.shared.write(&record(now, self.id));
        }
    }

    fn end(&mut self) -> Option<(Arc<Journal>, Timestamp)> {
        let journal = self.journal.take()?;
        journal.in_flight.fetch_sub(1, Relaxed);
        // The index orders the records of a call by time, and the clock may have been set back.
        Some((journal, Timestamp::now().max(self.began)))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.end_at_once(|now, id| Record::end(now, id, Outcome::Cancelled));
    }
}
