//! Keeps any one user, server or unauthenticated client from filling the journal's disk.
//!
//! There are two limits: a share of the free disk space (`share.rs`), and a rate for records that
//! cost their source nothing (`rate.rs`).

mod rate;
mod share;

use parking_lot::Mutex;

pub(crate) use self::rate::{Source, Subject};
use self::{
    rate::{Allowance, RateKey, RateLimiter},
    share::DiskShares,
};
use super::{CallDetails, segment::Folder};

/// The kinds of the events that summarize calls which have no record of their own.
pub(crate) const CALLS_REFUSED: &str = "calls_refused";
pub(crate) const DISK_SHARE_USED: &str = "disk_share_used";

/// All unauthenticated clients have one share of the disk, and all servers have another. No user
/// can have these names.
const UNAUTHENTICATED: &str = "\0unauthenticated";
const SERVERS: &str = "\0servers";

/// Decides whether a record may be written, and counts the records that are left out.
pub(crate) struct WriteLimits {
    folder: Folder,
    shares: Mutex<DiskShares>,
    pub rates: Mutex<RateLimiter>,
}

impl WriteLimits {
    pub(crate) fn new(folder: Folder) -> Self {
        Self { folder, shares: Mutex::default(), rates: Mutex::default() }
    }

    /// Charges `bytes` to the user's share of the disk. Returns `false`, and charges nothing, if
    /// the share is used up.
    pub(crate) fn take_share(&self, user: &str, bytes: u64) -> bool {
        self.shares.lock().take(user, bytes, || self.folder.space())
    }

    /// Charges `bytes` to the user's share of the disk, even if the share is used up.
    pub(crate) fn add_to_share(&self, user: &str, bytes: u64) {
        self.shares.lock().add(user, bytes);
    }

    /// Whether a refused call may still have a record of its own. The first refusal for each real
    /// tool is always recorded, so that a flood of other refusals cannot hide it.
    pub(crate) fn may_record_refusal(&self, call: &CallDetails) -> bool {
        let (key, mut rates) = (refusal_key(call.user), self.rates.lock());
        rates.has_allowance(&key, Allowance::REFUSED_CALLS)
            || call.has_known_name() && rates.insert_name(&key, call.tool)
    }

    pub(crate) fn charge_refusal(&self, user: &str, bytes: u64) {
        self.rates.lock().charge(&refusal_key(user), Allowance::REFUSED_CALLS, bytes);
    }

    /// Counts a call that has no record of its own, for the next summary event of this `kind`.
    pub(crate) fn omit_call(&self, kind: &'static str, user: &str, subject: Subject) {
        self.rates.lock().omit(&(kind, Source::User(user.into())), Some(subject));
    }

    /// Whether an event of this size may have a record of its own. If so, it is charged to the
    /// limits. If not, it is counted for the next summary.
    pub(crate) fn admit_event(&self, kind: &'static str, source: &Source, bytes: u64) -> bool {
        let (mut key, mut rates) = ((kind, source.clone()), self.rates.lock());
        let has_allowance = rates.has_allowance(&key, Allowance::EVENTS);
        let user = match source {
            Source::User(name) => name,
            Source::Server(_) => SERVERS,
            Source::Address(_) | Source::Others => UNAUTHENTICATED,
        };
        let has_share = self.take_share(user, if has_allowance { bytes } else { 0 });
        if has_allowance && has_share {
            rates.charge(&key, Allowance::EVENTS, bytes);
            return true;
        }
        // On a nearly full disk, addresses share one summary, since one for each would fill it.
        if !has_share && matches!(source, Source::Address(_)) {
            key.1 = Source::Others;
        }
        rates.omit(&key, None);
        false
    }
}

fn refusal_key(user: &str) -> RateKey {
    (CALLS_REFUSED, Source::User(user.into()))
}
