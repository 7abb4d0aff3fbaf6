//! `mcpbay tools`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Args;
use futures_util::{TryFutureExt, future::join_all};
use tokio::time::timeout;

use super::{text, with_gateway};
use crate::{
    catalog::{Seat, View, approximate_tokens},
    config::Location,
    upstream::Patron,
    wire::{Json, ListKind},
};

/// The most tools that each takes in one request.
const HOST_LIMITS: [(usize, &str); 3] =
    [(100, "Windsurf"), (128, "VS Code, DeepSeek and OpenAI's Chat Completions"), (512, "Gemini")];

/// List the tools that a model sees, and about how many tokens each costs
#[derive(Args)]
#[command(after_help = "Examples:\n  mcpbay tools --profile research\n  mcpbay tools --hidden")]
pub struct Tools {
    /// Under this profile
    #[arg(long)]
    profile: Option<String>,

    /// Print the array of tool definitions
    #[arg(long)]
    json: bool,

    /// List what is hidden instead, and the line of the config that hides it
    #[arg(long, conflicts_with = "json")]
    hidden: bool,
}

impl Tools {
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        with_gateway(location, self.profile.as_deref(), async |gateway, caller| {
            start_servers(
                &*gateway.catalog.seat(&caller.viewpoint()).await?,
                caller.patron(),
                self.hidden,
            )
            .await;
            let view = gateway.catalog.seat(&caller.viewpoint()).await?.view.clone();
            view.remarks().for_each(|(_, remark)| eprintln!("{}", text::indented(&remark)));
            let out = &mut io::stdout().lock();
            match (self.json, self.hidden) {
                (true, _) => writeln!(out, "{}", view.list(ListKind::Tools))?,
                (_, true) => print_hidden(out, &view)?,
                _ => print_table(out, &view.list(ListKind::Tools).items().unwrap_or_default())?,
            }
            Ok(ExitCode::SUCCESS)
        })
        .await
    }
}

/// A list from the cache might be out of date, and this one is not followed by a correction.
async fn start_servers(seat: &Seat, patron: Patron, even_hidden: bool) {
    let instances: Vec<_> =
        if even_hidden { seat.instances.iter().collect() } else { seat.reachable().collect() };
    let patience = seat.view.config.limits.list_wait.0;
    let starts =
        instances.iter().map(|instance| timeout(patience, instance.lease(patron).map_ok(drop)));
    for (instance, started) in instances.iter().zip(join_all(starts).await) {
        let failure = match started {
            Ok(Ok(())) => continue,
            Ok(Err(failure)) => failure.to_string(),
            Err(_) => "it has not answered yet; `mcpbay check` waits for it".into(),
        };
        eprintln!("{}", text::indented(&format!("server `{}`: {failure}", instance.backend.name)));
    }
}

fn print_table(out: &mut impl Write, tools: &[Json]) -> io::Result<()> {
    let definitions: Vec<_> = tools.iter().filter_map(Json::object).collect();
    let width = definitions
        .iter()
        .filter_map(|tool| Some(tool.text("name")?.len()))
        .max()
        .unwrap_or_default()
        .max(10);
    writeln!(out, "{:width$}  TOKENS  DESCRIPTION", "TOOL")?;
    let mut total = 0;
    for tool in &definitions {
        let (name, description) =
            (tool.text("name").unwrap_or_default(), tool.text("description").unwrap_or_default());
        let tokens = approximate_tokens(tool);
        total += tokens;
        let line = description.trim().lines().next().unwrap_or_default();
        let cut = line.char_indices().nth(72).map(|(end, _)| format!("{}…", &line[..end]));
        let summary = cut.as_deref().unwrap_or(line);
        writeln!(out, "{name:width$}  {tokens:6}  {}", text::harmless(summary))?;
    }
    writeln!(out, "{:width$}  {total:6}", format!("{} in all", tools.len()))?;
    for (limit, hosts) in HOST_LIMITS.into_iter().filter(|(limit, _)| tools.len() > *limit) {
        eprintln!(
            "That is more than the {limit} tools of {hosts}: narrow a profile, or give it mode = \"search\"."
        );
    }
    Ok(())
}

fn print_hidden(out: &mut impl Write, view: &View) -> io::Result<()> {
    let source = &view.config.source;
    view.hidden_tools.iter().try_for_each(|hidden| {
        let place = format!("{}:{}", source.path.display(), source.line(hidden.offset));
        writeln!(out, "{}", text::indented(&format!("{}  {place}: {}", hidden.name, hidden.why)))
    })
}
