//! Reads and edits JSON that may have comments and trailing commas. An edit keeps both.

use anyhow::{Context, anyhow, ensure};
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
    errors::{ParseError, ParseErrorKind},
    tokens::Token,
};
use serde_json::{Map, Value};

/// The members of a JSON object or a TOML table.
pub(crate) type Members = Map<String, Value>;

/// Turns off JSON5's escapes, which would read `"C:\Users"` as `C:Users`.
fn options() -> ParseOptions {
    ParseOptions { allow_extended_string_escapes: false, ..ParseOptions::default() }
}

/// Parses a JSON object. An empty text counts as an empty object.
pub(crate) fn parse(text: &str) -> anyhow::Result<Members> {
    let parsed = jsonc_parser::parse_to_serde_value::<Option<Value>>(text, &options());
    match parsed.map_err(|error| explain(&error, text))? {
        Some(Value::Object(members)) => Ok(members),
        Some(_) => Err(anyhow!("it is not a JSON object: it should start with {{")),
        None => Ok(Members::new()),
    }
}

/// Like [`parse`], but also accepts members without braces, as people copy them from a web page.
pub(crate) fn parse_fragment(text: &str) -> anyhow::Result<Members> {
    let mut scanner = jsonc_parser::Scanner::new(text, &Default::default());
    let first = std::iter::from_fn(|| scanner.scan().ok()?)
        .find(|token| !matches!(token, Token::CommentLine(_) | Token::CommentBlock(_)));
    match first {
        Some(Token::String(_)) => parse(&format!("{{{text}\n}}")),
        _ => parse(text.trim_end().trim_end_matches(',')),
    }
}

/// Describes a syntax error and suggests a fix. The line is never quoted, because it may contain a
/// secret.
fn explain(error: &ParseError, text: &str) -> anyhow::Error {
    let number = error.line_display();
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let has_lookalike = line.contains(['“', '”', '‘', '’', '：', '，', '｛', '｝', '【', '】']);
    let fix = if matches!(error.kind(), ParseErrorKind::String(_)) && line.contains('\\') {
        r#"; double each backslash of a Windows path: "C:\\Tools""#
    } else if has_lookalike {
        "; use plain ASCII quotes, colons, commas and brackets, not typographic or full-width ones"
    } else {
        ""
    };
    anyhow!("line {number}, column {}: {}{fix}", error.column_display(), error.kind())
}

/// Changes `text` from the data `old` to the data `new`, with as few edits as possible.
pub(crate) fn rewrite(text: &str, old: &Members, new: &Members) -> anyhow::Result<String> {
    let root = CstRootNode::parse(text, &options())?;
    update(&root.object_value_or_create().context("it is not a JSON object")?, old, new);
    let text = root.to_string();
    // If a key is repeated, the edit changes the first one, but a host reads the last.
    ensure!(parse(&text)? == *new, "it has a key such as `mcpServers` twice; merge the two");
    Ok(text)
}

fn update(object: &CstObject, old: &Members, new: &Members) {
    let removed = old.keys().filter(|key| !new.contains_key(*key));
    removed.filter_map(|key| object.get(key)).for_each(|member| member.remove());
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (object.get(key), old.get(key), value) {
            (_, Some(Value::Object(old)), Value::Object(new)) => {
                update(&object.object_value_or_set(key), old, new)
            }
            (_, Some(Value::Array(old)), Value::Array(new)) if new.starts_with(old) => {
                let array = object.array_value_or_set(key);
                new[old.len()..].iter().for_each(|item| drop(array.append(to_cst(item))));
            }
            (Some(member), ..) => member.set_value(to_cst(value)),
            (None, ..) => drop(object.append(key, to_cst(value))),
        }
    }
}

fn to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(key, value)| (key.clone(), to_cst(value))).collect(),
        ),
    }
}

/// Returns the strings in `value` if it is an array, and nothing otherwise.
pub(crate) fn strings(value: &Value) -> impl Iterator<Item = &str> + Clone {
    value.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Appends to the array at `key` each of `items` that it does not contain yet.
pub(crate) fn add_unique(
    members: &mut Members,
    key: &str,
    items: impl IntoIterator<Item: Into<Value>>,
) {
    for item in items.into_iter().map(Into::into) {
        let list = members.entry(key).or_insert(Value::Array(Vec::new()));
        if let Some(list) = list.as_array_mut().filter(|list| !list.contains(&item)) {
            list.push(item);
        }
    }
}

/// Returns the object at `key`, and adds it first if it is missing.
pub(crate) fn object_at<'m>(
    members: &'m mut Members,
    key: &str,
) -> anyhow::Result<&'m mut Members> {
    let member = members.entry(key).or_insert(Members::new().into());
    member.as_object_mut().with_context(|| format!("`{key}` should hold names and their settings"))
}
