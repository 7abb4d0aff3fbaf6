//! A call between its first record and its last.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use jiff::Timestamp;

use super::{CallId, Journal, Outcome, Unwritable, record::Record};
use crate::{redact::Masker, wire::Reply};

/// What an `end` record without text takes. It is counted with the call's first record, so that
/// most calls are counted only once.
pub(super) const PLAIN_END_BYTES: u64 = 256;

const LONG_REASON_BYTES: u64 = 512;

/// A call that is on record as begun. Dropped, it is recorded as cancelled.
pub struct Entry {
    /// None once it has ended, or if it has no record of its own.
    pub(super) journal: Option<Arc<Journal>>,
    pub(super) id: CallId,
    pub(super) began: (Timestamp, Instant),
    pub(super) user: Box<str>,
    /// The secrets as they were when the call began. Its reply may quote one that has gone since.
    pub(super) masker: Masker,
    pub(super) is_refused: bool,
    pub(super) is_only_counted: bool,
}

impl Entry {
    pub fn id(&self) -> CallId {
        self.id
    }

    /// Whether it is one of a flood of refused calls, which should get no log line either.
    pub fn is_only_counted(&self) -> bool {
        self.is_only_counted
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
        if let extra @ 1.. = record.bytes().saturating_sub(PLAIN_END_BYTES) {
            shared.limits.add_to_share(&self.user, extra);
            // The first record of a refused call has paid for a short reason.
            if self.is_refused && extra > LONG_REASON_BYTES {
                shared.limits.charge_refusal(&self.user, extra);
            }
        }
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
        // Measured from its start, so that setting the clock changes no duration and no order.
        let (time, instant) = self.began;
        Some((journal, time.checked_add(instant.elapsed()).unwrap_or(time)))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.end_at_once(|now, id| Record::end(now, id, Outcome::Cancelled));
    }
}
