//! Checks whether a tool takes the argument that a rule is about.
//!
//! If it does not, a caller could meet the rule with a harmless value that the tool ignores.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::rules::key_splits;
use crate::wire::{Json, Object};

/// The keywords whose schemas describe the same value, or the members of it if it is an array.
const COMBINING: [&str; 7] = ["allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems"];

/// Whether a tool or prompt may take the argument at `path`. The answer is false only if its
/// definition lists its arguments and `path` is not among them.
pub(crate) fn may_take(definition: &Object, path: &str) -> bool {
    if let Some(schema) = definition.get("inputSchema") {
        return schema.decode().is_none_or(|root| may_have(vec![&root], path, &root));
    }
    let listed = definition.get("arguments").and_then(Json::items);
    let has_name = |argument: &Json| argument.object().is_some_and(|it| it.is("name", path));
    listed.is_none_or(|listed| listed.iter().any(has_name))
}

fn may_have(schemas: Vec<&Value>, path: &str, root: &Value) -> bool {
    let Some(lists) = property_lists(schemas, root) else { return true };
    key_splits(path).any(|(key, rest)| {
        let inner: Vec<_> = lists.iter().filter_map(|list| list.get(key)).collect();
        !inner.is_empty() && rest.is_none_or(|rest| may_have(inner, rest, root))
    })
}

/// Returns the `properties` of these schemas and of all schemas that they combine. Returns `None`
/// if they name no properties, or if there may be others that cannot be seen.
fn property_lists<'s>(
    mut schemas: Vec<&'s Value>,
    root: &'s Value,
) -> Option<Vec<&'s Map<String, Value>>> {
    let (mut lists, mut seen) = (Vec::new(), HashSet::new());
    while let Some(schema) = schemas.pop() {
        if !seen.insert(std::ptr::from_ref(schema)) {
            continue;
        }
        if schema.get("patternProperties").is_some() {
            return None;
        }
        if let Some(reference) = schema["$ref"].as_str() {
            schemas.push(root.pointer(reference.strip_prefix('#')?)?);
        }
        schemas.extend(schema.as_array().into_iter().flatten());
        schemas.extend(COMBINING.iter().filter_map(|keyword| schema.get(keyword)));
        let takes_any = schema.get("additionalProperties").is_some_and(|others| *others != false);
        lists.extend(schema["properties"].as_object().filter(|it| !it.is_empty() || !takes_any));
    }
    Some(lists).filter(|lists| !lists.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn takes(schema: Value, path: &str) -> bool {
        may_take(&Object::new().with("inputSchema", schema), path)
    }

    #[test]
    fn an_argument_is_looked_for_through_arrays_references_and_alternatives() {
        let schema = json!({
            "properties": {
                "edits": { "type": "array", "items": { "$ref": "#/$defs/edit" } },
                "options": { "anyOf": [{ "type": "null" }, { "properties": { "depth": {} } }] },
                "a.b": {},
                "free": { "type": "object" },
            },
            "$defs": { "edit": { "allOf": [{ "$ref": "#/$defs/edit" }], "properties": { "path": {} } } },
        });
        for path in ["edits", "edits.path", "options.depth", "a.b", "free.anything"] {
            assert!(takes(schema.clone(), path), "{path}");
        }
        for path in ["path", "Edits", "edits.paths", "options.path", "a"] {
            assert!(!takes(schema.clone(), path), "{path}");
        }
    }

    #[test]
    fn a_schema_that_does_not_list_its_arguments_may_take_any() {
        assert!(takes(json!({ "type": "object" }), "path"));
        assert!(takes(json!({ "properties": {}, "additionalProperties": true }), "path"));
        assert!(takes(json!({ "properties": { "a": {} }, "$ref": "other.json" }), "path"));
        assert!(!takes(json!({ "properties": {} }), "path"));
        assert!(!takes(
            json!({ "properties": { "paths": {} }, "additionalProperties": true }),
            "path"
        ));
    }
}
