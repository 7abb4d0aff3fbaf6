//! Values with `${…}` in them.

use serde::Deserialize;

use super::Environment;

/// Text, or a number or boolean that stands for its text: `PORT = 8080`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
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

/// A value in which the environment is filled in, and what depends on the caller is not yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Variable { name: String, value: String },
    Personal(Personal),
}

/// What differs from one caller to the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Personal {
    /// `${user_dir}`
    Folder,
}

pub(super) enum Unfilled {
    Unset(String),
    Malformed,
}

impl Template {
    pub(super) fn parse(text: &str, environment: Environment) -> Result<Self, Unfilled> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                parts.push(Part::Text(format!("{before}${{")));
                rest = after;
                continue;
            }
            let (expression, after) = after.split_once('}').ok_or(Unfilled::Malformed)?;
            parts.extend([Part::Text(before.to_owned()), Part::parse(expression, environment)?]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    pub fn fill<E>(&self, personal: impl Fn(&Personal) -> Result<String, E>) -> Result<String, E> {
        let text = |part: &Part| match part {
            Part::Text(text) | Part::Variable { value: text, .. } => Ok(text.clone()),
            Part::Personal(what) => personal(what),
        };
        self.0.iter().map(text).collect()
    }

    /// The environment variables in it, and their values.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable { name, value } => Some((name.as_str(), value.as_str())),
            _ => None,
        })
    }
}

impl Part {
    fn parse(expression: &str, environment: Environment) -> Result<Self, Unfilled> {
        if expression == "user_dir" {
            return Ok(Self::Personal(Personal::Folder));
        }
        let (name, default) = match expression.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (expression, None),
        };
        // Parentheses are for Windows' `ProgramFiles(x86)`.
        let is_name = name.chars().all(|c| c.is_alphanumeric() || "_()".contains(c));
        if name.is_empty() || !is_name || default.is_some_and(|default| default.contains("${")) {
            return Err(Unfilled::Malformed);
        }
        let value = match default {
            Some(default) => {
                environment(name).filter(|set| !set.is_empty()).or(Some(default.into()))
            }
            None => environment(name),
        };
        let value = value.ok_or_else(|| Unfilled::Unset(name.to_owned()))?;
        Ok(Self::Variable { name: name.to_owned(), value })
    }
}
