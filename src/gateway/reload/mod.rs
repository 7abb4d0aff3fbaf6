//! Following the config file as it changes.

mod watcher;

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use self::watcher::Watcher;
use super::Gateway;
use crate::{
    config::{Config, Location, Problems, Source},
    quota::blocking,
    upstream::{Instance, User},
};

/// The least time between two looks at the file, since other files in its folder may change often.
const LOOK_GAP: Duration = Duration::from_millis(50);

/// What a reload holds from its first read to its end, so that reloads apply in order.
#[derive(Default)]
pub(super) struct Reloader {
    watcher: Watcher,
    /// The text that was last refused. It is `None` for a file that could not be read.
    refused: Option<Option<String>>,
}

impl Gateway {
    /// Only what changed restarts, and calls in flight finish. A broken file changes nothing.
    pub async fn reload(self: &Arc<Self>, profile: Option<&str>) {
        let (gateway, profile) = (self.clone(), profile.map(String::from));
        // A task of its own, so that it is not left half done when its caller goes away.
        let reloading = tokio::spawn(async move {
            let mut reloader = gateway.reloader.lock().await;
            if let Some(source) = gateway.read_config(&mut reloader, true).await {
                gateway.apply(&mut reloader, source, profile.as_deref()).await;
            }
        });
        let _ = reloading.await;
    }

    /// Reloads whenever the file changes, for as long as the future runs.
    pub async fn follow_config(self: &Arc<Self>, profile: Option<&str>) {
        let mut reloader = self.reloader.lock().await;
        let mut changes = reloader.watcher.changes();
        if self.config_error.lock().is_some() {
            reloader.refused = Some(self.location.read().ok().map(|source| source.text));
        }
        loop {
            if let Some(source) = self.read_config(&mut reloader, false).await {
                let text = source.as_ref().ok().map(|source| &source.text);
                let is_known = match &reloader.refused {
                    Some(refused) => text == refused.as_ref(),
                    None => text == Some(&self.catalog.config().source.text),
                };
                if !is_known {
                    self.apply(&mut reloader, source, profile).await;
                }
            }
            drop(reloader);
            sleep(LOOK_GAP).await;
            watcher::changed(&mut changes).await;
            reloader = self.reloader.lock().await;
        }
    }

    async fn read_config(
        &self,
        reloader: &mut Reloader,
        is_asked_for: bool,
    ) -> Option<Result<Source, Problems>> {
        let config = self.catalog.config().clone();
        // A file that has vanished is broken, not empty.
        let is_default = self.location.is_default && config.source.text.is_empty();
        let location = Location { is_default, ..self.location.clone() };
        reloader.watcher.read(&location, &config.source.text, is_asked_for).await
    }

    async fn apply(
        self: &Arc<Self>,
        reloader: &mut Reloader,
        source: Result<Source, Problems>,
        profile: Option<&str>,
    ) {
        let text = source.as_ref().ok().map(|source| source.text.clone());
        let profile = profile.map(String::from);
        match blocking(move || source?.parse_for(profile.as_deref())).await {
            Ok(config) => {
                reloader.refused = None;
                self.prepare_credentials(&config).await;
                self.read_pins(&config).await;
                let gateway = self.clone();
                blocking(move || gateway.adopt(config)).await;
            }
            Err(problems) => {
                reloader.refused = Some(text);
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
        self.reset_folders_of_new_users(&config);
        self.catalog.reconfigure(config);
        self.reloads.send_replace(());
        tracing::info!("the config was reloaded");
        self.update_listeners();
    }

    /// Gives each user who has been added again an empty folder. `user add` does that too, but only
    /// on the machine where it is run.
    pub fn reset_folders_of_new_users(&self, config: &Config) {
        for account in config.users.all() {
            let (name, Some(added)) = (&account.name, account.added) else { continue };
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
    }

    /// Stops the instances, and cancels the parked calls, of each user who no longer `belongs`.
    pub fn dismiss(&self, belongs: impl Fn(&User) -> bool) {
        self.catalog.dismiss(&belongs);
        self.cancel_parked(|user| !belongs(user));
    }

    /// Replaces everyone's instances of a server. Calls in flight finish on the old ones.
    pub async fn restart(self: &Arc<Self>, server: &str) {
        let server = server.to_owned();
        self.retire(move |instance| *instance.backend.name == *server).await;
    }

    /// Replaces the instances that are `chosen`. True if there were any.
    pub(super) async fn retire(
        self: &Arc<Self>,
        chosen: impl Fn(&Instance) -> bool + Send + 'static,
    ) -> bool {
        let gateway = self.clone();
        let retire = move || gateway.catalog.retire(chosen).then(|| gateway.update_listeners());
        blocking(retire).await.is_some()
    }

    /// Brings connected clients up to date after instances have been replaced.
    fn update_listeners(self: &Arc<Self>) {
        for listener in self.listeners.all() {
            // A new server's tools can be announced only once it has been listed.
            if listener.is_attentive() {
                let (catalog, viewpoint) = (self.catalog.clone(), listener.viewpoint());
                tokio::spawn(async move {
                    catalog.seat(&viewpoint).await.map(|seat| catalog.revalidate(&seat))
                });
            }
            if !listener.watches.lock().is_empty() {
                tokio::spawn(self.clone().review_watches(listener));
            }
        }
        self.listeners.review();
    }
}
