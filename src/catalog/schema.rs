//! Repairs a tool's schemas where the intended meaning is clear. A valid schema keeps its exact
//! bytes.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};

use crate::wire::{Json, Object, headers::Param};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

/// Repairs a tool's schemas, or returns why the tool must be withheld.
pub(crate) fn repair(tool: &mut Object) -> Result<(), &'static str> {
    if !tool.has("inputSchema") {
        tool.set("inputSchema", Object::new());
    }
    let mut result = Err("its inputSchema is not a JSON object");
    tool.edit("inputSchema", |schema| result = repair_object_schema(schema));

    // An unusable output schema is removed. The tool works without it, and strict clients compile
    // every output schema in a list.
    let mut is_usable = true;
    tool.edit("outputSchema", |schema| {
        if schema.is("type", "object") {
            is_usable = repair_object_schema(schema).is_ok();
        }
    });
    let output = tool.get("outputSchema").and_then(Json::decode::<Value>);
    if !is_usable || output.is_some_and(|root| !compiles(&root, &Targets::of(&root))) {
        tool.remove("outputSchema");
    }
    result
}

/// Removes an output schema that is not an object, because legacy revisions allow only objects.
pub(crate) fn fit_for_legacy(tool: &mut Object) {
    if tool.object("outputSchema").is_some_and(|schema| !schema.is("type", "object")) {
        tool.remove("outputSchema");
    }
}

/// Returns the arguments that the schema marks with `x-mcp-header`.
pub(crate) fn header_params(tool: &Object) -> anyhow::Result<Arc<[Param]>> {
    let schema = tool.get("inputSchema").filter(|schema| schema.as_str().contains("x-mcp-header"));
    let Some(schema) = schema.and_then(Json::decode) else { return Ok(Arc::default()) };
    Param::all_in(&schema).map(Arc::from)
}

fn repair_object_schema(schema: &mut Object) -> Result<(), &'static str> {
    if !schema.is("type", "object") {
        let allows_object =
            schema.items("type").iter().any(|kind| kind.text().as_deref() == Some("object"));
        if schema.has("type") && !allows_object {
            return Err("its inputSchema is not of type `object`");
        }
        schema.set("type", "object");
    }

    // PHP and Lua write an empty object as `[]`.
    if !schema.has("properties")
        || schema.get("properties").and_then(Json::items).is_some_and(|items| items.is_empty())
    {
        schema.remove("properties");
    } else {
        let not_an_object = "the `properties` of its inputSchema are not an object";
        let mut properties = schema.object("properties").ok_or(not_an_object)?;
        let mut has_changed = false;
        for property in properties.values_mut().filter(|property| !property.is_object()) {
            let allows_anything =
                property.decode().ok_or("a property in its inputSchema is not a schema")?;
            *property = if allows_anything { json!({}) } else { json!({ "not": {} }) }.into();
            has_changed = true;
        }
        if has_changed {
            schema.set("properties", properties);
        }
    }

    match schema.get("required").and_then(Json::decode::<Value>) {
        None => {}
        Some(Value::Array(names)) if names.iter().all(Value::is_string) => {}
        Some(Value::Null | Value::Bool(false)) => drop(schema.remove("required")),
        Some(name @ Value::String(_)) => schema.set("required", json!([name])),
        Some(_) => return Err("the `required` of its inputSchema is not a list of names"),
    }
    Ok(())
}

/// Whether a schema is free of the mistakes that stop a validator. Nothing is ever fetched, so a
/// `$ref` must be local.
fn compiles(schema: &Value, targets: &Targets) -> bool {
    let Some(keywords) = schema.as_object() else { return schema.is_boolean() };
    let is_type = |kind: &Value| kind.as_str().is_some_and(|kind| TYPES.contains(&kind));
    let is_valid = |schema: &Value| compiles(schema, targets);
    keywords.iter().all(|(keyword, value)| match (keyword.as_str(), value) {
        ("$ref", Value::String(reference)) => targets.has(reference),
        ("type", Value::Array(kinds)) => kinds.iter().all(is_type),
        ("type", kind) => is_type(kind),
        ("required" | "enum", list) => list.is_array(),
        // Python's syntax for groups and flags, which JavaScript rejects.
        ("pattern", Value::String(pattern)) => {
            !pattern.contains("(?P") && !pattern.starts_with("(?i)")
        }
        ("properties" | "patternProperties" | "$defs" | "definitions", named) => {
            named.as_object().is_some_and(|named| named.values().all(is_valid))
        }
        ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(schemas)) => {
            schemas.iter().all(is_valid)
        }
        ("items" | "additionalProperties" | "contains", schema) => is_valid(schema),
        ("not" | "if" | "then" | "else", schema) => is_valid(schema),
        _ => true,
    })
}

/// What a `$ref` can point to.
struct Targets<'s> {
    root: &'s Value,
    /// Each `$id` and `$anchor` in the schema, with its keyword.
    declared: HashSet<(&'s str, &'s str)>,
}

impl<'s> Targets<'s> {
    fn of(root: &'s Value) -> Self {
        let (mut declared, mut unread) = (HashSet::new(), vec![root]);
        while let Some(value) = unread.pop() {
            let name = |keyword| Some((keyword, value[keyword].as_str()?));
            declared.extend(["$id", "$anchor"].into_iter().filter_map(name));
            unread.extend(value.as_array().into_iter().flatten());
            unread.extend(value.as_object().into_iter().flat_map(|members| members.values()));
        }
        Self { root, declared }
    }

    fn has(&self, reference: &str) -> bool {
        let decoded = percent_encoding::percent_decode_str(reference).decode_utf8_lossy();
        match decoded.strip_prefix('#') {
            Some(pointer) if pointer.is_empty() || pointer.starts_with('/') => {
                self.root.pointer(pointer).is_some()
            }
            anchor => {
                self.declared.contains(&("$id", reference))
                    || anchor.is_some_and(|anchor| self.declared.contains(&("$anchor", anchor)))
            }
        }
    }
}
