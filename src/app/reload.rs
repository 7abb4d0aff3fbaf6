//! Reloads the config when its file changes.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::sleep};

use super::{
    CredentialSync, Options, PinSync,
    watcher::{self, Watcher},
};
use crate::{
    config::{Config, Location, Problems, Source},
    gateway::Gateway,
    quota::blocking,
    redact::Secrets,
    workspace::{Origin, Workspace},
};

/// The minimum time between two reads of the file, because other files in its folder may change
/// often.
const REREAD_WAIT: Duration = Duration::from_millis(50);

/// A workspace, and the next config with its variables.
type HostConfig = (Arc<Workspace>, Arc<Config>);

/// Puts a changed config file in force. Nothing else replaces the config.
pub(crate) struct Reloader {
    options: Options,
    gateway: Arc<Gateway>,
    secrets: Arc<Secrets>,
    credentials: Arc<CredentialSync>,
    pins: Arc<PinSync>,
    file: Mutex<ConfigFile>,
    /// Why the file on disk is not the config in force.
    error: parking_lot::Mutex<Option<String>>,
}

/// The state that a reload locks from its first read to its end, so that reloads apply in order.
#[derive(Default)]
struct ConfigFile {
    watcher: Watcher,
    /// The text that was last refused, if the last reload failed. The inner value is `None` for a
    /// file that could not be read.
    refused: Option<Option<String>>,
    /// The workspaces that have their own copy of the config, which each reload replaces too.
    workspaces: Vec<Arc<Workspace>>,
}

impl Reloader {
    pub(super) fn new(
        options: Options,
        gateway: &Arc<Gateway>,
        secrets: Arc<Secrets>,
        credentials: &Arc<CredentialSync>,
        pins: &Arc<PinSync>,
    ) -> Arc<Self> {
        let (gateway, credentials, pins) = (gateway.clone(), credentials.clone(), pins.clone());
        let (file, error) = Default::default();
        Arc::new(Self { options, gateway, secrets, credentials, pins, file, error })
    }

    pub(crate) fn location(&self) -> &Location {
        &self.options.location
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    /// Reloads the config now. Only the servers whose settings have changed restart, and calls in
    /// flight finish. An invalid file changes nothing.
    pub(crate) async fn reload(self: &Arc<Self>) {
        let this = self.clone();
        // The reload runs in its own task, so that it is not left half done if the caller is
        // dropped.
        let reloading = tokio::spawn(async move {
            let mut file = this.file.lock().await;
            if let Some(source) = this.read(&mut file, true).await {
                this.apply(&mut file, source).await;
            }
        });
        let _ = reloading.await;
    }

    /// Reloads whenever the file changes, for as long as the future runs.
    pub(crate) async fn follow(self: &Arc<Self>) {
        let mut file = self.file.lock().await;
        let mut changes = file.watcher.changes();
        if self.error.lock().is_some() {
            file.refused = Some(self.location().read().ok().map(|source| source.text));
        }
        loop {
            self.reload_if_changed(&mut file).await;
            drop(file);
            sleep(REREAD_WAIT).await;
            watcher::changed(&mut changes).await;
            file = self.file.lock().await;
        }
    }

    /// Reloads if the file has changed and this has not been noticed yet. A host that starts just
    /// after an edit expects the new config.
    pub(crate) async fn catch_up(self: &Arc<Self>) {
        self.reload_if_changed(&mut *self.file.lock().await).await;
    }

    /// Makes a workspace, and keeps its config current until it is detached.
    pub(crate) async fn attach(
        &self,
        origin: Origin,
        profile: Option<&str>,
    ) -> anyhow::Result<Arc<Workspace>> {
        let mut file = self.file.lock().await;
        let in_force = self.gateway.config.get().clone();
        in_force.profile(profile)?;
        let workspace =
            Arc::new(Workspace::new(origin, profile, &in_force).map_err(anyhow::Error::msg)?);
        let config = workspace.config.load_full();
        anyhow::ensure!(config.store == in_force.store, "its variables name another [store]");
        self.prepare(&config).await;
        file.workspaces.retain(|it| !it.detached.is_cancelled());
        Ok(file.workspaces.push_mut(workspace).clone())
    }

    pub(crate) async fn has_workspaces(&self) -> bool {
        self.file.lock().await.workspaces.iter().any(|it| !it.detached.is_cancelled())
    }

    async fn reload_if_changed(self: &Arc<Self>, file: &mut ConfigFile) {
        let Some(source) = self.read(file, false).await else { return };
        let text = source.as_ref().ok().map(|source| &source.text);
        // A text that was refused may only have lacked the profile of a host that has since left.
        let has_left = |it: &Arc<Workspace>| it.profile.is_some() && it.detached.is_cancelled();
        let is_known = match &file.refused {
            Some(refused) => text == refused.as_ref() && !file.workspaces.iter().any(has_left),
            None => text == Some(&self.gateway.config.get().source.text),
        };
        if !is_known {
            self.apply(file, source).await;
        }
    }

    /// Makes ready what the servers of `config` need: their credentials, and masks for their secrets.
    async fn prepare(&self, config: &Config) {
        self.secrets.add_configured(&config.secrets);
        self.credentials.prepare(config).await;
    }

    async fn read(
        &self,
        file: &mut ConfigFile,
        is_requested: bool,
    ) -> Option<Result<Source, Problems>> {
        let config = self.gateway.config.get().clone();
        // A file that has been deleted is an error, and not an empty config.
        let is_default = self.location().is_default && config.source.text.is_empty();
        let location = Location { is_default, ..self.location().clone() };
        file.watcher.read(&location, &config.source.text, is_requested).await
    }

    async fn apply(self: &Arc<Self>, file: &mut ConfigFile, source: Result<Source, Problems>) {
        let text = source.as_ref().ok().map(|source| source.text.clone());
        file.workspaces.retain(|it| !it.detached.is_cancelled());
        let profiles = file.workspaces.iter().filter_map(|it| it.profile.clone());
        let profiles: Vec<_> =
            profiles.chain(self.options.profile.as_deref().map(String::from)).collect();
        match blocking(move || source?.parse_for(profiles.iter().map(String::as_str))).await {
            Ok(config) => {
                file.refused = None;
                let config = Arc::new(config);
                self.prepare(&config).await;
                self.pins.read(&config).await;
                let (this, copies) = (self.clone(), self.copies_for_hosts(file, &config).await);
                blocking(move || this.install(config, copies)).await;
            }
            Err(problems) => {
                file.refused = Some(text);
                self.gateway.journal.event("reload_failed", None, &problems.to_string());
                self.report_broken_config(&problems);
            }
        }
    }

    /// Returns `config` as each workspace has it. A host whose variables make it invalid is detached.
    async fn copies_for_hosts(&self, file: &ConfigFile, config: &Arc<Config>) -> Vec<HostConfig> {
        let mut copies = Vec::new();
        for workspace in &file.workspaces {
            match workspace.adapt(config) {
                Ok(copy) => self.prepare(&copies.push_mut((workspace.clone(), copy)).1).await,
                Err(_) => workspace.detached.cancel(),
            }
        }
        copies
    }

    pub(crate) fn report_broken_config(&self, problems: &Problems) {
        tracing::error!("{problems}");
        *self.error.lock() = Some(problems.to_string());
    }

    /// Puts `config` in force. Only the instances whose own settings have changed are retired.
    fn install(&self, config: Arc<Config>, copies: Vec<HostConfig>) {
        let Gateway { state, journal, pool, quota, catalog, .. } = &*self.gateway;
        *self.error.lock() = None;
        if config.store.as_ref() != state.store() {
            tracing::warn!("the change under [store] takes a restart");
        }
        journal.event("reload", None, &config.source.path.display().to_string());
        journal.configure(&config.audit);
        self.reset_folders_of_new_users(&config);
        let in_use: Vec<_> = copies.iter().map(|(_, copy)| &**copy).chain([&*config]).collect();
        let no_new_instances = pool.retire_changed(&in_use);
        copies.into_iter().for_each(|(workspace, copy)| workspace.config.store(copy));
        quota.set_limits(config.limits.calls_per_user, config.limits.bytes_per_user);
        self.gateway.config.replace(config, || catalog.config_changed());
        drop(no_new_instances);
        tracing::info!("the config was reloaded");
        self.gateway.update_clients();
    }

    /// Gives each user who has been added again an empty folder. `user add` does that too, but only
    /// on the machine where it is run.
    pub(crate) fn reset_folders_of_new_users(&self, config: &Config) {
        for account in config.users.all() {
            let (name, Some(added)) = (&account.name, account.added) else { continue };
            match self.gateway.state.reset_user_folder(name, added) {
                Ok(None) => {}
                Ok(Some(path)) => {
                    tracing::warn!("the files of an earlier `{name}` are now in {}", path.display())
                }
                Err(error) => tracing::error!("cannot give `{name}` a new folder: {error}"),
            }
        }
    }
}
