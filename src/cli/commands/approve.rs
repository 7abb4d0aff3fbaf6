//! `mcpbay approve`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::ensure;
use clap::Args;
use futures_util::future::join_all;

use crate::{
    admin::{self, pins::tool_name},
    catalog::pins,
    cli::{terminal, with_gateway},
    config::Location,
    store::Database,
};

/// Show how the tools of pinned servers have changed, and accept them
#[derive(Args)]
#[command(after_help = "Examples:\n  mcpbay approve\n  mcpbay approve tracker search_issues --yes")]
pub(crate) struct Approve {
    /// Only this server
    server: Option<String>,

    /// Only this tool, by the name that its server gives it
    tool: Option<String>,

    /// Accept without asking
    #[arg(long, short)]
    yes: bool,
}

impl Approve {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        with_gateway(location, None, async |gateway, caller| {
            let bound = gateway.catalog.bind(&caller.selector).await?;
            let servers = bound.view.mounts.iter().map(|mount| &mount.server).zip(&bound.instances);
            let is_named = |name: &str| self.server.as_deref().is_none_or(|only| only == name);
            let chosen = servers.filter(|(server, _)| server.is_pinned && is_named(server.name()));
            let chosen: Vec<_> = chosen.map(|(_, instance)| instance).collect();
            ensure!(!chosen.is_empty(), "no such server has `pin = true`");

            let database = Database::new(&gateway.state);
            let starts = join_all(chosen.iter().map(|instance| instance.lease(caller.requester())));
            for (instance, started) in chosen.iter().zip(starts.await) {
                let name = &instance.backend.name;
                if let (Ok(_), Some(listing)) = (&started, gateway.catalog.listing(instance)) {
                    let versions = pins::Versions::of(&gateway.catalog.validate(listing));
                    pins::record(&database, name, versions).await?;
                } else {
                    // The versions that other gateways have stored can still be approved.
                    let failure = started.err().map(|it| it.to_string()).unwrap_or_default();
                    terminal::notify_indented(&format!("server `{name}`: {failure}"));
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
            // With --yes, all versions are approved at once and stored together.
            for versions in candidates.chunks(if self.yes { usize::MAX } else { 1 }) {
                for version in versions {
                    let state = if version.approved.is_some() { "changed" } else { "new" };
                    let (name, diff) = (tool_name(version), version.diff());
                    write!(io::stdout(), "{name} is {state}:\n{diff}")?;
                }
                if self.yes || terminal::confirm("Approve it?").await? {
                    admin::pins::approve(gateway, None, versions).await?;
                    versions.iter().for_each(|it| eprintln!("Approved {}.", tool_name(it)));
                } else {
                    code = ExitCode::FAILURE;
                    eprintln!("{} stays withheld.", tool_name(&versions[0]));
                }
            }
            Ok(code)
        })
        .await
    }
}
