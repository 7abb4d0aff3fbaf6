//! Translates each host's placeholders to the gateway's `${…}` syntax.

use std::{env, path::MAIN_SEPARATOR_STR, sync::LazyLock};

use indexmap::IndexSet;
use regex::{Captures, Regex};

use super::Origin;
use crate::{config::UserValue, hosts::Host};

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$\{(?<braced>[^{}]*)\}|\$\{|\$(?<bare>[A-Za-z_][A-Za-z0-9_]*)|%(?<percent>[A-Za-z_][A-Za-z0-9_()]{2,})%";
    Regex::new(pattern).expect("a valid pattern")
});

/// Translates the values of one entry.
pub(super) struct Translator<'a> {
    origin: Origin<'a>,
    /// The variables that the entry's own `env` sets. A program such as `mcp-remote` expands them
    /// itself, so they are not translated.
    own_variables: Vec<String>,
    pub notes: IndexSet<String>,
    /// Whether a value depends on the project that is open in the host, which the gateway cannot
    /// know.
    pub lacks_project: bool,
}

/// Escapes `text` so that the gateway does not expand it.
pub(crate) fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

impl<'a> Translator<'a> {
    pub(crate) fn new(origin: Origin<'a>, own_variables: Vec<String>) -> Self {
        Self { origin, own_variables, notes: IndexSet::new(), lacks_project: false }
    }

    pub(crate) fn value(&mut self, text: &str) -> String {
        self.translate(text, true)
    }

    /// Translates a command, a folder or a URL. Unlike other values, these may not contain a user's
    /// secret, which would let the user choose what runs or where requests go.
    pub(crate) fn destination(&mut self, text: &str) -> String {
        self.translate(text, false)
    }

    fn translate(&mut self, text: &str, takes_secrets: bool) -> String {
        let host = self.origin.host;
        if matches!(host, Some(Host::CherryStudio | Host::ClaudeDesktop | Host::Codex)) {
            return literal(text);
        }
        let translated = PLACEHOLDER.replace_all(text, |found: &Captures| {
            // In a URL, `%` starts an escape.
            let percent = found.name("percent").filter(|_| !text.contains("://"));
            let translated = match (found.name("braced"), found.name("bare").or(percent), host) {
                (Some(braced), ..) => self.braced(braced.as_str(), takes_secrets),
                (_, Some(name), Some(Host::Gemini)) => self.variable(name.as_str(), None),
                (_, Some(name), None) if !name.as_str().contains(char::is_lowercase) => {
                    let advice = "if Gemini CLI filled it in, import with --from gemini";
                    self.notes.insert(format!("a `$NAME` or `%NAME%` stays text; {advice}"));
                    None
                }
                _ => None,
            };
            translated.unwrap_or_else(|| literal(&found[0]))
        });
        translated.into_owned()
    }

    /// Translates the text inside `${…}`. Returns `None` if it is not a placeholder.
    fn braced(&mut self, inside: &str, takes_secrets: bool) -> Option<String> {
        let project = self.origin.project;
        let path = match (inside, project) {
            ("/" | "pathSeparator", _) => return Some(MAIN_SEPARATOR_STR.into()),
            ("userHome", _) => env::home_dir()?,
            ("workspaceFolder" | "workspaceRoot", Some(project)) => project.into(),
            ("workspaceFolderBasename", Some(project)) => project.file_name()?.into(),
            ("workspaceFolder" | "workspaceRoot" | "workspaceFolderBasename", None) => {
                self.lacks_project = true;
                return Some(self.substitute(inside, "WORKSPACE_FOLDER"));
            }
            _ => return self.lookup(inside, takes_secrets),
        };
        Some(literal(&path.to_string_lossy()))
    }

    fn lookup(&mut self, inside: &str, takes_secrets: bool) -> Option<String> {
        match inside.split_once(':') {
            None => self.variable(inside, None),
            Some((name, rest)) if rest.starts_with('-') => self.variable(name, Some(&rest[1..])),
            Some(("env", name)) => self.lookup(name, takes_secrets),
            Some(("input", id)) if takes_secrets && UserValue::check_secret_name(id).is_ok() => {
                self.notes
                    .insert(format!("the host asked for a value: run `mcpbay secret set {id}`"));
                Some(format!("${{user:{id}}}"))
            }
            Some((kind @ ("input" | "file" | "config" | "command"), what)) => {
                // Keep the `input` prefix. An id such as `path` alone would name another variable.
                let what = if kind == "input" { inside } else { what };
                let what = what.rsplit(['/', '\\']).next().unwrap_or(what);
                let name = what.replace(|c: char| !c.is_alphanumeric(), "_").to_uppercase();
                let name = name.trim_matches('_');
                (!name.is_empty()).then(|| self.substitute(inside, name))
            }
            Some(_) => None,
        }
    }

    fn variable(&self, name: &str, default: Option<&str>) -> Option<String> {
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_()".contains(c));
        let default = default.map(|default| format!(":-{default}")).unwrap_or_default();
        (is_name && !self.own_variables.iter().any(|own| own == name))
            .then(|| format!("${{{name}{default}}}"))
    }

    /// Returns the variable `name` as a replacement for a placeholder that only the host can fill
    /// in, and adds a note about it.
    fn substitute(&mut self, placeholder: &str, name: &str) -> String {
        self.notes.insert(format!(
            "only the host knows `${{{placeholder}}}`: write the value in place of `${{{name}}}`, \
             or set that variable"
        ));
        format!("${{{name}}}")
    }
}
