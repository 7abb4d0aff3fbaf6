//! The JSON Schema of the config file, generated from the types that deserialize it.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};

use super::{Config, File, Pattern, Period, Scalar};

impl Config {
    /// Generates the schema in draft 7, which is the version that TOML editors support.
    pub fn json_schema() -> serde_json::Value {
        SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().into()
    }
}

/// Implements `JsonSchema` for a type that is deserialized from a single value of these JSON types.
macro_rules! scalar_schema {
    ($type:ty, $($kind:literal),+) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": [$($kind),+] })
            }
        }
    };
}

scalar_schema!(Scalar, "string", "number", "boolean");
scalar_schema!(Period, "string", "number");
scalar_schema!(Pattern, "string");
