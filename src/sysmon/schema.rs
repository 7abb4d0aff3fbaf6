//! Tool schemas that the strictest clients accept: no references, dialect or number formats.

use std::sync::Arc;

use rmcp::model::JsonObject;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};

/// Generates a tool's input schema.
pub(crate) fn input<T: JsonSchema>() -> Arc<JsonObject> {
    plain::<T>(SchemaSettings::default().for_deserialize())
}

/// Generates a tool's output schema.
pub(crate) fn output<T: JsonSchema>() -> Arc<JsonObject> {
    plain::<T>(SchemaSettings::default().for_serialize())
}

fn plain<T: JsonSchema>(mut settings: SchemaSettings) -> Arc<JsonObject> {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let settings = settings.with_transform(RecursiveTransform(|schema: &mut Schema| {
        schema.remove("format");
        schema.remove("title");
    }));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    Arc::new(std::mem::take(schema.ensure_object()))
}
