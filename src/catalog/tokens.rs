//! Estimates how much of a model's context a tool's definition uses.

use crate::wire::{Json, Object};

/// Estimates the tokens of a tool's definition. A token is about four characters of English or
/// JSON, or one character of Chinese.
pub(crate) fn approximate_tokens(tool: &Object) -> usize {
    let [name, description] = ["name", "description"].map(|key| tool.text(key).unwrap_or_default());
    let schema: serde_json::Value =
        tool.get("inputSchema").and_then(Json::decode).unwrap_or_default();
    let text = format!("{name}{description}{schema}");
    text.chars().map(|c| if c.is_ascii() { 1 } else { 4 }).sum::<usize>().div_ceil(4)
}
