//! Keeps secrets and logins up to date. Any process may change them.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::timeout};

use crate::{config::Config, credentials::Keyring, gateway::Gateway, upstream::Instance};

/// How long to wait before reading the vault again, while it cannot be read or watched.
const RETRY_WAIT: Duration = Duration::from_secs(2);

/// Reads the credentials, and replaces the instances whose credentials have changed.
pub(crate) struct CredentialSync {
    pub keyring: Arc<Keyring>,
    gateway: Arc<Gateway>,
    /// Notified once a server may need secrets or a login.
    needed: Notify,
}

impl CredentialSync {
    pub(super) fn new(gateway: &Arc<Gateway>, keyring: Arc<Keyring>) -> Arc<Self> {
        Arc::new(Self { keyring, gateway: gateway.clone(), needed: Notify::new() })
    }

    /// Reads the credentials if `config` is the first that may need any. If that fails, only the
    /// servers that need them are affected, and they report the reason.
    pub(crate) async fn prepare(&self, config: &Config) {
        let keyring = &self.keyring;
        let is_needed = config.servers.iter().any(|server| server.backend.may_need_credentials());
        if is_needed && !keyring.is_read() {
            if let Err(error) = keyring.read().await {
                report(&error);
            }
            self.needed.notify_one();
        }
    }

    /// Replaces the instances whose credentials are not those that were last read.
    pub(crate) async fn apply(&self) {
        if self.gateway.replace_instances(Instance::is_outdated).await {
            tracing::info!("credentials have changed, so the servers that use them start anew");
        }
    }

    /// Keeps the credentials up to date from when they are first needed, for as long as it is
    /// polled.
    pub(crate) async fn follow(&self) {
        self.needed.notified().await;
        let (keyring, changed) = (&self.keyring, Arc::new(Notify::new()));
        let listening = keyring.vault.listen(changed.clone());
        let mut is_readable = keyring.is_read();
        loop {
            let read = keyring.read().await;
            if let (Err(error), true) = (&read, is_readable) {
                report(error);
            }
            is_readable = read.is_ok();
            self.apply().await;
            let wait = if is_readable && listening.is_ok() { Duration::MAX } else { RETRY_WAIT };
            let _ = timeout(wait, changed.notified()).await;
        }
    }
}

fn report(error: &anyhow::Error) {
    tracing::error!("cannot read secrets and logins: {error:#}");
}
