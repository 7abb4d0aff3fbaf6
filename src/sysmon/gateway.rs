//! The status of the gateway and its servers, with each server's CPU and memory use.

use std::fmt::{self, Display, Formatter};

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    monitor::Monitor,
    process::Usage,
    text::{Label, list, reading},
};

/// The status that the gateway supplies for `get_gateway_status`.
#[derive(Clone, Debug, Default)]
pub(crate) struct GatewayStatus {
    /// The path of the config file.
    pub config: Option<String>,
    pub config_error: Option<String>,
    pub servers: Vec<ServerStatus>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub(crate) struct ServerStatus {
    pub name: String,
    pub state: String,
    /// The MCP revision spoken with it.
    pub revision: Option<String>,
    pub tools: usize,
    pub restarts: u32,
    pub last_error: Option<String>,
    /// Withheld tools and other remarks.
    pub notes: Vec<String>,
    pub pid: Option<u32>,
}

// A `GatewayStatus` with the resource use of each server added.
#[derive(Serialize, JsonSchema)]
pub(crate) struct GatewayReport {
    /// The path of the config file.
    config: Option<Label>,
    config_error: Option<String>,
    servers: Vec<ServerReport>,
}

#[derive(Serialize, JsonSchema)]
struct ServerReport {
    #[serde(flatten)]
    status: ServerStatus,
    /// Of its process and all descendants.
    usage: Option<Usage>,
}

impl GatewayReport {
    pub(crate) async fn of(status: GatewayStatus, monitor: &Monitor) -> Self {
        let has_children = status.servers.iter().any(|server| server.pid.is_some());
        let system = if has_children { monitor.sample().system.get().await } else { None };
        let servers = status.servers.into_iter().map(|status| ServerReport {
            usage: status.pid.and_then(|pid| system.as_ref()?.processes.tree_usage(pid)),
            status,
        });
        let config = status.config.map(Label::new);
        Self { config, config_error: status.config_error, servers: servers.collect() }
    }
}

impl Display for GatewayReport {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.config.iter().try_for_each(|path| writeln!(f, "Config file: {path}"))?;
        // The error is not escaped as a `Label`, because the gateway wrote it and its line breaks
        // matter.
        self.config_error.iter().try_for_each(|error| writeln!(f, "Config error:\n{error}"))?;
        list(f, "Servers", &self.servers, "none")
    }
}

impl Display for ServerReport {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let ServerStatus { name, state, revision, tools, restarts, last_error, notes, pid } =
            &self.status;
        let (name, state) = (Label::new(name), Label::new(state));
        write!(f, "{name}: {state}; tools: {tools}; restarts: {restarts}")?;
        revision.iter().try_for_each(|revision| write!(f, "; MCP {}", Label::new(revision)))?;
        pid.iter().try_for_each(|pid| write!(f, "\n  Process {pid}: {}", reading(&self.usage)))?;
        last_error.iter().try_for_each(|it| write!(f, "\n  Last error: {}", Label::new(it)))?;
        notes.iter().try_for_each(|note| write!(f, "\n  Note: {}", Label::new(note)))
    }
}
