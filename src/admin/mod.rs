//! Administrative changes, for the commands and the console alike.
//!
//! Each function makes one change and records it in the audit log. The caller decides who may make
//! the change, and shows the outcome.

pub(crate) mod key;
pub(crate) mod logins;
pub(crate) mod pins;
pub(crate) mod secrets;
pub(crate) mod servers;
pub(crate) mod users;

use std::sync::Arc;

use anyhow::Result;

use crate::{app::key::open_state, audit::Journal, config::Config, credentials::Keyring};

const NOT_RECORDED: &str = "This change is not in the audit log";

/// Shows a line to the person who makes a change, while the change is being made.
pub(crate) type Notify = fn(&str);

/// Opens the secrets and logins, in a process that has no gateway.
pub(crate) async fn open_keyring(config: &Config) -> Result<Arc<Keyring>> {
    Ok(Keyring::new(&open_state(config.store.as_ref()).await?, Arc::default()))
}

/// Runs `change` with a journal that is opened only for it, in a process that has no gateway.
/// A journal that cannot be written does not fail the change, but is reported to `notify`.
pub(crate) async fn with_journal<T>(
    config: &Config,
    notify: Notify,
    change: impl AsyncFnOnce(&Journal) -> Result<T>,
) -> Result<T> {
    let state = open_state(config.store.as_ref()).await?;
    let journal = Journal::open(&state, &config.audit, Arc::default());
    let outcome = change(&journal).await;
    journal.close().await;
    if journal.is_failing() {
        notify(&format!("{NOT_RECORDED}, which cannot be written."));
    }
    outcome
}

/// Records a change that has already been made, in a process that has no gateway.
pub(crate) async fn record(
    config: &Config,
    event: &'static str,
    user: Option<&str>,
    detail: &str,
    notify: Notify,
) -> Result<()> {
    with_journal(config, notify, async |journal| {
        journal.event(event, user, detail);
        Ok(())
    })
    .await
}
