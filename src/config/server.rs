//! A configured server.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Filter, Launch, Pattern, Period, Spanned, Template};
use crate::wire::{Method, Revision};

/// A server, and how it appears in the catalog. These settings change without a restart.
#[derive(Debug)]
pub struct Server {
    pub backend: Arc<Backend>,
    /// Where it stands in the file.
    pub offset: usize,
    pub prefix: Option<String>,
    pub(super) allow: Option<Spanned<Vec<Pattern>>>,
    pub(super) deny: Vec<Pattern>,
    /// The tools that `install` has the host ask about before each call.
    pub confirm: Vec<Pattern>,
    pub tools: IndexMap<String, Spanned<ToolOverride>>,
    /// Its tools are served only as they were approved.
    pub is_pinned: bool,
    /// How long a call may go without progress.
    pub timeout: Period,
}

/// The settings that a running instance depends on.
#[derive(Debug, PartialEq)]
pub struct Backend {
    pub name: Arc<str>,
    /// A variable that is not set fails this server and no other.
    pub launch: Result<Launch<Template>, String>,
    pub scope: Scope,
    pub roots: bool,
    pub protocol: Option<Revision>,
    pub start_timeout: Period,
    pub idle_timeout: Option<Period>,
    pub keep_alive: bool,
}

impl Backend {
    /// Whether this kind of question may be passed on. A server can ask what it was never offered.
    pub fn may_ask(&self, method: &Method) -> bool {
        self.scope != Scope::Shared && (self.roots || *method != Method::ListRoots)
    }

    pub fn is_builtin(&self) -> bool {
        matches!(self.launch, Ok(Launch::Sysmon))
    }

    /// Any remote server may turn out to want a login.
    pub fn may_need_credentials(&self) -> bool {
        self.launch.as_ref().is_ok_and(|launch| {
            matches!(launch, Launch::Remote(_)) || launch.user_secrets().next().is_some()
        })
    }
}

/// Who gets an instance of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    User,
    Session,
    Shared,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolOverride {
    pub name: Option<ExposedName>,
    pub description: Option<String>,
}

/// A whole tool name that every host accepts.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct ExposedName(pub String);

impl ExposedName {
    pub const LONGEST: usize = 48;

    pub fn allows(c: char) -> bool {
        c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
    }
}

impl TryFrom<String> for ExposedName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if (1..=Self::LONGEST).contains(&name.len()) && name.chars().all(Self::allows) {
            return Ok(Self(name));
        }
        Err(format!("hosts accept only 1 to {} ASCII letters, digits, `_` and `-`", Self::LONGEST))
    }
}

impl Server {
    pub fn name(&self) -> &str {
        &self.backend.name
    }

    pub fn filter(&self) -> Filter<'_> {
        Filter { allow: self.allow.as_ref(), deny: &self.deny }
    }
}
