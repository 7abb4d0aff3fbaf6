//! A tool as a search result. The point of searching is to spare the model's context.

use serde_json::Value;

use crate::{
    catalog::Item,
    wire::{Json, Object},
};

const LONGEST_DESCRIPTION: usize = 400;
const LONGEST_REMARK: usize = 80;
const LARGEST_SCHEMA: usize = 1_500;

pub fn whole(tool: &Item) -> Object {
    let definition = tool.definition.object().unwrap_or_default();
    let member = |key| definition.get(key).cloned().unwrap_or_else(|| "".into());
    let summary = ["name", "description", "inputSchema"]
        .into_iter()
        .fold(Object::new(), |summary, key| summary.with(key, member(key)));
    summary.with("readOnly", Json::of(&tool.is_read_only))
}

/// A long schema loses its prose first, and then its depth.
pub fn abridged(tool: &Item) -> Object {
    let whole = whole(tool);
    let mut summary = whole.clone();
    if let Some(short) =
        whole.text("description").and_then(|text| shortened(&text, LONGEST_DESCRIPTION))
    {
        summary.set("description", &*short);
    }
    for depth in [usize::MAX, 1] {
        let large =
            summary.get("inputSchema").filter(|schema| schema.as_bytes().len() > LARGEST_SCHEMA);
        if let Some(mut schema) = large.and_then(Json::decode) {
            prune(&mut schema, depth);
            summary.set("inputSchema", schema);
        }
    }
    if summary == whole {
        summary
    } else {
        summary.with("abridged", "Search for its name to get the whole definition.")
    }
}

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
                *text = shortened(text, LONGEST_REMARK).unwrap_or_else(|| text.clone())
            }
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|schema| prune(schema, depth - 1))
            }
            ("items" | "anyOf" | "oneOf" | "allOf", schemas) => prune(schemas, depth),
            _ => {}
        }
    }
}

fn shortened(text: &str, longest: usize) -> Option<String> {
    text.char_indices().nth(longest).map(|(end, _)| format!("{}…", &text[..end]))
}
