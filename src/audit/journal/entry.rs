//! The audit entry of a call in progress, which writes the call's last record.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use jiff::Timestamp;

use super::Journal;
use crate::{
    audit::{CallId, Outcome, Unwritable, segment::Record},
    redact::Masker,
    wire::Reply,
};

/// The size of an `end` record that has no text. It is charged together with the call's first
/// record, so that most calls are charged only once.
pub(super) const PLAIN_END_BYTES: u64 = 256;

/// The error text of a refused call counts against the user's allowance if it is longer than this.
const LONG_REASON_BYTES: u64 = 512;

/// A call whose start has been recorded. Dropping the entry records the call as cancelled.
pub struct Entry {
    /// `None` after the call has ended, and for a call that has no record of its own.
    pub(super) journal: Option<Arc<Journal>>,
    pub(super) id: CallId,
    pub(super) began: (Timestamp, Instant),
    pub(super) user: Box<str>,
    /// Masks the secrets that were known when the call began. The reply may contain a secret that
    /// has been removed since then.
    pub(super) masker: Masker,
    pub(super) is_refused: bool,
    pub(super) is_only_counted: bool,
}

impl Entry {
    pub fn id(&self) -> CallId {
        self.id
    }

    /// Whether a limit has left this call out of the journal, so that it only counts in a summary.
    /// Such a call should get no log line either.
    pub fn is_only_counted(&self) -> bool {
        self.is_only_counted
    }

    /// Records the outcome. When this returns, the record is in the file and the reply may go to
    /// the client.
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
            // A short error text was already charged with the first record of the refused call.
            if self.is_refused && extra > LONG_REASON_BYTES {
                shared.limits.charge_refusal(&self.user, extra);
            }
        }
        let number = shared.append(&mut shared.writer.lock(), &record);
        journal.commit(number, 0).await
    }

    /// Records that the call is not finished: the client got a request for input, or a task.
    pub fn pause(mut self) {
        self.end_with(Record::pause);
    }

    fn end_with(&mut self, record: fn(Timestamp, CallId) -> Record) {
        if let Some((journal, now)) = self.end() {
            // The writer logs a failure and tries again.
            let _ = journal.shared.write(&record(now, self.id));
        }
    }

    /// Marks the entry as ended. Returns the journal and the end time if a record must be written.
    fn end(&mut self) -> Option<(Arc<Journal>, Timestamp)> {
        let journal = self.journal.take()?;
        journal.in_flight.fetch_sub(1, Relaxed);
        // The end time is the start time plus the monotonic duration, so that a change of the
        // system clock affects neither durations nor the order of records.
        let (time, instant) = self.began;
        Some((journal, time.checked_add(instant.elapsed()).unwrap_or(time)))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.end_with(|now, id| Record::end(now, id, Outcome::Cancelled));
    }
}
