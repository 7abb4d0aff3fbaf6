//! Single values that are read as text.

use schemars::JsonSchema;
use serde::Deserialize;

// A string, or a number or boolean that is read as a string, as in `PORT = 8080`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String", extend("type" = ["string", "number", "boolean"]))]
pub struct Scalar(pub String);

impl TryFrom<toml::Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Array(_) | toml::Value::Table(_) => Err("write one value, in quotes"),
            other => Ok(Self(other.to_string())),
        }
    }
}
