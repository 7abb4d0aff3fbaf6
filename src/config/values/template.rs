//! Config values that may contain `${…}`.

use std::convert::Infallible;

use crate::config::{
    Environment, Loader, Problem, Scalar, Spanned,
    parse::{WINDOWS_PATH_FIX, is_mangled_path},
    safe_to_quote,
};

/// The value that `Source::parse_allowing_unset` gives to an unset variable.
pub(crate) const UNSET_VALUE: &str = "-unset-";

/// Stands for `${project}` in a filled value until the child starts. The value is therefore the same
/// in every project, and so is the server's cached list. No real path or variable has this character.
pub(crate) const PROJECT_MARKER: &str = "\0";

/// A value whose environment variables are filled in, but whose per-user values are not yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Variable { name: String, value: String },
    User(UserValue),
}

/// A placeholder whose value depends on the user who calls.
#[derive(Clone, Debug, PartialEq)]
pub enum UserValue {
    /// `${user_dir}`
    Folder,
    /// `${user:NAME}`
    Secret(String),
}

impl UserValue {
    /// Validates the name of a secret. The error does not quote the name, because the user may have
    /// typed the secret in its place.
    pub fn check_secret_name(name: &str) -> Result<(), &'static str> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let is_name = is_plain && (1..=128).contains(&name.len()) && !name.starts_with('-');
        is_name.then_some(()).ok_or("a secret's name is made of ASCII letters, digits, `_` and `-`")
    }
}

enum ParseError {
    /// The variable of this name is not set and has no default.
    Unset(String),
    Malformed,
}

impl Template {
    /// Parses a value from the file. Returns `None` if the value is invalid, which is reported, or
    /// if a variable is not set, which is added to `unset`.
    pub fn resolve(
        value: &Spanned<Scalar>,
        unset: &mut Vec<Problem>,
        loader: &mut Loader,
    ) -> Option<Self> {
        let offset = value.span().start;
        let raw = &loader.source.text[value.span()];
        if is_mangled_path(raw) && !loader.problem_lines().contains(&loader.source.line(offset)) {
            let what = "a backslash in double quotes starts an escape";
            loader.report(offset, what, WINDOWS_PATH_FIX);
        }
        // An unquoted value keeps its spelling: `3.10` is a version, and not the number 3.1.
        let text = if raw.starts_with(['"', '\'']) { &value.get_ref().0 } else { raw };
        match Self::parse(text, loader.environment) {
            Ok(template) => return Some(template),
            Err(ParseError::Unset(name)) => {
                // Someone may have put the token itself between the braces.
                let name =
                    if name.contains(char::is_lowercase) { safe_to_quote(&name) } else { &name };
                let fix = format!(
                    "set it where the gateway is started, or give a default: ${{{name}:-value}}"
                );
                let what = format!("the variable {name} is not set");
                unset.push(loader.source.problem(offset, what, fix));
            }
            Err(ParseError::Malformed) => {
                let fix =
                    "write ${NAME}, ${NAME:-default} or ${user:NAME}; $${ stands for a plain ${";
                loader.report(offset, "this ${…} is not a variable", fix);
            }
        }
        None
    }

    /// Like [`Self::resolve`], but an unset variable is reported like any other mistake.
    pub fn resolve_required(value: &Spanned<Scalar>, loader: &mut Loader) -> Option<Self> {
        let mut unset = Vec::new();
        let template = Self::resolve(value, &mut unset, loader);
        unset.into_iter().for_each(|problem| loader.push(problem));
        template
    }

    fn parse(text: &str, environment: Environment) -> Result<Self, ParseError> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                parts.push(Part::Text(format!("{before}${{")));
                rest = after;
                continue;
            }
            let (expression, after) = after.split_once('}').ok_or(ParseError::Malformed)?;
            parts.extend([Part::Text(before.to_owned()), Part::parse(expression, environment)?]);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    /// Returns the final text. `per_user` supplies the value of each per-user placeholder.
    pub fn fill<E>(&self, per_user: impl Fn(&UserValue) -> Result<String, E>) -> Result<String, E> {
        let text = |part: &Part| match part {
            Part::Text(text) | Part::Variable { value: text, .. } => Ok(text.clone()),
            Part::User(what) => per_user(what),
        };
        self.0.iter().map(text).collect()
    }

    /// Returns the text with `placeholder` in place of every per-user value.
    pub fn fill_with(&self, placeholder: &str) -> String {
        let Ok(text) = self.fill(|_| Ok::<_, Infallible>(placeholder.to_owned()));
        text
    }

    /// Returns the name in each `${user:NAME}`.
    pub fn user_secrets(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(Part::user_secret)
    }

    /// Returns the name of the `${user:NAME}` that the value starts with, if there is one.
    pub fn leading_secret(&self) -> Option<&str> {
        let is_empty = |part: &&Part| match part {
            Part::Text(text) | Part::Variable { value: text, .. } => text.is_empty(),
            Part::User(_) => false,
        };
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
            Self::User(UserValue::Secret(name)) => Some(name),
            _ => None,
        }
    }

    fn parse(expression: &str, environment: Environment) -> Result<Self, ParseError> {
        if expression == "project" {
            return Ok(Self::Text(PROJECT_MARKER.into()));
        }
        if expression == "user_dir" {
            return Ok(Self::User(UserValue::Folder));
        }
        if let Some(name) = expression.strip_prefix("user:").filter(|name| !name.starts_with('-')) {
            UserValue::check_secret_name(name).map_err(|_| ParseError::Malformed)?;
            return Ok(Self::User(UserValue::Secret(name.to_owned())));
        }
        let (name, default) = expression.split_once(":-").unzip();
        let name = name.unwrap_or(expression);
        // Parentheses are for Windows' `ProgramFiles(x86)`.
        let is_name = name.chars().all(|c| c.is_alphanumeric() || "_()".contains(c));
        if name.is_empty() || !is_name || default.is_some_and(|default| default.contains("${")) {
            return Err(ParseError::Malformed);
        }
        // A default also replaces an empty value, as in a shell.
        let value = environment(name).filter(|set| default.is_none() || !set.is_empty());
        let value = value.or(default.map(str::to_owned));
        let value = value.ok_or_else(|| ParseError::Unset(name.to_owned()))?;
        Ok(Self::Variable { name: name.to_owned(), value })
    }
}
