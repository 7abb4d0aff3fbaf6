//! The JSON Schema of the config file, generated from the types that deserialize it.

use std::{borrow::Cow, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde::Deserialize;

use super::{Config, File, Pattern, Period, template::Scalar};

/// A value with its position in the file. This wraps `toml::Spanned`, which has no JSON Schema.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct Spanned<T>(toml::Spanned<T>);

impl<T> Spanned<T> {
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<T> Deref for Spanned<T> {
    type Target = toml::Spanned<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Config {
    /// Generates the schema in draft 7, which is the version that TOML editors support.
    pub fn json_schema() -> serde_json::Value {
        SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().into()
    }
}

impl<T: JsonSchema> JsonSchema for Spanned<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Implements `JsonSchema` for a type that is deserialized from a single value of these JSON types.
macro_rules! written_as {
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

written_as!(Scalar, "string", "number", "boolean");
written_as!(Period, "string", "number");
written_as!(Pattern, "string");
