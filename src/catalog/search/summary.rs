//! Formats a tool as a search result. Results are kept short, because search mode exists to save
//! the model's context.

use serde_json::Value;

use crate::{
    catalog::Item,
    wire::{Json, Object},
};

const MAX_DESCRIPTION_CHARS: usize = 400;
const MAX_SCHEMA_TEXT_CHARS: usize = 80;
const MAX_SCHEMA_BYTES: usize = 1_500;

pub(crate) fn full(tool: &Item) -> Object {
    let definition = tool.definition.object().unwrap_or_default();
    let member = |key| definition.get(key).cloned().unwrap_or_else(|| "".into());
    let members = ["name", "description", "inputSchema"].map(|key| (key, member(key)));
    let summary: Object = members.into_iter().collect();
    summary.with("readOnly", Json::of(&tool.is_read_only))
}

/// Shortens the description and the schema of a tool. A long schema first loses most of its text,
/// and then its nested levels.
pub(crate) fn abridged(tool: &Item) -> Object {
    let full = full(tool);
    let mut summary = full.clone();
    let description = full.text("description").unwrap_or_default();
    if let Some(short) = shortened(&description, MAX_DESCRIPTION_CHARS) {
        summary.set("description", &*short);
    }
    for depth in [usize::MAX, 1] {
        let large =
            summary.get("inputSchema").filter(|schema| schema.as_bytes().len() > MAX_SCHEMA_BYTES);
        if let Some(mut schema) = large.and_then(Json::decode) {
            prune(&mut schema, depth);
            summary.set("inputSchema", schema);
        }
    }
    if summary != full {
        summary.set("abridged", "Search for its name to get the whole definition.");
    }
    summary
}

/// Removes the keywords that are not needed to call a tool, and the properties deeper than `depth`.
fn prune(schema: &mut Value, depth: usize) {
    let Some(keywords) = schema.as_object_mut() else {
        return schema.as_array_mut().into_iter().flatten().for_each(|schema| prune(schema, depth));
    };
    keywords.retain(|keyword, _| match keyword.as_str() {
        "type" => true,
        "properties" | "required" => depth > 0,
        "title" | "examples" | "$schema" => false,
        _ => depth > 1,
    });
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("description", Value::String(text)) => {
                *text = shortened(text, MAX_SCHEMA_TEXT_CHARS).unwrap_or_else(|| text.clone())
            }
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|schema| prune(schema, depth - 1))
            }
            ("items" | "anyOf" | "oneOf" | "allOf", schemas) => prune(schemas, depth),
            _ => {}
        }
    }
}

fn shortened(text: &str, max_chars: usize) -> Option<String> {
    text.char_indices().nth(max_chars).map(|(end, _)| format!("{}…", &text[..end]))
}
