//! The validated settings of a server.

use std::sync::Arc;

use anyhow::ensure;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    config::{ChildLaunch, Filter, Launch, Pattern, Period, Problem, Spanned, Template},
    wire::{Method, Revision},
};

/// The name of the built-in server, which no other server may use while it is enabled.
pub(crate) const BUILTIN_SERVER: &str = "sysmon";

/// A server, and how it appears in the catalog. Except for `backend`, these settings can change
/// without restarting the server.
#[derive(Debug)]
pub struct Server {
    pub backend: Arc<Backend>,
    /// The byte offset of the server's table in the config file.
    pub offset: usize,
    pub prefix: Option<String>,
    /// The folders of the hosts that are offered the server. `None` means all clients.
    pub projects: Option<Vec<String>>,
    pub(super) allow: Option<Spanned<Vec<Pattern>>>,
    pub(super) deny: Vec<Pattern>,
    /// The tools for which `install` tells the host to ask the user before each call.
    pub confirm: Vec<Pattern>,
    pub tools: IndexMap<String, Spanned<ToolOverride>>,
    /// Whether a new or changed tool is withheld until it is approved.
    pub is_pinned: bool,
    /// How long a call may go without progress.
    pub timeout: Period,
}

/// The settings that a running instance depends on.
#[derive(Debug, PartialEq)]
pub struct Backend {
    pub name: Arc<str>,
    pub launch: Result<Launch<Template>, LaunchError>,
    pub scope: Scope,
    pub roots: bool,
    pub protocol: Option<Revision>,
    pub start_timeout: Period,
    pub idle_timeout: Option<Period>,
    pub keep_alive: bool,
}

/// The problems with environment variables that keep one server from being launched.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct LaunchError(pub Vec<Problem>);

impl Backend {
    /// Whether the server may send a request of this method to a client. The check is needed
    /// because a server can use a capability that it was never offered.
    pub fn may_request(&self, method: &Method) -> bool {
        self.scope != Scope::Shared && (self.roots || *method != Method::ListRoots)
    }

    pub fn is_builtin(&self) -> bool {
        matches!(self.launch, Ok(Launch::Sysmon))
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.launch, Ok(Launch::Remote(_)))
    }

    /// Returns the launch settings if the server is a child process.
    pub fn child(&self) -> Option<&ChildLaunch<Template>> {
        if let Ok(Launch::Child(child)) = &self.launch { Some(child) } else { None }
    }

    /// Returns the name in each `${user:NAME}` of the launch settings.
    pub fn user_secrets(&self) -> impl Iterator<Item = &str> {
        self.launch.iter().flat_map(Launch::user_secrets)
    }

    /// Whether the server may need a user's secret or login. Any remote server may ask for a login.
    pub fn may_need_credentials(&self) -> bool {
        self.is_remote() || self.user_secrets().next().is_some()
    }
}

/// Whether each user or each session gets its own instance of the server, or all share one.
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

/// The complete name under which the tool is exposed: 1 to 48 ASCII letters, digits, `_` and `-`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct ExposedName(pub String);

impl ExposedName {
    pub const MAX_LEN: usize = 48;

    pub fn allows(c: char) -> bool {
        c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
    }
}

impl TryFrom<String> for ExposedName {
    type Error = anyhow::Error;

    fn try_from(name: String) -> anyhow::Result<Self> {
        let max = Self::MAX_LEN;
        let is_valid = (1..=max).contains(&name.len()) && name.chars().all(Self::allows);
        ensure!(is_valid, "hosts accept only 1 to {max} ASCII letters, digits, `_` and `-`");
        Ok(Self(name))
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
