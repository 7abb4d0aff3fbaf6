//! `mcpbay import`

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{bail, ensure};
use clap::Args;
use dialoguer::MultiSelect;
use indexmap::IndexMap;
use similar::TextDiff;

use super::{check::Check, install};
use crate::{
    admin,
    cli::terminal,
    config::{Edit, Location},
    hosts::{
        Host,
        import::{self, Candidate, ImportResult, Outcome},
    },
    redact::{Place, Secrets},
};

const PASTE_ADVICE: &str = "For Cherry Studio 1.x, copy the JSON from its MCP settings and paste \
                            it into `mcpbay import -`";

/// Copy servers from a host's config into the gateway's
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcpbay import                       choose among the hosts on this machine
  mcpbay import --from cherry-studio
  mcpbay import mcp.json --dry-run
  mcpbay import -                     paste JSON")]
pub(crate) struct Import {
    /// A host's config, or - for stdin [default: look for them]
    file: Option<PathBuf>,

    /// Whose config it is; without a file, take that host's
    #[arg(long, value_name = "HOST")]
    from: Option<Host>,

    /// Take every config that is found, without asking
    #[arg(long, conflicts_with = "file")]
    all: bool,

    /// Show the change, and save nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not start the servers afterwards, as is done at a terminal
    #[arg(long)]
    no_check: bool,
}

impl Import {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<()> {
        let servers = self.read_servers()?;
        ensure!(
            !servers.is_empty(),
            "no servers found: they belong under `mcpServers`, `servers` or `mcp_servers`"
        );
        let (edit, imported) = admin::servers::plan_import(&location, servers)?;
        imported.iter().for_each(report);
        let path = location.path.display();
        if self.dry_run {
            io::stdout().write_all(masked_diff(&edit).as_bytes())?;
            eprintln!("\nNothing was saved to {path}.");
            return Ok(());
        }
        let is_changed = admin::servers::import(edit, terminal::notify).await?;
        let what = if is_changed { "Saved" } else { "Nothing changed in" };
        eprintln!("\n{what} {path}.");

        // For each host, the entries that the gateway now serves in its place.
        let mut replaced: IndexMap<_, Vec<_>> = IndexMap::new();
        for ImportResult { server, outcome } in &imported {
            if !matches!(outcome, Outcome::Skipped(_)) {
                let names = replaced.entry(server.host).or_default();
                names.extend(server.is_enabled().then_some(&*server.name));
            }
        }
        let is_checked = io::stdout().is_terminal() && !self.no_check && !replaced.is_empty();
        if is_checked {
            eprintln!("\nStarting the servers. A first start may have to download.");
            Check::default().run(location.clone()).await?;
        }
        for (host, names) in replaced {
            next_steps(&location, host, &names).await;
        }
        Ok(())
    }

    fn read_servers(&self) -> anyhow::Result<Vec<Candidate>> {
        match &self.file {
            Some(path) if path.as_os_str() == "-" => {
                if io::stdin().is_terminal() {
                    let end = if cfg!(windows) { "Ctrl+Z and Enter" } else { "Ctrl+D" };
                    eprintln!("Paste the config, then press Enter, then {end}.");
                }
                import::read_text(io::stdin(), self.from)
            }
            Some(path) => import::read_file(path, self.from),
            None => self.choose(),
        }
    }

    /// Finds the hosts' configs, and asks which to import unless the options already say.
    fn choose(&self) -> anyhow::Result<Vec<Candidate>> {
        let (mut files, mut labels) = (Vec::new(), Vec::new());
        let wanted = |(host, _): &(Host, _)| self.from.is_none_or(|from| from == *host);
        for (host, path) in import::find()?.into_iter().filter(wanted) {
            match import::read_file(&path, Some(host)) {
                Ok(servers) if servers.is_empty() => {}
                Ok(servers) => {
                    let label = format!("{host} ({}): {}", servers.len(), path.display());
                    labels.push(terminal::escape(&label));
                    files.push(servers);
                }
                Err(error) => terminal::notify_indented(&format!("{error:#}")),
            }
        }
        ensure!(!files.is_empty(), "no host's servers were found; name a file. {PASTE_ADVICE}");
        if self.all || self.from.is_some() {
            return Ok(files.into_iter().flatten().collect());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            let found = labels.join("\n  ");
            bail!("name a file, --from HOST or --all. These were found:\n  {found}");
        }
        let chosen = MultiSelect::new()
            .with_prompt("Import which? Space selects, Enter goes on")
            .items_checked(labels.iter().map(|label| (label, true)))
            .report(false)
            .interact()?;
        ensure!(!chosen.is_empty(), "nothing was chosen. {PASTE_ADVICE}");
        Ok(chosen.into_iter().flat_map(|index| std::mem::take(&mut files[index])).collect())
    }
}

fn report(ImportResult { server, outcome }: &ImportResult) {
    let name = &server.name;
    let renamed = |new: &String| if new == name { String::new() } else { format!(", as {new}") };
    let line = match outcome {
        Outcome::Added(new, prefix) => {
            let prefix = prefix.as_ref().map(|it| format!(", with tools named {it}__…"));
            let state = if server.is_enabled() { "" } else { ", disabled" };
            format!("added    {name}{}{}{state}", renamed(new), prefix.unwrap_or_default())
        }
        Outcome::Present(existing) => format!("present  {name}{}", renamed(existing)),
        Outcome::Skipped(why) => format!("skipped  {name}: {why}"),
    };
    terminal::notify_indented(&line);
    for note in &server.notes {
        eprintln!("         - {}", terminal::escape_indented(note));
    }
}

/// Returns the edit as a unified diff, with secrets masked.
fn masked_diff(edit: &Edit) -> String {
    let after = &edit.after.source;
    let secrets = Secrets::default();
    secrets.add_configured(&edit.secrets);
    let path = after.path.to_string_lossy();
    let lines = TextDiff::from_lines(&edit.before.text, &after.text);
    let diff = lines.unified_diff().header(&path, &path).to_string();
    terminal::escape(&secrets.for_everyone().mask(&diff, Place::Output))
}

/// Prints how to connect the host. The servers are already saved, so a failure is only reported.
async fn next_steps(location: &Location, host: Option<Host>, replaced: &[&str]) {
    match host {
        Some(Host::CherryStudio) => eprintln!(),
        Some(host) => {
            eprintln!("\n`mcpbay install {}` adds an entry like this to {host}:", host.id())
        }
        None => eprintln!("\n`mcpbay install HOST` adds an entry like this to the host:"),
    }
    // Claude Code's entry is the simplest. Claude Desktop's would show the values of variables.
    let host = host.filter(|host| *host != Host::ClaudeDesktop);
    let host = host.unwrap_or(Host::ClaudeCode);
    let entry = install::local_entry(location, host, None, false).await;
    if let Err(error) = entry.and_then(|entry| install::print_entry(&entry, host)) {
        terminal::notify_indented(&format!("{error:#}"));
    }
    if !replaced.is_empty() {
        let names = terminal::escape_indented(&replaced.join(", "));
        eprintln!("Then turn off the old entries: {names}");
    }
}
