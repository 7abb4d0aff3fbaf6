//! The report on all hosts and instances, for `mcpbay status` and the console.

use serde::{Deserialize, Serialize};

use super::App;
use crate::{
    gateway::{Gateway, Session},
    identity::User,
    upstream::{Instance, ServerState},
    wire::ListKind,
};

/// Its fields are also those of `status --json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    /// The URL of the MCP endpoint.
    pub http: Option<String>,
    pub config_error: Option<String>,
    pub hosts: Vec<HostReport>,
    pub instances: Vec<InstanceReport>,
}

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostReport {
    /// The name that the host gives itself, once it has sent a request.
    pub client: Option<String>,
    pub project: String,
    pub profile: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct InstanceReport {
    pub server: String,
    pub state: ServerState,
    pub pid: Option<u32>,
    /// Absent if the server is the same in every project.
    pub project: Option<String>,
    /// Absent if all users share the instance.
    pub user: Option<String>,
    /// How many of the attached hosts have used it.
    pub hosts: usize,
    pub tools: Option<usize>,
    pub restarts: u32,
    pub last_error: Option<String>,
    /// The version of a launcher's package: the one that is running, or else the installed one.
    pub version: Option<String>,
}

impl Report {
    /// This reads the disk.
    pub(crate) fn of(app: &App, http: Option<String>) -> Self {
        let sessions = app.gateway.sessions.all();
        let mut hosts: Vec<_> = sessions.iter().filter_map(|it| HostReport::of(it)).collect();
        hosts.sort();
        let instances = InstanceReport::all(&app.gateway);
        Self { http, config_error: app.reloader.error(), hosts, instances }
    }
}

impl HostReport {
    fn of(session: &Session) -> Option<Self> {
        let workspace = session.access.workspace.as_ref()?;
        (!session.access.is_detached()).then(|| Self {
            client: session.host_name().filter(|name| !name.is_empty()).map(String::from),
            project: workspace.project.display().to_string(),
            profile: session.access.profile.as_deref().map(String::from),
        })
    }
}

impl InstanceReport {
    /// Reports on every instance, in the order of their servers' names.
    pub(crate) fn all(gateway: &Gateway) -> Vec<Self> {
        let mut all: Vec<_> =
            gateway.pool.instances().iter().map(|it| Self::of(gateway, it)).collect();
        all.sort_by_cached_key(|it| (it.server.clone(), it.user.clone(), it.project.clone()));
        all
    }

    /// Says whom the instance is for: a project, or a user of a team.
    pub(crate) fn owner(&self) -> Option<String> {
        let user = self.user.as_ref().filter(|name| *name != User::LOCAL);
        self.project.clone().or(user.map(|name| format!("user {name}")))
    }

    pub(crate) fn of(gateway: &Gateway, instance: &Instance) -> Self {
        let health = App::health(gateway, instance);
        Self {
            server: instance.backend.name.to_string(),
            state: health.state,
            pid: health.pid,
            project: instance.placement.project.as_ref().map(|it| it.display().to_string()),
            user: instance.user().map(|user| user.name.to_string()),
            hosts: instance.host_count(),
            tools: gateway.catalog.listing(instance).map(|it| it.items(ListKind::Tools).len()),
            restarts: health.restarts,
            last_error: health.last_error.map(|failure| failure.parts().0),
            version: match instance.connection() {
                Some(connection) => connection.link.package_version.get().cloned(),
                None => instance.version(),
            },
        }
    }
}
