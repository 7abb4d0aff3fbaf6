//! The files that the listing cache keeps for one server, which all processes share. Every function
//! here uses the disk.

use std::{sync::Arc, time::SystemTime};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    store::Cache,
    upstream::{Instance, Listing},
    wire::{Era, Json},
};

/// How often a child that nobody starts is listed, and how often its launcher may update it.
const CHECK_INTERVAL: SignedDuration = SignedDuration::from_hours(24);

/// The cache's files as one instance reads and writes them.
pub(crate) struct ListingFiles<'a> {
    pub(super) cache: &'a Cache,
    pub(super) instance: &'a Instance,
}

/// Why a cached listing should be checked against its child.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CheckReason {
    /// A file that the server's settings name has changed.
    Files,
    /// The last check was a day ago, or there was none.
    Age,
}

/// The last check of one listing. It is kept for the listing's content and not for a project, so
/// one start checks for all the projects and clients that see the same lists.
#[derive(Serialize, Deserialize)]
struct LastCheck {
    time: Timestamp,
    /// A hash of the versions of the files that the server's settings name.
    files: String,
}

impl ListingFiles<'_> {
    /// When a listing that the instance can use was last written, by any process.
    pub(super) fn modified(&self) -> Option<SystemTime> {
        self.cache.modified(&self.latest_name()).max(self.cache.modified(&self.own_name()))
    }

    /// Reads the listing for the instance's own project and handshake.
    pub(super) fn own(&self) -> Option<Arc<Listing>> {
        self.read(&self.own_name())
    }

    /// Reads the server's latest listing for any project and handshake.
    pub(super) fn latest(&self) -> Option<Arc<Listing>> {
        self.read(&self.latest_name())
    }

    /// Writes a listing, unless it contains a secret. Each gateway then lists that server itself.
    pub(super) fn save(&self, listing: &Listing) {
        let document = listing.document.as_str();
        if !self.instance.contains_known_secret(document) {
            self.cache.put(&self.own_name(), document.as_bytes());
            if self.suits_other_projects(listing) {
                self.cache.put(&self.latest_name(), document.as_bytes());
            }
            self.cache.remove(&self.timeout_name());
        }
    }

    /// A listing that names its project, such as the project's files, would be wrong in any other.
    pub(super) fn suits_other_projects(&self, listing: &Listing) -> bool {
        !self.instance.placement.is_named_in(listing.document.as_str())
    }

    /// Whether a list request in this project has waited for the server without success.
    pub(super) fn has_timed_out(&self) -> bool {
        self.cache.get(&self.timeout_name()).is_some()
    }

    pub(super) fn record_timeout(&self) {
        self.cache.put(&self.timeout_name(), b"");
    }

    /// Returns why `listing` should be checked, if it should.
    pub(crate) fn check_reason(&self, listing: &Listing) -> Option<CheckReason> {
        match self.decode::<LastCheck>(&self.check_name(listing)) {
            Some(last) if last.files != self.named_files() => Some(CheckReason::Files),
            Some(last) if is_recent(last.time) => None,
            _ => Some(CheckReason::Age),
        }
    }

    /// Records that the child has just been started to check `listing`, with success or without.
    pub(crate) fn record_check(&self, listing: &Listing) {
        let check = LastCheck { time: Timestamp::now(), files: self.named_files() };
        self.cache.put(&self.check_name(listing), Json::of(&check).as_bytes());
        // The first start has gone through the launcher, so it counts as an update.
        if self.cache.modified(&self.update_name()).is_none() {
            self.record_update();
        }
    }

    /// Makes the check of `listing` due.
    pub(crate) fn forget_check(&self, listing: &Listing) {
        self.cache.remove(&self.check_name(listing));
    }

    /// Makes every listing of the server count as one whose files have changed. A command lists the
    /// server for one project and one kind of client, and the listings of others may differ.
    pub(crate) fn expire_all(&self) {
        if self.instance.connector.is_child() {
            self.cache.put(&self.expiry_name(), Json::of(&Timestamp::now()).as_bytes());
        }
    }

    /// Whether the launcher should be asked for a newer version. Unlike a check, this is not put
    /// off by a start, or a server that is called every day would never be updated.
    pub(crate) fn is_update_due(&self) -> bool {
        !self.decode(&self.update_name()).is_some_and(is_recent)
    }

    pub(crate) fn record_update(&self) {
        self.cache.put(&self.update_name(), Json::of(&Timestamp::now()).as_bytes());
    }

    fn read(&self, name: &str) -> Option<Arc<Listing>> {
        Listing::from_document(Json::parse(self.cache.get(name)?).ok()?).map(Arc::new)
    }

    fn decode<T: for<'de> Deserialize<'de>>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&self.cache.get(name)?).ok()
    }

    fn named_files(&self) -> String {
        let expiry = self.cache.get(&self.expiry_name()).map(Vec::from);
        self.cache.fingerprint(&(self.instance.file_versions(), expiry))
    }

    fn own_name(&self) -> String {
        let handshake = self.instance.handshake;
        let capabilities = handshake.features.to_capabilities().to_json();
        let handshake = format!("{} {capabilities}", handshake.era == Era::Modern);
        self.name(&[handshake.as_bytes(), self.project()].concat(), "list")
    }

    fn latest_name(&self) -> String {
        format!("{}.list", self.instance.fingerprint)
    }

    fn timeout_name(&self) -> String {
        self.name(self.project(), "failed")
    }

    fn check_name(&self, listing: &Listing) -> String {
        self.name(listing.digest.as_bytes(), "checked")
    }

    fn expiry_name(&self) -> String {
        format!("{}.expired", self.instance.fingerprint)
    }

    fn update_name(&self) -> String {
        format!("{}.updated", self.instance.fingerprint)
    }

    fn name(&self, key: &[u8], extension: &str) -> String {
        format!("{}-{}.{extension}", self.instance.fingerprint, &blake3::hash(key).to_hex()[..8])
    }

    fn project(&self) -> &[u8] {
        let project = self.instance.placement.project.as_ref();
        project.map_or(&[], |project| project.as_os_str().as_encoded_bytes())
    }
}

/// A time far in the future is not recent either, because the clock has then been set back.
fn is_recent(time: Timestamp) -> bool {
    Timestamp::now().duration_since(time).abs() < CHECK_INTERVAL
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_recent_for_a_day_whichever_way_the_clock_moves() {
        let after = |hours| is_recent(Timestamp::now() + SignedDuration::from_hours(hours));
        assert_eq!([-25, -23, 0, 23, 25].map(after), [false, true, true, true, false]);
    }
}
