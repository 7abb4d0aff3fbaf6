//! Keeps the cached lists of children current, although a child starts only when it is called.
//!
//! A list is checked when a client asks for it after the server's files have changed. Otherwise it
//! is checked once a day, when the gateway is quiet. A file lock lets one check run at a time among
//! all processes, and the cache tells each of them what the others have done.

use std::{
    fs::{File, TryLockError},
    io,
    sync::Arc,
    time::Duration,
};

use tokio::time::{sleep, timeout};

use crate::{
    catalog::{CachedChild, CheckReason, ListingFiles, RELIST_WAIT},
    gateway::Gateway,
    quota::blocking,
    upstream::{Instance, Listing},
};

/// How long there must have been no list request and no call before a daily check.
const QUIET_TIME: Duration = Duration::from_secs(30);
/// How often a quiet gateway looks for daily checks that have become due.
const POLL_INTERVAL: Duration = Duration::from_secs(600);
/// How often the lock is tried while another process holds it.
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How long checks pause if they cannot be recorded, since they would otherwise repeat for ever.
const FAILURE_PAUSE: Duration = Duration::from_secs(6 * 3600);

/// Checks lists as they become due, for as long as it is polled. Commands do not run this.
pub(super) async fn follow(gateway: &Gateway) {
    let mut wait = QUIET_TIME;
    loop {
        let was_asked = timeout(wait, gateway.catalog.wait_for_cached_list()).await.is_ok();
        sleep(RELIST_WAIT).await;
        let may_run_daily = || !was_asked && is_quiet(gateway);
        for CachedChild { instance, wants_file_check } in gateway.catalog.cached_children() {
            let check = Check { gateway, instance, wants_file_check };
            if let Err(error) = check.run(may_run_daily).await {
                tracing::warn!("cached lists are not checked for now: {error}");
                sleep(FAILURE_PAUSE).await;
                break;
            }
        }
        wait = if may_run_daily() { POLL_INTERVAL } else { QUIET_TIME };
    }
}

fn is_quiet(gateway: &Gateway) -> bool {
    !gateway.pool.instances().iter().any(|instance| instance.was_called_within(QUIET_TIME))
}

/// The check of one child's cached listing.
struct Check<'a> {
    gateway: &'a Gateway,
    instance: Arc<Instance>,
    wants_file_check: bool,
}

/// The work that is due for one child.
#[derive(Default, PartialEq)]
struct Due {
    update: bool,
    listing: bool,
}

impl Check<'_> {
    async fn run(&self, may_run_daily: impl Fn() -> bool) -> io::Result<()> {
        if self.due(may_run_daily()).await == Due::default() {
            return Ok(());
        }
        let _lock = self.lock().await?;
        // The process that held the lock may have done the same work.
        let due = self.due(may_run_daily()).await;
        let has_new_version = due.update && self.update().await?;
        if (due.listing || has_new_version) && self.instance.check().await {
            self.gateway.catalog.flush().await;
            // This covers a check that has failed, and a server that writes to a file that it names.
            self.record(|files, listing| {
                files.record_check(listing);
                files.check_reason(listing) != Some(CheckReason::Age)
            })
            .await?;
        }
        Ok(())
    }

    async fn due(&self, is_daily: bool) -> Due {
        if !is_daily && !self.wants_file_check || self.instance.is_retired() {
            return Due::default();
        }
        let (catalog, instance) = (self.gateway.catalog.clone(), self.instance.clone());
        catalog.flush().await;
        if blocking(move || catalog.reload(&instance)).await || is_daily {
            self.gateway.sessions.listeners.schedule_check();
        }
        let (is_stopped, wants_file_check) = (self.instance.is_stopped(), self.wants_file_check);
        // npx replaces the package's folder, which a running server may still read.
        let may_update = is_daily && !self.is_running_in_any_project();
        let due = self.with_files(move |files, listing| {
            let is_due = |reason| is_daily || wants_file_check && reason == CheckReason::Files;
            let listing = is_stopped && files.check_reason(listing).is_some_and(is_due);
            Due { update: may_update && files.is_update_due(), listing }
        });
        due.await.unwrap_or_default()
    }

    fn is_running_in_any_project(&self) -> bool {
        let instances = self.gateway.pool.instances();
        instances.iter().any(|it| it.fingerprint == self.instance.fingerprint && !it.is_stopped())
    }

    /// Lets the server's launcher fetch a newer version. Returns whether it has.
    async fn update(&self) -> io::Result<bool> {
        let version = || {
            let instance = self.instance.clone();
            blocking(move || instance.version())
        };
        let before = version().await;
        if let Err(failure) = self.instance.update().await {
            tracing::warn!("cannot update: {}", self.instance.unavailable(&failure).message());
        }
        let has_changed = version().await != before;
        self.record(move |files, listing| {
            // The check stays due if the child is running, and so cannot be checked now.
            has_changed.then(|| files.forget_check(listing));
            files.record_update();
            !files.is_update_due()
        })
        .await?;
        Ok(has_changed)
    }

    /// Runs `write`, which returns whether it could read back what it has written.
    async fn record(
        &self,
        write: impl FnOnce(ListingFiles, &Listing) -> bool + Send + 'static,
    ) -> io::Result<()> {
        match self.with_files(write).await {
            Some(false) => Err(io::Error::other("the cache cannot be written")),
            _ => Ok(()),
        }
    }

    /// Runs `action` on another thread, if the child has a cached listing.
    async fn with_files<T: Send + 'static>(
        &self,
        action: impl FnOnce(ListingFiles, &Listing) -> T + Send + 'static,
    ) -> Option<T> {
        let (catalog, instance) = (self.gateway.catalog.clone(), self.instance.clone());
        let listing = catalog.cached_listing(&instance)?;
        Some(blocking(move || action(catalog.listing_files(&instance), &listing)).await)
    }

    /// Waits until no other process is running a check. The lock ends when the file is closed.
    async fn lock(&self) -> io::Result<File> {
        let state = self.gateway.state.clone();
        state.check_unlocked()?;
        let file = blocking(move || File::create(state.dir().join("check.lock"))).await?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => sleep(LOCK_RETRY_INTERVAL).await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}
