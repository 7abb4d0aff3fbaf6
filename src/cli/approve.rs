//! `mcpbay approve`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::ensure;
use clap::Args;
use futures_util::future::join_all;

use super::{text, with_gateway};
use crate::{
    catalog::pins::{self, Candidate},
    config::Location,
    store::Database,
};

/// Show how the tools of pinned servers have changed, and accept them
#[derive(Args)]
#[command(after_help = "Examples:\n  mcpbay approve\n  mcpbay approve tracker search_issues --yes")]
pub struct Approve {
    /// Only this server
    server: Option<String>,

    /// Only this tool, by the name that its server gives it
    tool: Option<String>,

    /// Accept without asking
    #[arg(long, short)]
    yes: bool,
}

impl Approve {
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        with_gateway(location, None, async |gateway, caller| {
            let seat = gateway.catalog.seat(&caller.viewpoint()).await?;
            let servers = seat.view.mounts.iter().map(|mount| &mount.server).zip(&seat.instances);
            let chosen = servers.filter(|(server, _)| {
                server.is_pinned && self.server.as_deref().is_none_or(|name| name == server.name())
            });
            let chosen: Vec<_> = chosen.map(|(_, instance)| instance).collect();
            ensure!(!chosen.is_empty(), "no such server has `pin = true`");

            let database = Database::new(&gateway.state);
            for (instance, started) in chosen
                .iter()
                .zip(join_all(chosen.iter().map(|instance| instance.lease(caller.patron()))).await)
            {
                let name = &instance.backend.name;
                match (started, gateway.catalog.listing(instance)) {
                    (Ok(_), Some(listing)) => {
                        let versions = pins::Versions::of(&gateway.catalog.stock(listing));
                        pins::note(&database, name, versions).await?
                    }
                    // What other gateways have seen of it can still be approved.
                    (started, _) => eprintln!(
                        "{}",
                        text::indented(&format!(
                            "server `{name}`: {}",
                            started.err().map(|failure| failure.to_string()).unwrap_or_default()
                        ))
                    ),
                }
            }
            let mut candidates = pins::candidates(&database).await?;
            candidates.retain(|candidate| {
                chosen.iter().any(|instance| *instance.backend.name == candidate.server)
                    && self.tool.as_deref().is_none_or(|tool| tool == candidate.name())
            });
            if candidates.is_empty() {
                eprintln!("Nothing awaits approval.");
            }

            let mut code = ExitCode::SUCCESS;
            // One answer covers all with --yes, and they are then stored together.
            for versions in candidates.chunks(if self.yes { usize::MAX } else { 1 }) {
                let name = |it: &Candidate| format!("{}__{}", it.server, pins::visible(it.name()));
                for version in versions {
                    let state = if version.approved.is_some() { "changed" } else { "new" };
                    write!(
                        io::stdout(),
                        "{} is {state}:\n{}",
                        name(version),
                        version.difference()
                    )?;
                }
                if self.yes || text::confirm("Approve it?").await? {
                    pins::approve(&database, versions).await?;
                    for tool in versions.iter().map(name) {
                        gateway.journal.event("tool_approved", None, &tool);
                        eprintln!("Approved {tool}.");
                    }
                } else {
                    code = ExitCode::FAILURE;
                    eprintln!("{} stays withheld.", name(&versions[0]));
                }
            }
            Ok(code)
        })
        .await
    }
}
