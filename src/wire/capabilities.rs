//! Client capabilities and log levels.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Json, Method, Object, meta::APPS_EXTENSION};

/// The client capabilities that can change what a legacy server does for a whole session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ClientFeatures {
    pub sampling: bool,
    pub sampling_tools: bool,
    pub sampling_context: bool,
    pub forms: bool,
    pub urls: bool,
    pub roots: bool,
    pub apps: bool,
}

impl ClientFeatures {
    /// Reads the features from a client's `capabilities` object.
    pub(crate) fn from_capabilities(capabilities: &Object) -> Self {
        let sampling = capabilities.object("sampling");
        let elicitation = capabilities.object("elicitation");
        let has = |group: &Option<Object>, key| group.as_ref().is_some_and(|group| group.has(key));
        Self {
            sampling: sampling.is_some(),
            sampling_tools: has(&sampling, "tools"),
            sampling_context: has(&sampling, "context"),
            // Before elicitation had modes, an empty object meant forms.
            forms: has(&elicitation, "form") || elicitation.is_some() && !has(&elicitation, "url"),
            urls: has(&elicitation, "url"),
            roots: capabilities.has("roots"),
            apps: has(&capabilities.object("extensions"), APPS_EXTENSION),
        }
    }

    pub(crate) fn to_capabilities(self) -> Object {
        let group = |members: &[(&str, bool)]| {
            let offered = members.iter().filter(|(_, offered)| *offered);
            offered.fold(Object::new(), |group, (key, _)| group.with(key, Object::new()))
        };
        let mut capabilities = Object::new();
        if self.sampling {
            let features = [("tools", self.sampling_tools), ("context", self.sampling_context)];
            capabilities.set("sampling", group(&features));
        }
        if self.forms || self.urls {
            capabilities.set("elicitation", group(&[("form", self.forms), ("url", self.urls)]));
        }
        if self.roots {
            capabilities.set("roots", json!({ "listChanged": true }));
        }
        if self.apps {
            let apps = json!({ APPS_EXTENSION: { "mimeTypes": ["text/html;profile=mcp-app"] } });
            capabilities.set("extensions", apps);
        }
        capabilities
    }

    /// Whether a client with these capabilities can answer this request.
    pub(crate) fn supports(self, method: &Method, params: &Object) -> bool {
        match method {
            Method::Sample => self.sampling && (self.sampling_tools || !params.has("tools")),
            Method::Elicit if params.is("mode", "url") => self.urls,
            Method::Elicit => self.forms,
            Method::ListRoots => self.roots,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl From<LogLevel> for Json {
    fn from(level: LogLevel) -> Self {
        Self::of(&level)
    }
}
