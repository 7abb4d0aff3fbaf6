//! The method names of all MCP revisions, and the kinds of lists.

use std::fmt;

use super::{Json, Output};

macro_rules! methods {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Method {
            $($variant,)*
            Other(Box<str>),
        }

        impl Method {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other(name) => name,
                }
            }
        }

        impl From<&str> for Method {
            fn from(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    other => Self::Other(other.into()),
                }
            }
        }
    };
}

methods! {
    Initialize = "initialize",
    Initialized = "notifications/initialized",
    Discover = "server/discover",
    Ping = "ping",
    ListTools = "tools/list",
    ListPrompts = "prompts/list",
    ListResources = "resources/list",
    ListTemplates = "resources/templates/list",
    CallTool = "tools/call",
    GetPrompt = "prompts/get",
    ReadResource = "resources/read",
    Complete = "completion/complete",
    SetLevel = "logging/setLevel",
    Subscribe = "resources/subscribe",
    Unsubscribe = "resources/unsubscribe",
    Listen = "subscriptions/listen",
    GetTask = "tasks/get",
    UpdateTask = "tasks/update",
    CancelTask = "tasks/cancel",
    Elicit = "elicitation/create",
    Sample = "sampling/createMessage",
    ListRoots = "roots/list",
    Acknowledged = "notifications/subscriptions/acknowledged",
    Cancelled = "notifications/cancelled",
    Progress = "notifications/progress",
    Log = "notifications/message",
    ToolsChanged = "notifications/tools/list_changed",
    PromptsChanged = "notifications/prompts/list_changed",
    ResourcesChanged = "notifications/resources/list_changed",
    RootsChanged = "notifications/roots/list_changed",
    ResourceUpdated = "notifications/resources/updated",
    TaskUpdated = "notifications/tasks",
}

impl Method {
    /// Returns the key of the parameter that names the request's tool, prompt, resource or task.
    pub fn subject_key(&self) -> Option<&'static str> {
        match self {
            Self::CallTool | Self::GetPrompt => Some("name"),
            Self::ReadResource => Some("uri"),
            Self::GetTask | Self::UpdateTask | Self::CancelTask => Some("taskId"),
            _ => None,
        }
    }

    pub(super) fn write(&self, out: &mut impl Output) {
        match self {
            Self::Other(name) => out.put_json(&Json::of(name)),
            known => ["\"", known.as_str(), "\""].iter().for_each(|part| out.put(part.as_bytes())),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The four kinds of items that a server lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    pub(crate) const ALL: [Self; 4] =
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub(crate) fn listed_by(method: &Method) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.method() == *method)
    }

    pub(crate) fn changed_by(method: &Method) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.notification() == *method)
    }

    pub(crate) fn method(self) -> Method {
        match self {
            Self::Tools => Method::ListTools,
            Self::Prompts => Method::ListPrompts,
            Self::Resources => Method::ListResources,
            Self::Templates => Method::ListTemplates,
        }
    }

    pub(crate) fn notification(self) -> Method {
        match self {
            Self::Tools => Method::ToolsChanged,
            Self::Prompts => Method::PromptsChanged,
            Self::Resources | Self::Templates => Method::ResourcesChanged,
        }
    }

    /// Returns the key of the items in a list result.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Templates => "resourceTemplates",
            other => other.capability(),
        }
    }

    pub(crate) fn capability(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources | Self::Templates => "resources",
        }
    }

    /// Returns the key in a `subscriptions/listen` filter that subscribes to changes of this list.
    pub(crate) fn filter(self) -> &'static str {
        match self {
            Self::Tools => "toolsListChanged",
            Self::Prompts => "promptsListChanged",
            Self::Resources | Self::Templates => "resourcesListChanged",
        }
    }
}
