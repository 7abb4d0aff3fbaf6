//! Deserializes TOML, and continues after a mistake so that all mistakes are reported together.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

use super::{Loader, near_miss, safe_to_quote};

pub(super) const WINDOWS_PATH_FIX: &str =
    r"put a Windows path in single quotes, where a backslash is just that: 'C:\Tools\server.exe'";

/// Deserializes the loader's source, and reports each mistake.
///
/// Serde stops at the first mistake. So the key with the mistake is removed and the rest is tried
/// again, until it loads.
pub(super) fn deserialize_leniently<T: DeserializeOwned + Default>(loader: &mut Loader) -> T {
    let text = &loader.source.text;
    if text.trim_start_matches('\u{feff}').trim_start().starts_with('{') {
        loader.report(0, "this is JSON, not TOML", "write each server as a [servers.NAME] table");
        return T::default();
    }
    let (mut table, syntax_errors) = DeTable::parse_recoverable(text);
    for error in syntax_errors {
        let offset = error.span().unwrap_or_default().start;
        // One typing mistake often causes several errors on its line.
        if !loader.problem_lines().contains(&loader.source.line(offset)) {
            loader.report(offset, error.message(), syntax_fix(text, offset));
        }
    }
    let syntax_error_lines = loader.problem_lines();
    loop {
        let error = match T::deserialize(Deserializer::from(table.clone())) {
            Ok(value) => return value,
            Err(error) => error,
        };
        let span = error.span().unwrap_or_default();
        let key = remove_member(table.get_mut(), 0, &span, &mut loader.incomplete_tables);
        if !syntax_error_lines.contains(&loader.source.line(span.start)) {
            let (what, fix) = explain(error.message(), key.as_deref().unwrap_or_default());
            loader.report(span.start, what, fix);
        }
        if key.is_none() {
            return T::default();
        }
    }
}

/// Removes the innermost member that contains `span`, and returns its key. `start` is the offset of
/// `table`. The offset of the table that loses the member is added to `incomplete`.
fn remove_member(
    table: &mut DeTable,
    start: usize,
    span: &Range<usize>,
    incomplete: &mut Vec<usize>,
) -> Option<String> {
    // A key in a header lies within the span of the table that the header opens.
    let is_own_key = table.keys().any(|key| key.span() == *span);
    let mut values = table.iter_mut().filter(|_| !is_own_key);
    let inner = values.find_map(|(_, value)| remove_nested(value, span, incomplete));
    inner.or_else(|| {
        let contains = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
        let value_contains = |value: &Spanned<DeValue>| {
            let items = value.get_ref().as_array().into_iter().flatten();
            items.chain([value]).any(|value| contains(value.span()))
        };
        let (key, _) =
            table.iter().find(|(key, value)| contains(key.span()) || value_contains(value))?;
        let key = key.get_ref().to_string();
        table.remove(key.as_str());
        incomplete.push(start);
        Some(key)
    })
}

fn remove_nested(
    value: &mut Spanned<DeValue>,
    span: &Range<usize>,
    incomplete: &mut Vec<usize>,
) -> Option<String> {
    let start = value.span().start;
    match value.get_mut() {
        DeValue::Table(table) => remove_member(table, start, span, incomplete),
        DeValue::Array(items) => {
            items.iter_mut().find_map(|item| remove_nested(item, span, incomplete))
        }
        _ => None,
    }
}

/// Rewrites serde's error message in the terms of the config file, and suggests a fix.
fn explain(message: &str, key: &str) -> (String, String) {
    let key = safe_to_quote(key);
    let (cause, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let choose = |typed: &str| match near_miss(typed, expected.split('`').skip(1).step_by(2)) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use {expected}"),
    };
    if cause.starts_with("unknown field") {
        let fix = match key {
            "disabled" => "write `enabled = false`".to_owned(),
            "mcpServers" | "mcp_servers" => "did you mean `servers`?".to_owned(),
            _ => choose(key),
        };
        (format!("unknown key `{key}`"), fix)
    } else if let Some(typed) = cause.strip_prefix("unknown variant ") {
        let typed = safe_to_quote(typed.trim_matches('`'));
        (format!("`{key}` cannot be `{typed}`"), choose(typed))
    } else if cause.starts_with("invalid type") || cause.starts_with("invalid value") {
        // Serde's message is not shown, because it quotes the value, which may be a secret.
        let expected = match expected {
            "a sequence" => r#"a list, such as ["one", "two"]"#,
            "a boolean" => "true or false, without quotes",
            "a string" => "text in quotes",
            "a JSON number" => "a number, without quotes",
            size if size.contains("byte size") => r#"a size, such as "16 MiB""#,
            table if table == "a map" || table.starts_with("struct") => {
                "a table of keys and values"
            }
            number if number.contains("size") || number.starts_with("a nonzero") => {
                "a positive whole number"
            }
            other => other,
        };
        (format!("`{key}` has the wrong kind of value"), format!("write {expected}"))
    } else {
        (format!("`{key}`: {message}"), String::new())
    }
}

/// Suggests a fix for the syntax error at `offset`. The result is empty unless the error has one of
/// the common causes.
pub(crate) fn syntax_fix(text: &str, offset: usize) -> &'static str {
    let start = text[..text.floor_char_boundary(offset)].rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let at_error = text.get(offset..).and_then(|rest| rest.chars().next());
    let before_error = text.get(start..offset).unwrap_or_default();
    if before_error.contains('\\') && line.contains('"') {
        WINDOWS_PATH_FIX
    } else if line.starts_with("```") {
        "remove this line, a code fence that was copied with the text"
    } else if line.contains(['“', '”', '‘', '’', '＝', '，', '【', '】', '［', '］', '＃'])
    {
        "use plain ASCII quotes, commas, brackets and `=`, not typographic or full-width ones"
    } else if line.contains(['\u{a0}', '\u{3000}', '\u{200b}']) {
        "this line has a non-breaking, full-width or invisible space; type a plain one"
    } else if at_error.is_some_and(|c| c.is_alphabetic() && !c.is_ascii()) {
        r#"put names and values in quotes: [servers."天气"]"#
    } else {
        ""
    }
}

/// Whether the string literal `raw` is a Windows path whose backslashes were read as valid escapes,
/// as in `"C:\new\tools"`.
pub(crate) fn is_mangled_path(raw: &str) -> bool {
    static PATH_THEN_ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^"((.*[ =;])?[A-Za-z]:|\.\.?|~)(\\\\[^\\]*)*\\[befnrt]"#)
            .expect("a valid pattern")
    });
    raw.contains('\\') && PATH_THEN_ESCAPE.is_match(raw)
}
