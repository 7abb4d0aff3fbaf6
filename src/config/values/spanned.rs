//! Values that remember where they are in the file.

use std::ops::Deref;

use schemars::JsonSchema;
use serde::Deserialize;

// A value with its position in the file. This wraps `toml::Spanned`, which has no JSON Schema.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, bound = "T: JsonSchema")]
pub struct Spanned<T>(#[schemars(with = "T")] toml::Spanned<T>);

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
