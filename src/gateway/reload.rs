//! Following the config file as it changes.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Notify, time::sleep};

use super::Gateway;
use crate::config::{Config, Location, Problems, paths::watch};

/// An editor saves in several steps, and the file is empty or missing in between.
const SETTLING: Duration = Duration::from_millis(150);

impl Gateway {
    /// Only what changed restarts, and calls in flight finish. A broken file changes nothing.
    pub async fn reload(self: &Arc<Self>, profile: Option<&str>) {
        // A file that has vanished is broken, not empty.
        let is_default = self.location.is_default && self.catalog.config().source.text.is_empty();
        match (Location { is_default, ..self.location.clone() }).load_for(profile) {
            Ok(config) => {
                self.prepare_credentials(&config).await;
                self.read_pins(&config).await;
                self.adopt(config);
            }
            Err(problems) => {
                self.journal.event("reload_failed", None, &problems.to_string());
                self.report_broken_config(&problems);
            }
        }
    }

    pub fn report_broken_config(&self, problems: &Problems) {
        tracing::error!("{problems}");
        *self.config_error.lock() = Some(problems.to_string());
    }

    fn adopt(self: &Arc<Self>, config: Config) {
        *self.config_error.lock() = None;
        if config.store.as_ref() != self.state.store() {
            tracing::warn!("the change under [store] takes a restart");
        }
        self.secrets.learn(&config.secrets);
        self.journal.event("reload", None, &config.source.path.display().to_string());
        self.journal.configure(&config.audit);
        self.receive_newcomers(&config);
        self.catalog.reconfigure(config);
        self.reloads.send_replace(());
        tracing::info!("the config was reloaded");
        self.update_listeners();
    }

    /// `user add` starts a name afresh on its own machine. This does on each replica.
    pub fn receive_newcomers(&self, config: &Config) {
        let (before, mut replaced) = (self.catalog.config().clone(), Vec::new());
        for account in config.users.all() {
            let (name, Some(added)) = (&account.name, account.added) else { continue };
            replaced.extend(
                before.users.named(name).filter(|it| it.added != account.added).map(|_| name),
            );
            match self.state.hand_user_folder_over(name, added) {
                Ok(None) => {}
                Ok(Some(aside)) => {
                    tracing::warn!(
                        "the files of an earlier `{name}` are now in {}",
                        aside.display()
                    )
                }
                Err(error) => tracing::error!("cannot give `{name}` a new folder: {error}"),
            }
        }
        if !replaced.is_empty() {
            self.dismiss(|user| !replaced.contains(&&user.name));
        }
    }

    /// Replaces everyone's instances of a server. Calls in flight finish on the old ones.
    pub fn restart(self: &Arc<Self>, server: &str) {
        self.catalog.retire(|instance| *instance.backend.name == *server);
        self.update_listeners();
    }

    /// Brings connected clients up to date after instances have been replaced.
    pub(super) fn update_listeners(self: &Arc<Self>) {
        for listener in self.listeners.all() {
            // A new server's tools can be announced only once it has been listed.
            if listener.is_attentive()
                && let Ok(seat) = self.catalog.seat(&listener.viewpoint())
            {
                self.catalog.revalidate(&seat);
            }
            if !listener.watches.lock().is_empty() {
                tokio::spawn(self.clone().review_watches(listener));
            }
        }
        self.listeners.review();
    }

    /// Reloads whenever the file changes, for as long as the future runs.
    pub async fn follow_config(self: &Arc<Self>, profile: Option<&str>) {
        let touched = Arc::new(Notify::new());
        let is_broken = self.config_error.lock().is_some();
        let mut last = if is_broken {
            self.location.read().ok()
        } else {
            Some(self.catalog.config().source.clone())
        };
        let mut watched = (Vec::new(), None);
        loop {
            let folders = folders_of(&self.location.path);
            if folders != watched.0 {
                let watcher = watch(&folders, touched.clone());
                let watcher = watcher.inspect_err(|error| {
                    tracing::warn!("changes to the config will not be noticed: {error}")
                });
                watched = (folders, watcher.ok());
            }
            let current = self.location.read().ok();
            if current != last {
                last = current;
                self.reload(profile).await;
            }
            touched.notified().await;
            sleep(SETTLING).await;
        }
    }
}

/// Editors replace a file, so its folder is what is watched, and that of what it links to.
fn folders_of(file: &Path) -> Vec<PathBuf> {
    let files = [file.to_owned()].into_iter().chain(fs::canonicalize(file));
    files
        .filter_map(|file| {
            Some(file.ancestors().skip(1).find(|folder| folder.is_dir())?.to_owned())
        })
        .collect()
}
