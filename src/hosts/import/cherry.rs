//! Support for Cherry Studio: its database, its package mirrors and its tool names.

use std::path::Path;

use anyhow::Context;
use rusqlite::{Connection, OpenFlags, Row, types::ValueRef};
use serde_json::{Value, json};

use crate::hosts::json::Members;

const JSON_COLUMNS: [&str; 5] =
    ["args", "env", "headers", "disabledTools", "disabledAutoApproveTools"];
const FLAG_COLUMNS: [&str; 2] = ["isActive", "longRunning"];
/// Cherry Studio 2.x truncates a tool name at this length, and appends `_` and a hash.
const MAX_READABLE_LEN: usize = 42;
const HASH_DIGITS: usize = 20;

/// Reads the servers from the database of 2.x, and returns them in the export format of 1.x.
pub(crate) fn read_database(path: &Path) -> anyhow::Result<Value> {
    let read = || {
        let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let mut query = database.prepare("SELECT * FROM mcp_server ORDER BY rowid")?;
        let keys: Vec<_> = query.column_names().map(camel_case).collect();
        query.query_map([], |row| entry(&keys, row))?.collect::<Result<Vec<_>, _>>()
    };
    let servers = read().context("it cannot be read as Cherry Studio 2.x's database")?;
    Ok(json!({ "mcpServers": servers }))
}

/// Converts a row to a server entry. `keys` are the column names in camel case.
fn entry(keys: &[String], row: &Row) -> rusqlite::Result<Members> {
    let member = |(index, key): (usize, &String)| {
        let value = match row.get_ref(index)? {
            ValueRef::Integer(number) if FLAG_COLUMNS.contains(&&**key) => (number != 0).into(),
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(text) => {
                let parsed = serde_json::from_slice(text).ok();
                let parsed = parsed.filter(|_| JSON_COLUMNS.contains(&&**key));
                parsed.unwrap_or_else(|| String::from_utf8_lossy(text).into())
            }
            ValueRef::Null | ValueRef::Blob(_) => Value::Null,
        };
        Ok((key.clone(), value))
    };
    keys.iter().enumerate().map(member).collect()
}

fn camel_case(column: &str) -> String {
    let mut words = column.split('_');
    let mut key = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        key.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        key.extend(letters);
    }
    key
}

/// Returns the environment variables through which Cherry Studio passes `registryUrl` to `command`.
pub(crate) fn mirror_variables(command: &str) -> &'static [&'static str] {
    match command {
        "npx" => &["NPM_CONFIG_REGISTRY"],
        "uvx" | "uv" => &["UV_DEFAULT_INDEX", "PIP_INDEX_URL"],
        _ => &[],
    }
}

/// Converts a name that Cherry Studio showed to the model, such as `mcp__entry__moveFile`, to a
/// pattern for the tool's original name. The separators are lost, so the pattern accepts any
/// character before each capital.
pub(crate) fn tool_pattern(model_facing: &str) -> Option<String> {
    let is_hash =
        |end: &str| end.len() == HASH_DIGITS && end.chars().all(|c| c.is_ascii_hexdigit());
    let hashed = model_facing.rsplit_once('_').filter(|(_, end)| is_hash(end));
    let readable = hashed.map_or(model_facing, |(readable, _)| readable);
    let (_, tool) = readable.strip_prefix("mcp__")?.split_once("__")?;
    let mut pattern = String::new();
    for c in tool.chars() {
        pattern.extend(c.is_ascii_uppercase().then_some('?'));
        pattern.push(c.to_ascii_lowercase());
    }
    pattern.extend((hashed.is_some() && readable.len() >= MAX_READABLE_LEN).then_some('*'));
    Some(pattern)
}
