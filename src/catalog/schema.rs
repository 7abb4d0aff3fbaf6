//! Mending a tool's schemas where their meaning is plain. A valid one keeps its exact bytes.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};

use crate::wire::{Json, Object, headers::Param};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

pub fn mend(tool: &mut Object) -> Result<(), &'static str> {
    if !tool.has("inputSchema") {
        tool.set("inputSchema", Object::new());
    }
    let mut verdict = Err("its inputSchema is not a JSON object");
    tool.edit("inputSchema", |schema| verdict = mend_object_schema(schema));

    // A tool works without an output schema, and strict clients compile each one that they list.
    let mut is_usable = true;
    tool.edit("outputSchema", |schema| {
        if schema.is("type", "object") {
            is_usable = mend_object_schema(schema).is_ok();
        }
    });
    let output = tool.get("outputSchema").and_then(Json::decode::<Value>);
    if !is_usable || output.is_some_and(|root| !compiles(&root, &Targets::of(&root))) {
        tool.remove("outputSchema");
    }
    verdict
}

/// Legacy revisions know only objects as structured output.
pub fn fit_for_legacy(tool: &mut Object) {
    if tool.object("outputSchema").is_some_and(|schema| !schema.is("type", "object")) {
        tool.remove("outputSchema");
    }
}

pub fn header_params(tool: &Object) -> anyhow::Result<Arc<[Param]>> {
    let annotated =
        tool.get("inputSchema").filter(|schema| schema.as_str().contains("x-mcp-header"));
    annotated
        .and_then(Json::decode)
        .map_or(Ok(Arc::default()), |schema| Param::all_in(&schema).map(Arc::from))
}

fn mend_object_schema(schema: &mut Object) -> Result<(), &'static str> {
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
        let mut properties = schema
            .object("properties")
            .ok_or("the `properties` of its inputSchema are not an object")?;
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

/// Looks for the mistakes that stop a validator. Nothing is ever fetched, so a `$ref` must be local.
fn compiles(schema: &Value, targets: &Targets) -> bool {
    let Some(keywords) = schema.as_object() else { return schema.is_boolean() };
    let is_type = |kind: &Value| kind.as_str().is_some_and(|kind| TYPES.contains(&kind));
    let all = |schemas: &Vec<Value>| schemas.iter().all(|schema| compiles(schema, targets));
    keywords.iter().all(|(keyword, value)| match (keyword.as_str(), value) {
        ("$ref", Value::String(reference)) => targets.has(reference),
        ("type", Value::Array(kinds)) => kinds.iter().all(is_type),
        ("type", kind) => is_type(kind),
        ("required" | "enum", list) => list.is_array(),
        // Python's syntax for groups and flags, which JavaScript rejects.
        ("pattern", Value::String(pattern)) => {
            !pattern.contains("(?P") && !pattern.starts_with("(?i)")
        }
        ("properties" | "patternProperties" | "$defs" | "definitions", named) => named
            .as_object()
            .is_some_and(|named| named.values().all(|schema| compiles(schema, targets))),
        ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(schemas)) => {
            all(schemas)
        }
        (
            "items" | "additionalProperties" | "contains" | "not" | "if" | "then" | "else",
            schema,
        ) => compiles(schema, targets),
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
