//! Storing and removing a user's OAuth logins to remote servers.

use std::sync::Arc;

use anyhow::Result;
use url::Url;

use crate::{audit::Journal, config::Config, credentials::Keyring};

/// Finishes a login with the URL that the authorization server redirected the browser to. Returns
/// `false` if that URL belongs to no login that the user has begun.
pub(crate) async fn finish(
    keyring: &Arc<Keyring>,
    journal: &Journal,
    config: &Config,
    user: &str,
    callback: &Url,
) -> Result<bool> {
    let account = keyring.finish_login(config, user, callback).await?;
    Ok(account.inspect(|it| journal.event("logged_in", Some(user), &it.server)).is_some())
}

/// Removes a login, and returns whether it existed.
pub(crate) async fn log_out(
    keyring: &Keyring,
    journal: &Journal,
    config: &Config,
    server: &str,
    user: &str,
) -> Result<bool> {
    let existed = keyring.log_out(config, server, user).await?;
    if existed {
        journal.event("logged_out", Some(user), server);
    }
    Ok(existed)
}
