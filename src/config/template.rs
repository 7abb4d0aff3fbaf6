//! Config values that may contain `${…}`.

use serde::Deserialize;

use super::Environment;

/// A string, or a number or boolean that is read as a string, as in `PORT = 8080`.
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

/// A value whose environment variables are filled in, but whose per-user values are not yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Variable { name: String, value: String },
    Personal(Personal),
}

/// A placeholder whose value depends on the user who calls.
#[derive(Clone, Debug, PartialEq)]
pub enum Personal {
    /// `${user_dir}`
    Folder,
    /// `${user:NAME}`
    Secret(String),
}

impl Personal {
    /// Validates the name of a secret. The error does not quote the name, because the user may have
    /// typed the secret in its place.
    pub fn check_secret_name(name: &str) -> Result<(), &'static str> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let is_name = is_plain && (1..=128).contains(&name.len()) && !name.starts_with('-');
        is_name.then_some(()).ok_or("a secret's name is made of ASCII letters, digits, `_` and `-`")
    }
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

    /// Returns the final text. `user_value` supplies the value of each per-user placeholder.
    pub fn fill<E>(&self, personal: impl Fn(&Personal) -> Result<String, E>) -> Result<String, E> {
        let text = |part: &Part| match part {
            Part::Text(text) | Part::Variable { value: text, .. } => Ok(text.clone()),
            Part::Personal(what) => personal(what),
        };
        self.0.iter().map(text).collect()
    }

    /// Returns the name in each `${user:NAME}`.
    pub fn user_secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(Part::user_secret)
    }

    /// Returns the name of the `${user:NAME}` that the value starts with, if there is one.
    pub fn leading_secret(&self) -> Option<&str> {
        let is_empty = |part: &&Part| matches!(part, Part::Text(text) | Part::Variable { value: text, .. } if text.is_empty());
        self.0.iter().find(|part| !is_empty(part))?.user_secret()
    }

    /// Returns the environment variables that the template uses, with their values.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable { name, value } => Some((name.as_str(), value.as_str())),
            _ => None,
        })
    }
}

impl Part {
    fn user_secret(&self) -> Option<&str> {
        match self {
            Self::Personal(Personal::Secret(name)) => Some(name),
            _ => None,
        }
    }

    fn parse(expression: &str, environment: Environment) -> Result<Self, Unfilled> {
        if expression == "user_dir" {
            return Ok(Self::Personal(Personal::Folder));
        }
        if let Some(name) = expression.strip_prefix("user:").filter(|name| !name.starts_with('-')) {
            Personal::check_secret_name(name).map_err(|_| Unfilled::Malformed)?;
            return Ok(Self::Personal(Personal::Secret(name.to_owned())));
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
