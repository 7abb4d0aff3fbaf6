//! Setting and removing a user's secrets.

use anyhow::Result;

use crate::{audit::Journal, credentials::Keyring};

pub(crate) async fn set(
    keyring: &Keyring,
    journal: &Journal,
    user: &str,
    name: &str,
    value: &str,
) -> Result<()> {
    keyring.set_secret(user, name, value).await?;
    journal.event("secret_set", Some(user), name);
    Ok(())
}

/// Removes a secret, and returns whether it existed.
pub(crate) async fn remove(
    keyring: &Keyring,
    journal: &Journal,
    user: &str,
    name: &str,
) -> Result<bool> {
    let existed = keyring.remove_secret(user, name).await?;
    if existed {
        journal.event("secret_removed", Some(user), name);
    }
    Ok(existed)
}
