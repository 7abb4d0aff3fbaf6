//! Edits that add a user, rotate a user's token or remove a user.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use toml_edit::{Array, Datetime, DocumentMut, Item, Table, TableLike, Value};

use super::document::{raw_text, remove_table, section};
use crate::config::TokenHash;

pub(crate) fn add(
    file: &mut DocumentMut,
    name: &str,
    token: TokenHash,
    profiles: &[String],
    is_admin: bool,
    expires: Option<Timestamp>,
) -> Result<()> {
    let is_first = !file.contains_key("users");
    let mut user = Table::new();
    if is_first && !raw_text(Some(file.trailing())).trim().is_empty() {
        // Comments at the end of the file describe what is above them, so they stay above the user.
        user.decor_mut().set_prefix(format!("{}\n", raw_text(Some(file.trailing()))));
        file.set_trailing("");
    }
    set(&mut user, "token_sha256", token.to_hex());
    if !profiles.is_empty() {
        set(&mut user, "profiles", Array::from_iter(profiles));
    }
    if is_admin {
        set(&mut user, "admin", true);
    }
    set_expiry(&mut user, expires)?;
    set(&mut user, "added", format!("{:.3}", Timestamp::now()).parse::<Datetime>()?);

    let users = section(file, "users")?;
    let is_same = |other: &str| other.to_lowercase() == name.to_lowercase();
    if let Some((other, _)) = users.iter().find(|(other, _)| !other.is_empty() && is_same(other)) {
        bail!("there is a user `{other}`; `mcpbay user rotate` gives a new token");
    }
    users.insert(name, Item::Table(user));
    require_auth(file)
}

/// Replaces a user's token. If `expires` is `None`, the expiry is not changed.
pub(crate) fn rotate(
    file: &mut DocumentMut,
    name: &str,
    token: TokenHash,
    expires: Option<Option<Timestamp>>,
) -> Result<()> {
    let user = section(file, "users")?.get_mut(name).and_then(Item::as_table_like_mut);
    let user = user.with_context(|| unknown(name))?;
    set(user, "token_sha256", token.to_hex());
    expires.map_or(Ok(()), |expires| set_expiry(user, expires))
}

pub(crate) fn remove(file: &mut DocumentMut, name: &str) -> Result<()> {
    remove_table(file, "users", name).with_context(|| unknown(name))?;
    require_auth(file)
}

/// Sets `auth = "required"`, so that the endpoint stays closed after the last user is removed.
fn require_auth(file: &mut DocumentMut) -> Result<()> {
    set(section(file, "http")?, "auth", "required");
    Ok(())
}

/// Sets `key`, and keeps the comments around its old value.
fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let mut value = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, value.into())),
    }
}

fn set_expiry(user: &mut dyn TableLike, expires: Option<Timestamp>) -> Result<()> {
    match expires {
        Some(time) => set(user, "expires", time.to_string().parse::<Datetime>()?),
        None => drop(user.remove("expires")),
    }
    Ok(())
}

fn unknown(name: &str) -> String {
    format!("there is no user `{name}`; `mcpbay user list` shows who there is")
}
