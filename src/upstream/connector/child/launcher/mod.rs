//! Runs a server that is configured with `npx` or `uvx` without that launcher, which would cost
//! time at each start and memory for as long as the server runs.
//!
//! The first start goes through the launcher. Once the server has answered, a probe asks the
//! launcher where its copy is, and later starts run that copy. In any doubt the launcher is used,
//! since that is only slower.

mod npx;
mod probe;
mod request;
mod target;
#[cfg(test)]
mod tests;
mod uvx;

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Semaphore};

use self::{request::Request, target::Target};
use super::{ChildSettings, command::Invocation};
use crate::{
    clock::timeout,
    quota::blocking,
    store::Cache,
    upstream::{Failure, rpc::LinkContext},
    weak_map::WeakMap,
    wire::Json,
};

/// The limit on learning after a start. A gateway that stops may have to wait this long.
const LEARN_TIMEOUT: Duration = Duration::from_secs(15);
/// How long starts make no new attempt to learn after one has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(3600);

/// A launcher's command that is understood, and its entries in the cache.
pub(super) struct Launcher {
    invocation: Invocation,
    request: Request,
    cache: Cache,
    /// The name of the [`Entry`]. It depends on everything that the launcher's choice depends on.
    entry_name: String,
    /// The name of the version that the last update found. It depends on the command alone, so that
    /// one update also reaches the hosts that have other entries.
    update_name: String,
}

#[derive(Serialize, Deserialize)]
enum Entry {
    Learned { target: Target, last_update: Option<String> },
    Failed { at: SystemTime },
}

impl Launcher {
    /// Returns `None` if the command must always run as it is configured. This reads the disk.
    pub(super) fn recognize(settings: &ChildSettings, invocation: &Invocation) -> Option<Self> {
        let request = npx::parse(invocation).or_else(|| uvx::parse(invocation))?;
        let cache = Cache::new(settings.state.clone());
        // A launcher's config may refer to any variable, so all the configured ones count.
        let entry = cache.fingerprint(&(request.inputs(invocation)?, &settings.launch.env));
        Some(Self {
            entry_name: format!("{entry}.launcher"),
            update_name: format!("{}.update", cache.fingerprint(&request.probe_args(true))),
            invocation: invocation.clone(),
            request,
            cache,
        })
    }

    /// Returns the command that the launcher would run, if that is known. This reads the disk.
    pub(super) fn direct(&self) -> Option<Invocation> {
        self.target()?.invocation(&self.invocation, &self.request)
    }

    /// This reads the disk.
    pub(super) fn version(&self) -> Option<String> {
        self.target().map(|target| target.version)
    }

    /// Makes the next start go through the launcher. This blocks.
    pub(super) fn forget(&self) {
        self.cache.remove(&self.entry_name);
    }

    /// Learns what the launcher has just run, unless that is known or has failed recently.
    pub(super) async fn learn(self: &Arc<Self>, context: &LinkContext) {
        // A probe is not counted as a child, so the number of probes has its own limit.
        static PROBES: Semaphore = Semaphore::const_new(4);
        let mut has_probed = false;
        let learning = async {
            let lock = self.lock();
            let (_guard, _permit) = (lock.lock().await, PROBES.acquire().await);
            if !self.off_thread(|it| it.target().is_some() || it.has_failed_recently()).await {
                has_probed = true;
                self.find_target(context).await;
            }
        };
        if timeout(LEARN_TIMEOUT, learning).await.is_err() && has_probed {
            self.off_thread(|it| it.save(None)).await;
        }
    }

    /// Lets the launcher fetch the newest allowed version. After a failure the old copy stays.
    pub(super) async fn update(self: &Arc<Self>, context: &LinkContext) -> Result<(), Failure> {
        let lock = self.lock();
        let _guard = lock.lock().await;
        // Without a target the launcher runs at each start, and updates the package by itself.
        if self.off_thread(Self::target).await.is_none() && !self.find_target(context).await {
            return Ok(());
        }
        let target = probe::run(&self.invocation, &self.request, true, context).await?;
        self.off_thread(|it| {
            it.cache.put(&it.update_name, target.version.as_bytes());
            it.save(Some(target));
        })
        .await;
        Ok(())
    }

    /// Asks for the copy that the launcher already has, and returns whether there is one.
    async fn find_target(self: &Arc<Self>, context: &LinkContext) -> bool {
        let found = probe::run(&self.invocation, &self.request, false, context).await;
        if let Err(failure) = &found {
            tracing::debug!(server = %context.backend.name, "keeps its launcher: {failure}");
        }
        let is_found = found.is_ok();
        self.off_thread(|it| it.save(found.ok())).await;
        is_found
    }

    fn target(&self) -> Option<Target> {
        let Entry::Learned { target, last_update } = self.entry()? else { return None };
        let update = self.last_update();
        let has_missed_update = update != last_update && update.as_ref() != Some(&target.version);
        (!has_missed_update && target.is_usable(&self.request)).then_some(target)
    }

    fn has_failed_recently(&self) -> bool {
        let Some(Entry::Failed { at }) = self.entry() else { return false };
        at.elapsed().is_ok_and(|age| age < RETRY_INTERVAL)
    }

    fn entry(&self) -> Option<Entry> {
        serde_json::from_slice(&self.cache.get(&self.entry_name)?).ok()
    }

    fn last_update(&self) -> Option<String> {
        String::from_utf8(self.cache.get(&self.update_name)?.into()).ok()
    }

    fn save(&self, target: Option<Target>) {
        let entry = match target {
            Some(target) => Entry::Learned { target, last_update: self.last_update() },
            None => Entry::Failed { at: SystemTime::now() },
        };
        self.cache.put(&self.entry_name, Json::of(&entry).as_bytes());
    }

    /// Returns the lock that keeps instances with the same entry from probing at the same time.
    fn lock(&self) -> Arc<Mutex<()>> {
        static LOCKS: LazyLock<WeakMap<String, Mutex<()>>> = LazyLock::new(WeakMap::default);
        LOCKS.get_or_insert_with(self.entry_name.clone(), Mutex::default)
    }

    async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let launcher = self.clone();
        blocking(move || job(&launcher)).await
    }
}
