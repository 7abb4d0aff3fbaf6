//! Reads and edits TOML through the same data model as JSON.

use anyhow::anyhow;
use serde_json::Value;
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike, Value as Toml};

use super::json::Members;
use crate::config::syntax_fix;

/// Parses a TOML document. The error does not quote the line, because it may contain a secret.
pub(crate) fn parse(text: &str) -> anyhow::Result<Members> {
    toml::from_str(text).map_err(|error| {
        let offset = error.span().unwrap_or_default().start;
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let message = [error.message(), syntax_fix(text, offset)].join("; ");
        anyhow!("line {line}: {}", message.trim_end_matches("; "))
    })
}

/// Changes `document` from the data `old` to the data `new`, with as few edits as possible. A new
/// table inside a top-level table is a server, and gets a `[section]` at the end of the file.
pub(crate) fn update(document: &mut DocumentMut, old: &Members, new: &Members) {
    let mut last_comments = document.trailing().as_str().unwrap_or_default().to_owned();
    let mut is_first = document.iter().next().is_none();
    let mut section = |depth: usize| {
        let mut table = Table::new();
        table.set_implicit(depth == 0);
        if depth == 1 {
            // Comments at the end of the file describe what is above them, so they stay there.
            let comments = std::mem::take(&mut last_comments);
            table.decor_mut().set_prefix(match (comments.trim_end(), is_first) {
                ("", true) => String::new(),
                ("", false) => "\n".to_owned(),
                (comments, _) => format!("{comments}\n\n"),
            });
            table.set_position(Some(isize::MAX));
            is_first = false;
        }
        table
    };
    update_table(document.as_table_mut(), old, new, 0, &mut section);
    document.set_trailing(last_comments);
}

/// Updates one table recursively. `section` creates each new table that gets a header, where the
/// parent allows headers.
fn update_table(
    table: &mut dyn TableLike,
    old: &Members,
    new: &Members,
    depth: usize,
    section: &mut dyn FnMut(usize) -> Table,
) {
    old.keys().filter(|key| !new.contains_key(*key)).for_each(|key| drop(table.remove(key)));
    let empty = Members::new();
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        if value.is_object() && depth < 2 && !table.contains_key(key) {
            table.insert(key, Item::Table(section(depth)));
        }
        let before = old.get(key).unwrap_or(&Value::Null);
        match (table.get_mut(key), before, value) {
            (Some(item), _, Value::Object(new)) if item.is_table_like() => {
                let depth = if item.is_table() { depth + 1 } else { 2 };
                let inner = item.as_table_like_mut().expect("it is like a table");
                update_table(inner, before.as_object().unwrap_or(&empty), new, depth, section);
            }
            (Some(Item::Value(Toml::Array(items))), Value::Array(old), Value::Array(new))
                if new.starts_with(old) =>
            {
                new[old.len()..].iter().for_each(|item| items.push(to_toml(item)));
            }
            (Some(item), ..) => *item = to_toml(value).into(),
            (None, ..) => drop(table.insert(key, to_toml(value).into())),
        }
    }
}

fn to_toml(value: &Value) -> Toml {
    match value {
        // The string is written on one line, so that converting line endings cannot change it.
        Value::String(text) if text.contains('\n') => {
            value.to_string().parse().unwrap_or(text.into())
        }
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key, to_toml(value))).collect::<InlineTable>().into()
        }
        other => other.to_string().parse().unwrap_or(other.to_string().into()),
    }
}
