//! Starts a child only to check its cached listing.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{Instance, RunState, Status, supervisor};
use crate::{
    config::Launch,
    upstream::Listing,
    wire::{Json, ListKind},
};

impl Instance {
    /// Starts the server to list it, and waits until it has stopped again or has been called. A
    /// failure is not retried. Returns false if it was running already, or has been retired.
    pub(crate) async fn check(self: &Arc<Self>) -> bool {
        let starts = {
            let mut status = self.status.lock();
            if status.is_retired || !status.is_stopped() {
                return false;
            }
            supervisor::start(self, &mut status);
            status.is_check = true;
            status.starts
        };
        self.wait_until(|it| it.has_served || it.is_stopped() || it.starts != starts).await;
        !self.is_retired()
    }

    /// The listing as other users may see it. Resources are left out if they may be this user's
    /// files. This may read the disk.
    pub(crate) fn shareable_listing(&self) -> Option<Arc<Listing>> {
        let listing = self.listing()?;
        if listing.items(ListKind::Resources).is_empty()
            || !self.connector.has_user_files(&self.context)
        {
            return Some(listing);
        }
        let document = listing
            .document
            .object()?
            .with(ListKind::Resources.key(), Json::array(Vec::<Json>::new()));
        Listing::from_document(document.to_json()).map(Arc::new)
    }

    /// Whether the server is neither starting nor running.
    pub(crate) fn is_stopped(&self) -> bool {
        self.status.lock().is_stopped()
    }

    /// Whether a call is in flight, or one has ended within this time.
    pub(crate) fn was_called_within(&self, time: Duration) -> bool {
        let status = self.status.lock();
        status.has_calls()
            || status.has_served && status.last_used.is_some_and(|at| at.elapsed() < time)
    }

    /// The real path, size and time of each regular file that the child's settings name. This reads
    /// the disk.
    pub(crate) fn file_versions(&self) -> Vec<(PathBuf, u64, Option<SystemTime>)> {
        let Ok(Launch::Child(child)) = &self.launch else { return Vec::new() };
        let version = |path: PathBuf| {
            let file = path.metadata().ok().filter(|it| it.is_file())?;
            Some((dunce::canonicalize(path).ok()?, file.len(), file.modified().ok()))
        };
        child.named_paths().into_iter().filter_map(version).collect()
    }
}

impl Status {
    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.run_state, RunState::Stopped | RunState::Down { .. })
    }

    /// Whether this run was started for a check, and nobody has called it.
    pub(super) fn is_only_checked(&self) -> bool {
        self.is_check && !self.has_served && self.leases == 0
    }
}
