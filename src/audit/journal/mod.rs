//! The interface through which the gateway records calls and events.
//!
//! The task that creates a record also writes it, because a write to the page cache costs less than
//! waking another thread. Concurrent calls share one write.

mod age;
mod entry;
mod retention;
mod shared;
mod tasks;

use std::{
    borrow::Cow,
    collections::BTreeSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;

pub(crate) use self::entry::Entry;
use self::{entry::PLAIN_END_BYTES, retention::Retention, shared::Shared, tasks::BackgroundTasks};
use super::{
    CallDetails, CallId, Index, Outcome,
    limits::{CALLS_REFUSED, DISK_SHARE_USED, Source, Subject, WriteLimits},
    redact::Redactor,
    segment::{Folder, Record, Segment, Unwritable, Writer, WriterId, subject_place},
};
use crate::{
    config::Audit,
    redact::Secrets,
    store::State,
    wire::{Method, Reply, RpcError},
};

/// One gateway's handle for writing to the audit log.
pub struct Journal {
    shared: Arc<Shared>,
    retention: Arc<tokio::sync::Mutex<Retention>>,
    tasks: OnceLock<BackgroundTasks>,
    serial: AtomicU64,
    in_flight: AtomicUsize,
}

impl Journal {
    /// Creates a journal. No file is opened until the first record.
    pub fn open(state: &State, settings: &Audit, secrets: Arc<Secrets>) -> Self {
        let random = getrandom::u64().expect("the system has a source of randomness");
        let id = WriterId::new(Timestamp::now(), random);
        let shared = Arc::new(Shared {
            state: state.clone(),
            redactor: ArcSwap::from_pointee(Redactor { settings: settings.clone(), secrets }),
            writer: Mutex::new(Writer::new(Folder::of(state), id)),
            limits: WriteLimits::new(Folder::of(state)),
            sync_needed: Default::default(),
        });
        Self {
            retention: Arc::new(Retention::new(shared.clone()).into()),
            shared,
            tasks: OnceLock::new(),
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

    /// Records the start of a call. When this returns, the record is in the file and the call may
    /// be sent. If the user has had too many refused calls, a refused call is only counted.
    pub async fn begin(self: &Arc<Self>, call: CallDetails<'_>) -> Result<Entry, Unwritable> {
        self.shared.state.check_unlocked().map_err(Unwritable::Locked)?;
        let now = record_time(call.resumes);
        let id =
            call.resumes.unwrap_or_else(|| CallId::new(now, self.serial.fetch_add(1, Relaxed)));
        let (limits, is_refused) = (&self.shared.limits, call.is_refused);
        let mut entry = Entry {
            journal: None,
            id,
            began: (now, Instant::now()),
            user: call.user.into(),
            masker: self.shared.redactor.load().masker(Some(call.user)),
            is_refused,
            is_only_counted: is_refused && !limits.may_record_refusal(&call),
        };
        if entry.is_only_counted {
            self.count_omitted(CALLS_REFUSED, &call);
            return Ok(entry);
        }
        let record = self.build(|redactor| Record::call(now, id, &call, redactor, &entry.masker));
        let bytes = record.as_ref().map_or(0, Record::bytes) + PLAIN_END_BYTES;
        if is_refused {
            limits.charge_refusal(call.user, bytes);
        }
        let Some(record) = record else { return Ok(entry) };
        if !limits.take_share(call.user, bytes) {
            self.count_omitted(DISK_SHARE_USED, &call);
            entry.is_only_counted = true;
            return if is_refused { Ok(entry) } else { Err(Unwritable::ShareUsed) };
        }
        let number =
            self.try_append(&record).inspect_err(|_| self.count_omitted(CALLS_REFUSED, &call))?;
        self.in_flight.fetch_add(1, Relaxed);
        entry.journal = Some(self.clone());
        if let Err(unwritable) = self.commit(number, 1).await {
            // The first record stays buffered until there is space, so it needs an end record.
            let refusal = RpcError::internal(format_args!("Not sent. {unwritable}"));
            let _ = entry.finish(Outcome::Error, &Err(refusal)).await;
            return Err(unwritable);
        }
        Ok(entry)
    }

    /// Ends a call that `Entry::pause` left open. If a call is ended twice, the first end counts.
    pub async fn finish_paused(
        &self,
        user: &str,
        id: CallId,
        outcome: Outcome,
        reply: &Reply,
    ) -> Result<(), Unwritable> {
        let end = |redactor: &Redactor| {
            Record::end(record_time(Some(id)), id, outcome)
                .with_reply(reply, redactor, || redactor.masker(Some(user)))
        };
        let Some(record) = self.build(end) else { return Ok(()) };
        self.shared.limits.add_to_share(user, record.bytes());
        self.commit(self.try_append(&record)?, 0).await
    }

    /// Records an administrative change. Such events are never left out.
    pub fn event(&self, kind: &'static str, user: Option<&str>, detail: &str) {
        if let Some(record) = self.build(|redactor| Record::event(kind, user, detail, redactor)) {
            user.inspect(|user| self.shared.limits.add_to_share(user, record.bytes()));
            self.start_tasks();
            // The writer logs a failure and tries again.
            let _ = self.shared.write(&record);
        }
    }

    /// Records an event that `source` can cause as often as it likes. Events over the limits are
    /// only counted.
    pub fn event_from(&self, source: &Source, kind: &'static str, detail: &str) {
        let event = |redactor: &Redactor| Record::event(kind, source.user(), detail, redactor);
        let Some(record) = self.build(event) else { return };
        if self.shared.limits.admit_event(kind, source, record.bytes()) {
            // The writer logs a failure and tries again. The allowance bounds what waits.
            let _ = self.shared.write(&record);
        }
        self.catch_up();
    }

    /// Fails if `user` has used up their share of the disk. Call this before a change that a member
    /// can repeat without limit, because the event for that change is always written.
    pub fn check_share(&self, user: &str) -> Result<(), Unwritable> {
        self.shared.limits.take_share(user, 0).then_some(()).ok_or(Unwritable::ShareUsed)
    }

    /// Returns the start of a call's tool name or URI, masked as in its record, for the log and for
    /// spans. `server` is the server that the call resolved to.
    pub fn redact_subject<'t>(
        &self,
        user: &str,
        method: &Method,
        server: Option<&str>,
        subject: &'t str,
    ) -> Cow<'t, str> {
        const MAX_BYTES: usize = 200;
        let masker = || self.shared.redactor.load().masker(Some(user));
        match subject_place(method, server) {
            Some(place) => masker().mask_start(subject, MAX_BYTES, place),
            None => subject[..subject.floor_char_boundary(MAX_BYTES)].into(),
        }
    }

    /// Whether records can be written. If not, calls are being refused or soon will be. The check
    /// writes nothing.
    pub fn is_writable(&self) -> bool {
        let is_off = !self.shared.redactor.load().settings.enabled;
        self.shared.state.check_unlocked().is_ok()
            && (is_off || !self.is_failing() && Folder::of(&self.shared.state).seems_writable())
    }

    /// Whether records are waiting because the last write has failed.
    pub fn is_failing(&self) -> bool {
        self.shared.writer.lock().is_failing()
    }

    /// Wakes the background tasks, which also index what earlier runs left in the journal. Without
    /// this call they wait for the first record.
    pub fn catch_up(&self) {
        self.start_tasks();
        self.shared.sync_needed.notify_one();
    }

    /// Deletes the segments that [`Index::older_than`] returned, and records that
    /// they have expired.
    pub async fn delete(&self, segments: BTreeSet<Segment>) -> anyhow::Result<()> {
        let index = Index::new(&self.shared.state);
        self.retention.lock().await.delete(&index, segments).await
    }

    /// Syncs all records to the disk. A replica also ships them to the shared store.
    pub async fn close(&self) {
        self.shared.write_summaries(true);
        if let Some(tasks) = self.tasks.get() {
            tasks.stop(&self.shared, &self.retention).await;
        }
    }

    /// Counts a call that was not sent, for the next summary event of this `kind`.
    fn count_omitted(&self, kind: &'static str, call: &CallDetails) {
        let name = &self.redact_subject(call.user, call.method, call.server, call.tool);
        let is_known = call.has_known_name();
        self.shared.limits.omit_call(kind, call.user, Subject { name, is_known });
        self.catch_up();
    }

    /// Builds a record, or returns `None` if the audit log is turned off.
    fn build(&self, record: impl FnOnce(&Redactor) -> Record) -> Option<Record> {
        let redactor = self.shared.redactor.load();
        redactor.settings.enabled.then(|| record(&redactor))
    }

    /// Appends a record to the writer's buffer. Fails if earlier records still cannot be written.
    fn try_append(&self, record: &Record) -> Result<u64, Unwritable> {
        self.start_tasks();
        let mut writer = self.shared.writer.lock();
        writer.recover()?;
        Ok(self.shared.append(&mut writer, record))
    }

    /// Writes the record with this `number` to the file. `own` is how many of the calls in flight
    /// belong to the caller of this function: 0 or 1.
    async fn commit(&self, number: u64, own: usize) -> Result<(), Unwritable> {
        if self.in_flight.load(Relaxed) > own {
            // Yield, so that every ready task can add its record to the same write.
            tokio::task::yield_now().await;
        }
        self.shared.writer.lock().write_through(number)
    }

    fn start_tasks(&self) {
        self.tasks.get_or_init(|| BackgroundTasks::start(&self.shared, &self.retention));
    }
}

/// Returns the time for a new record. For a paused call it is never earlier than the call's start,
/// because the index orders a call's records by time and the clock may have been set back.
fn record_time(paused: Option<CallId>) -> Timestamp {
    let now = Timestamp::now();
    paused.map_or(now, |id| now.max(id.time()))
}
