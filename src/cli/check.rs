//! `mcpbay check`

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Instant,
};

use clap::Args;
use futures_util::{StreamExt, stream::FuturesUnordered};
use indexmap::IndexSet;

use super::{text, with_gateway};
use crate::{config::Location, upstream::Viewpoint, wire::ListKind};

/// Validate the config, start every server, and say what to fix. Exits with 1 if a server failed
#[derive(Args)]
pub struct Check {}

impl Check {
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        if !location.path.exists() && location.is_default {
            eprintln!("There is no {}, so sysmon alone is served.", location.path.display());
        }
        with_gateway(location, None, async |gateway, caller| {
            let say = |line: String| writeln!(io::stdout(), "{}", text::indented(&line));
            let seat = gateway.catalog.seat(&caller.viewpoint())?;
            let width = seat
                .instances
                .iter()
                .map(|instance| instance.backend.name.chars().count())
                .max()
                .unwrap_or_default();
            let (began, patron) = (Instant::now(), caller.patron());
            let starts = seat
                .instances
                .iter()
                .map(|instance| async move { (instance, instance.lease(patron).await) });
            let mut starts: FuturesUnordered<_> = starts.collect();
            let mut code = ExitCode::SUCCESS;
            while let Some((instance, started)) = starts.next().await {
                let name = &instance.backend.name;
                match started {
                    Ok(lease) => {
                        let tools = instance
                            .listing()
                            .map_or(0, |listing| listing.items(ListKind::Tools).len());
                        let (plural, took) =
                            (if tools == 1 { "" } else { "s" }, began.elapsed().as_secs_f32());
                        say(format!(
                            "ok      {name:width$}  {}, {tools} tool{plural}, {took:.2} s",
                            lease.revision
                        ))?;
                    }
                    Err(failure) => {
                        code = ExitCode::FAILURE;
                        say(format!("failed  {name:width$}  {failure}"))?;
                    }
                }
            }

            let mut remarks = IndexSet::new();
            let profiles = seat.view.config.profiles.keys().map(|name| Some(name.as_str().into()));
            for profile in [None].into_iter().chain(profiles) {
                remarks.extend(
                    gateway
                        .catalog
                        .seat(&Viewpoint { profile, ..caller.viewpoint() })?
                        .view
                        .remarks(),
                );
            }
            remarks.into_iter().try_for_each(|remark| say(format!("warning {remark}")))?;
            Ok(code)
        })
        .await
    }
}
