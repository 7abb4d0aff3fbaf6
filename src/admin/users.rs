//! Adding and removing the users who have a token, and replacing their tokens.
//!
//! Revoking a token needs only the config file. It succeeds without the master key, free disk space
//! or the store, so a failure of the later steps is only reported.

use std::{io, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{NOT_RECORDED, Notify};
use crate::{
    app::key::open_state,
    config::{Account, Config, Location, TokenHash, Users, users},
    credentials::Keyring,
};

/// Adds a user and returns their token, of which only the hash is stored.
pub(crate) async fn add(
    location: &Location,
    name: &str,
    profiles: &[String],
    is_admin: bool,
    expires: Option<Timestamp>,
    notify: Notify,
) -> Result<String> {
    Users::check_name(name).map_err(|why| anyhow!(why))?;
    let (token, hash) = new_token()?;
    let state = open_state(location.load_store()?.as_ref()).await?;
    let edit = location.edit(|file| users::add(file, name, hash, profiles, is_admin, expires))?;

    // The new user must get nothing from an earlier user of the same name.
    let keyring = Keyring::new(&state, Arc::default());
    for (secret, _) in keyring.secrets_of(name).await? {
        notify(&format!("The secret {secret} of an earlier `{name}` is removed."));
    }
    keyring.remove_user(name).await?;
    let added = edit.after.users.named(name).and_then(|account| account.added);
    if let Some(moved) = state.reset_user_folder(name, added.unwrap_or_default())? {
        notify(&format!("The files of an earlier `{name}` are now in {}.", moved.display()));
    }

    record(&edit.save()?, "user_added", name, notify).await?;
    Ok(token)
}

/// Replaces a user's token and returns the new one. An `expires` of `None` keeps the old expiry,
/// and `Some(None)` removes it.
pub(crate) async fn rotate(
    location: &Location,
    name: &str,
    expires: Option<Option<Timestamp>>,
    notify: Notify,
) -> Result<String> {
    let (token, hash) = new_token()?;
    let edit = location.edit(|file| users::rotate(file, name, hash, expires))?;
    let expires = edit.after.users.named(name).and_then(|account| account.expires);
    ensure!(
        expires.is_none_or(|expires| expires > Timestamp::now()),
        "the token has expired; give --expires as well"
    );
    if let Err(error) = record(&edit.save()?, "user_rotated", name, notify).await {
        notify(&format!("{NOT_RECORDED}: {error:#}"));
    }
    Ok(token)
}

/// Removes a user with their secrets and logins. The removal is reported as soon as the config is
/// saved, since the later steps may be slow or fail.
pub(crate) async fn remove(location: &Location, name: &str, notify: Notify) -> Result<()> {
    let config = location.edit(|file| users::remove(file, name))?.save()?;
    notify(&format!("Removed `{name}`."));
    if let Err(error) = record(&config, "user_removed", name, notify).await {
        notify(&format!("{NOT_RECORDED}: {error:#}"));
    }
    if let Err(error) = async { super::open_keyring(&config).await?.remove_user(name).await }.await
    {
        let left = "Any secrets and logins of theirs stay until a `user add` of that name";
        notify(&format!("{left}: {error:#}"));
    }
    Ok(())
}

/// A user's settings without their token, as they are listed and recorded.
pub(crate) fn describe(account: &Account) -> Value {
    let Account { name, profiles, is_admin, expires, .. } = account;
    json!({ "name": name, "profiles": profiles, "admin": is_admin, "expires": expires })
}

/// Records a change to a user, with the settings that they have now.
async fn record(config: &Config, event: &'static str, name: &str, notify: Notify) -> Result<()> {
    let settings = config.users.named(name).map(|account| describe(account).to_string());
    super::record(config, event, Some(name), &settings.unwrap_or_default(), notify).await
}

fn new_token() -> Result<(String, TokenHash)> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    let token = format!("mcpbay_{}", BASE64_URL_SAFE_NO_PAD.encode(random));
    let hash = TokenHash::of(token.as_bytes());
    Ok((token, hash))
}
