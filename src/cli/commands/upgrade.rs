//! `mcpbay upgrade`

use std::{process::ExitCode, sync::Arc};

use anyhow::ensure;
use clap::Args;
use unicode_width::UnicodeWidthStr;

use super::secret::UserOption;
use crate::{
    cli::{
        table::Table,
        terminal::{escape_indented, notify},
        with_gateway,
    },
    config::Location,
    identity::{Access, Requester, User, ViewSelector},
    upstream::{Failure, Instance},
    wire::ListKind,
};

/// Fetch what npx or uvx would run today, and list those servers again. Exits with 1 if one failed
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
        with_gateway(location, None, async |gateway, caller| {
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
            let mut table = Table::new(&["upgraded".len(), width, 0]);
            let (mut code, mut upgraded) = (ExitCode::SUCCESS, Vec::new());
            let mut is_empty = true;
            for (instance, name) in bound.instances.iter().zip(names) {
                if !self.servers.is_empty() && !self.servers.iter().any(|it| it == name) {
                    continue;
                }
                let (state, detail) = match upgrade(instance, caller.requester()).await {
                    Ok(Outcome::Upgraded(detail)) => {
                        upgraded.push(name);
                        ("upgraded", detail)
                    }
                    Ok(Outcome::Current(detail)) => ("current", detail),
                    Ok(Outcome::Skipped) if self.servers.is_empty() => continue,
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
                notify("No server here has a plain npx or uvx command, so there is nothing to upgrade.");
            }
            for name in upgraded {
                notify(&format!(
                    "Running gateways use the new `{name}` from its next start: mcpbay restart {name}"
                ));
            }
            Ok(code)
        })
        .await
    }
}

const NOT_MANAGED: &str = "it is not a plain npx or uvx command, or the project chooses its copy";

enum Outcome {
    Upgraded(String),
    Current(String),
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
        (_, None) => Outcome::Current(format!("its launcher chooses the version, {tools}")),
        (Some(old), Some(new)) if old == new => Outcome::Current(format!("{new}, {tools}")),
        (old, Some(new)) => {
            Outcome::Upgraded(format!("{} -> {new}, {tools}", old.as_deref().unwrap_or("unknown")))
        }
    })
}
