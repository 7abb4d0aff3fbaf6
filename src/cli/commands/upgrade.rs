//! `mcpbay upgrade`

use std::{path::Path, process::ExitCode, sync::Arc};

use anyhow::ensure;
use clap::Args;
use futures_util::future::join_all;
use unicode_width::UnicodeWidthStr;

use super::secret::UserOption;
use crate::{
    app::Report,
    cli::{
        table::Table,
        terminal::{escape_indented, notify},
        with_gateway,
    },
    config::{Backend, Launch, Location},
    identity::{Access, Requester, User, ViewSelector},
    local::{Request, RunningGateway},
    upstream::{Failure, Instance, ServerState},
    wire::ListKind,
};

/// Fetch the newest allowed version of npx and uvx servers, and list them again. Exits with 1 if one failed
#[derive(Args)]
pub(crate) struct Upgrade {
    /// The servers to upgrade [default: all that use npx or uvx]
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    #[command(flatten)]
    user: UserOption,
}

impl Upgrade {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        with_gateway(location.clone(), None, async |gateway, caller| {
            let name = self.user.name(&gateway.config.get())?.into();
            let user = User { name, ..caller.user().clone() };
            let access = Access { user, ..caller.access().clone() };
            let bound = gateway.catalog.bind(&ViewSelector { access, ..caller.selector }).await?;
            let names: Vec<_> = bound.instances.iter().map(|it| &*it.backend.name).collect();
            for server in &self.servers {
                let known = names.join(", ");
                ensure!(names.contains(&&**server), "no server `{server}` is served here: {known}");
            }

            let width = names.iter().map(|name| name.width()).max().unwrap_or_default();
            let mut table = Table::new(&["unchanged".len(), width, 0]);
            let (mut code, mut changed) = (ExitCode::SUCCESS, Vec::new());
            let mut is_empty = true;
            for (instance, name) in bound.instances.iter().zip(names) {
                if !self.servers.is_empty() && !self.servers.iter().any(|it| it == name) {
                    continue;
                }
                if instance.has_package() {
                    gateway.catalog.listing_files(instance).expire_all();
                }
                let (state, detail) = match upgrade(instance, caller.requester()).await {
                    Ok(Outcome::Installed(detail)) => {
                        changed.push(name);
                        ("installed", detail)
                    }
                    Ok(Outcome::Upgraded(detail)) => {
                        changed.push(name);
                        ("upgraded", detail)
                    }
                    Ok(Outcome::Unchanged(detail)) => ("unchanged", detail),
                    Ok(Outcome::Skipped)
                        if self.servers.is_empty() && !uses_launcher(&instance.backend) =>
                    {
                        continue;
                    }
                    Ok(Outcome::Skipped) => ("skipped", NOT_MANAGED.into()),
                    Err(failure) => {
                        code = ExitCode::FAILURE;
                        ("failed", failure.to_string())
                    }
                };
                table.add([state, name, &detail].map(escape_indented));
                table.flush()?;
                is_empty = false;
            }
            if is_empty {
                notify("No server here uses npx or uvx, so there is nothing to upgrade.");
            }
            advise_restarts(&location, &changed).await?;
            Ok(code)
        })
        .await
    }
}

const NOT_MANAGED: &str = "it is not a plain npx or uvx command, or the project chooses its copy";

enum Outcome {
    Installed(String),
    Upgraded(String),
    Unchanged(String),
    Skipped,
}

async fn upgrade(instance: &Arc<Instance>, requester: Requester) -> Result<Outcome, Failure> {
    if !instance.has_package() {
        return Ok(Outcome::Skipped);
    }
    let old = instance.version();
    instance.update().await?;
    // Starting the server lists it.
    let _lease = Instance::lease(instance, requester).await?;
    if instance.version().is_none() {
        // That start has installed the package, so its version can be found only now.
        instance.update().await?;
    }
    let tools = instance.listing().map_or(0, |it| it.items(ListKind::Tools).len());
    let tools = format!("{tools} tool{}", if tools == 1 { "" } else { "s" });
    Ok(match (old, instance.version()) {
        (_, None) => Outcome::Unchanged(format!("its launcher chooses the version, {tools}")),
        (Some(old), Some(new)) if old == new => Outcome::Unchanged(format!("{new}, {tools}")),
        (Some(old), Some(new)) => Outcome::Upgraded(format!("{old} -> {new}, {tools}")),
        (None, Some(new)) => Outcome::Installed(format!("{new}, {tools}")),
    })
}

/// Whether the command is npx or uvx, even if it cannot be run without them.
fn uses_launcher(backend: &Backend) -> bool {
    let Ok(Launch::Child(child)) = &backend.launch else { return false };
    let command = child.command.fill_with("");
    let program = Path::new(&command).file_stem().unwrap_or_default();
    let is_tool = child.args.first().is_some_and(|it| it.fill_with("") == "tool");
    program == "npx" || program == "uvx" || program == "uv" && is_tool
}

/// Says which of the `changed` servers a gateway is still running.
async fn advise_restarts(location: &Location, changed: &[&str]) -> anyhow::Result<()> {
    if changed.is_empty() {
        return Ok(());
    }
    let (gateways, mut instances) = (RunningGateway::all(location)?, Vec::new());
    let answers = join_all(gateways.iter().map(|it| it.request::<Report>(&Request::Status))).await;
    for (gateway, answer) in gateways.iter().zip(answers) {
        match answer {
            Ok(answer) => instances.extend(answer.into_iter().flat_map(|it| it.0.instances)),
            Err(error) => notify(&format!("The {gateway} may run an old version: {error:#}")),
        }
    }
    instances.retain(|it| matches!(it.state, ServerState::Starting | ServerState::Running));
    for name in changed.iter().filter(|name| instances.iter().any(|it| it.server == **name)) {
        notify(&format!("`{name}` is running, and needs a restart: mcpbay restart {name}"));
    }
    Ok(())
}
