//! The edits behind `mcpbay user`.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use toml_edit::{Array, Datetime, DocumentMut, Item, RawString, Table, TableLike, Value};

use super::TokenHash;

pub fn add(
    file: &mut DocumentMut,
    name: &str,
    token: TokenHash,
    profiles: &[String],
    is_admin: bool,
    expires: Option<Timestamp>,
) -> Result<()> {
    let is_first = !file.contains_key("users");
    let mut user = Table::new();
    if is_first && !text(Some(file.trailing())).trim().is_empty() {
        // The comments that end the file belong to what is above them.
        user.decor_mut().set_prefix(format!("{}\n", text(Some(file.trailing()))));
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

    let users = section(file, "users")?;
    let twin = users.iter().find(|(other, _)| other.to_lowercase() == name.to_lowercase());
    let twin = twin.map(|(other, _)| other.to_owned()).unwrap_or_default();
    ensure!(twin.is_empty(), "there is a user `{twin}`; `mcpbay user rotate` gives a new token");
    users.insert(name, Item::Table(user));
    require_auth(file)
}

/// Without `expires`, the expiry stays as it is.
pub fn rotate(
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

pub fn remove(file: &mut DocumentMut, name: &str) -> Result<()> {
    let user = section(file, "users")?.remove(name).with_context(|| unknown(name))?;
    // Only the comment that touches a table is about it. The rest stays where it is.
    let above = user.as_table().map_or("", |user| text(user.decor().prefix())).replace('\r', "");
    if let Some((kept, _)) = above.rsplit_once("\n\n").filter(|(kept, _)| kept.contains('#')) {
        let position = user.as_table().and_then(Table::position);
        match header_after(file, position) {
            Some(next) => {
                let prefix = format!("{kept}\n{}", text(next.decor().prefix()));
                next.decor_mut().set_prefix(prefix);
            }
            None => {
                let trailing = format!("{kept}\n{}", text(Some(file.trailing())));
                file.set_trailing(trailing);
            }
        }
    }
    require_auth(file)
}

/// Written down, so that the endpoint stays locked when no user is left.
fn require_auth(file: &mut DocumentMut) -> Result<()> {
    set(section(file, "http")?, "auth", "required");
    Ok(())
}

pub(super) fn section<'f>(file: &'f mut DocumentMut, name: &str) -> Result<&'f mut dyn TableLike> {
    let section = file.entry(name).or_insert_with(|| {
        let mut table = Table::new();
        table.set_implicit(true);
        table.into()
    });
    section.as_table_like_mut().with_context(|| format!("`{name}` in the config is not a table"))
}

/// Keeps the comments around a value that is there.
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
        Some(moment) => set(user, "expires", moment.to_string().parse::<Datetime>()?),
        None => drop(user.remove("expires")),
    }
    Ok(())
}

/// The table whose header comes next in the text.
fn header_after(table: &mut Table, position: Option<isize>) -> Option<&mut Table> {
    if table.position() > position {
        return Some(table);
    }
    let below = table.iter_mut().flat_map(|(_, item)| match item {
        Item::Table(table) => vec![table],
        Item::ArrayOfTables(tables) => tables.iter_mut().collect(),
        _ => Vec::new(),
    });
    below.filter_map(|table| header_after(table, position)).min_by_key(|table| table.position())
}

fn text(raw: Option<&RawString>) -> &str {
    raw.and_then(RawString::as_str).unwrap_or_default()
}

fn unknown(name: &str) -> String {
    format!("there is no user `{name}`; `mcpbay user list` shows who there is")
}
