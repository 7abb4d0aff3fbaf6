//! `mcpbay tools`

use std::io::{self, Write};

use clap::Args;

use crate::{
    catalog::{Mount, View, approximate_tokens, names},
    cli::{
        listings::{Wait, bind_listed},
        table::Table,
        terminal, with_gateway,
    },
    config::Location,
    wire::{Json, ListKind},
};

/// The largest number of tools that these hosts and APIs accept in one request.
const HOST_LIMITS: [(usize, &str); 3] =
    [(100, "Windsurf"), (128, "VS Code, DeepSeek and OpenAI's Chat Completions"), (512, "Gemini")];

/// List the tools that a model sees, and about how many tokens each costs
#[derive(Args)]
#[command(after_help = "Examples:\n  mcpbay tools --profile research\n  mcpbay tools --hidden")]
pub(crate) struct Tools {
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
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<()> {
        with_gateway(location, self.profile.as_deref(), async |gateway, caller| {
            let is_chosen = |mount: &Mount| mount.is_reachable || self.hidden && mount.is_offered;
            let view =
                bind_listed(gateway, &caller, Wait::LikeAClient, is_chosen).await?.view.clone();
            view.warnings().for_each(|(_, warning)| terminal::notify_indented(&warning));
            match (self.json, self.hidden) {
                (true, _) => writeln!(io::stdout(), "{}", view.list(ListKind::Tools))?,
                (_, true) => print_hidden(&view)?,
                _ => print_table(&view.list(ListKind::Tools).items().unwrap_or_default())?,
            }
            Ok(())
        })
        .await
    }
}

fn print_table(tools: &[Json]) -> io::Result<()> {
    let mut table = Table::new(&[10, 0, 0]);
    table.right_aligned = Some(1);
    table.add(["TOOL", "TOKENS", "DESCRIPTION"]);
    let mut total = 0;
    for tool in tools.iter().filter_map(Json::object) {
        let [name, description] =
            ["name", "description"].map(|key| tool.text(key).unwrap_or_default());
        let tokens = approximate_tokens(&tool);
        total += tokens;
        let line = description.trim().lines().next().unwrap_or_default();
        let cut = line.char_indices().nth(72).map(|(end, _)| format!("{}…", &line[..end]));
        let summary = cut.as_deref().unwrap_or(line);
        table.add([&*name, &tokens.to_string(), summary].map(terminal::escape));
    }
    table.add([format!("{} in all", tools.len()), total.to_string(), String::new()]);
    table.flush()?;
    for (limit, hosts) in HOST_LIMITS.into_iter().filter(|(limit, _)| tools.len() > *limit) {
        eprintln!(
            "That is more than the {limit} tools of {hosts}: narrow a profile, or give it \
             mode = \"search\"."
        );
    }
    Ok(())
}

fn print_hidden(view: &View) -> io::Result<()> {
    let source = &view.config.source;
    let print = |name: &str, offset, why: &str| {
        let place = format!("{}:{}", source.path.display(), source.line(offset));
        terminal::print_indented(&format!("{name}  {place}: {why}"))
    };
    for Mount { server, .. } in view.mounts.iter().filter(|mount| !mount.is_offered) {
        let why = "this folder is not among its server's `projects`";
        print(&names::qualified(server, "*"), server.offset, why)?;
    }
    view.hidden_tools.iter().try_for_each(|hidden| print(&hidden.name, hidden.offset, &hidden.why))
}
