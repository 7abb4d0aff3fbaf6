//! `mcpbay tools`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Args;
use futures_util::{TryFutureExt, future::join_all};

use super::{text, with_gateway};
use crate::{config::Location, wire::ListKind};

/// List the tools that a model sees
#[derive(Args)]
pub struct Tools {
    /// Under this profile
    #[arg(long)]
    profile: Option<String>,

    /// Print the array of tool definitions
    #[arg(long)]
    json: bool,
}

impl Tools {
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        with_gateway(location, self.profile.as_deref(), async |gateway, caller| {
            let seat = gateway.catalog.seat(&caller.viewpoint())?;
            let patience = seat.view.config.limits.list_wait.0;
            let starts = seat.reachable().map(|instance| {
                tokio::time::timeout(patience, instance.lease(caller.patron()).map_ok(drop))
            });
            for (instance, started) in seat.reachable().zip(join_all(starts).await) {
                let failure = match started {
                    Ok(Ok(())) => continue,
                    Ok(Err(failure)) => failure.to_string(),
                    Err(_) => "it has not answered yet; `mcpbay check` waits for it".into(),
                };
                eprintln!(
                    "{}",
                    text::indented(&format!("server `{}`: {failure}", instance.backend.name))
                );
            }

            let view = gateway.catalog.seat(&caller.viewpoint())?.view.clone();
            view.remarks().for_each(|remark| eprintln!("{}", text::indented(&remark)));
            let mut out = io::stdout().lock();
            if self.json {
                writeln!(out, "{}", view.list(ListKind::Tools))?;
                return Ok(ExitCode::SUCCESS);
            }
            let width = view.tools.keys().map(String::len).max().unwrap_or_default();
            for (name, tool) in &view.tools {
                let definition = tool.definition.object().unwrap_or_default();
                let description = definition.text("description").unwrap_or_default();
                let summary: String = description
                    .trim()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .chars()
                    .take(100)
                    .collect();
                writeln!(out, "{name:width$}  {}", text::harmless(&summary))?;
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}
