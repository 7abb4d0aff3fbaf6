//! Keeps any one user, server or unauthenticated client from filling the journal's disk.
//!
//! There are two limits: a share of the free disk space (`share.rs`), and a rate for records that
//! cost their source nothing (`rate.rs`).

use parking_lot::Mutex;

use super::{
    Call, Source,
    disk::Shares,
    flood::{Allowance, Flood, Stream, Subject},
    segment::Folder,
};

/// The kinds of the events that summarize calls which have no record of their own.
pub const CALLS_REFUSED: &str = "calls_refused";
pub const DISK_SHARE_USED: &str = "disk_share_used";

/// All unauthenticated clients have one share of the disk, and all servers have another. No user
/// can have these names.
const STRANGERS: &str = "\0strangers";
const SERVERS: &str = "\0servers";

/// Decides whether a record may be written, and counts the records that are left out.
pub struct Limits {
    folder: Folder,
    shares: Mutex<Shares>,
    pub flood: Mutex<Flood>,
}

impl Limits {
    pub fn new(folder: Folder) -> Self {
        Self { folder, shares: Mutex::default(), flood: Mutex::default() }
    }

    /// Charges `bytes` to the user's share of the disk. Returns `false`, and charges nothing, if
    /// the share is used up.
    pub fn take_share(&self, user: &str, bytes: u64) -> bool {
        self.shares.lock().take(user, bytes, || self.folder.space())
    }

    /// Charges `bytes` to the user's share of the disk, even if the share is used up.
    pub fn add_to_share(&self, user: &str, bytes: u64) {
        self.shares.lock().add(user, bytes);
    }

    /// Whether a refused call may still have a record of its own. The first refusal for each real
    /// tool is always recorded, so that a flood of other refusals cannot hide it.
    pub fn may_record_refusal(&self, call: &Call) -> bool {
        let (stream, mut flood) = (refusals_of(call.user), self.flood.lock());
        flood.has_allowance(&stream, Allowance::REFUSED_CALLS)
            || call.has_known_name() && flood.note_name(&stream, call.tool)
    }

    pub fn charge_refusal(&self, user: &str, bytes: u64) {
        self.flood.lock().charge(&refusals_of(user), Allowance::REFUSED_CALLS, bytes);
    }

    /// Counts a call that has no record of its own, for the next summary event of this `kind`.
    pub fn omit_call(&self, kind: &'static str, user: &str, subject: Subject) {
        self.flood.lock().omit(&(kind, Source::User(user.into())), Some(subject));
    }

    /// Whether an event of this size may have a record of its own. If so, it is charged to the
    /// limits. If not, it is counted for the next summary.
    pub fn admits_event(&self, kind: &'static str, source: &Source, bytes: u64) -> bool {
        let (mut stream, mut flood) = ((kind, source.clone()), self.flood.lock());
        let has_allowance = flood.has_allowance(&stream, Allowance::EVENTS);
        let user = match source {
            Source::User(name) => name,
            Source::Server(_) => SERVERS,
            Source::Address(_) | Source::Others => STRANGERS,
        };
        let has_share = self.take_share(user, if has_allowance { bytes } else { 0 });
        if has_allowance && has_share {
            flood.charge(&stream, Allowance::EVENTS, bytes);
            return true;
        }
        // On a nearly full disk, addresses share one summary, since one for each would fill it.
        if !has_share && matches!(source, Source::Address(_)) {
            stream.1 = Source::Others;
        }
        flood.omit(&stream, None);
        false
    }
}

fn refusals_of(user: &str) -> Stream {
    (CALLS_REFUSED, Source::User(user.into()))
}
