//! Keeps any one user, server or stranger from filling the journal's disk.

use parking_lot::Mutex;

use super::{
    Call, Source,
    disk::Shares,
    flood::{Allowance, Flood, Stream, Subject},
    segment::Folder,
};

/// The events that sum up the calls which have no record of their own.
pub const CALLS_REFUSED: &str = "calls_refused";
pub const DISK_SHARE_USED: &str = "disk_share_used";

/// All strangers have one share of the disk, and all servers another. No user has these names.
const STRANGERS: &str = "\0strangers";
const SERVERS: &str = "\0servers";

pub struct Limits {
    folder: Folder,
    shares: Mutex<Shares>,
    pub flood: Mutex<Flood>,
}

impl Limits {
    pub fn new(folder: Folder) -> Self {
        Self { folder, shares: Mutex::default(), flood: Mutex::default() }
    }

    /// Counts `bytes` for `user`, unless they have used their share of the disk.
    pub fn take_share(&self, user: &str, bytes: u64) -> bool {
        self.shares.lock().take(user, bytes, || self.folder.space())
    }

    /// Counts `bytes` that are written for `user` whatever their share.
    pub fn add_to_share(&self, user: &str, bytes: u64) {
        self.shares.lock().add(user, bytes);
    }

    /// Whether a refused call may still have a record of its own. The first for each real tool
    /// always may, so that a flood cannot hide it.
    pub fn may_record_refusal(&self, call: &Call) -> bool {
        let (stream, mut flood) = (refusals_of(call.user), self.flood.lock());
        flood.has_allowance(&stream, Allowance::REFUSED_CALLS)
            || call.has_known_name() && flood.note_name(&stream, call.tool)
    }

    pub fn charge_refusal(&self, user: &str, bytes: u64) {
        self.flood.lock().charge(&refusals_of(user), Allowance::REFUSED_CALLS, bytes);
    }

    /// Counts a call that has no record of its own, for an event of this `kind`.
    pub fn omit_call(&self, kind: &'static str, user: &str, subject: Subject) {
        self.flood.lock().omit(&(kind, Source::User(user.into())), Some(subject));
    }

    /// Whether an event of this size may have a record of its own. If not, it is counted.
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
        // A summary for each of many addresses would also fill a disk that is nearly full.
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
