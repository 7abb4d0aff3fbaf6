//! `mcpbay install`

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::ensure;
use clap::Args;
use futures_util::future::join_all;
use url::Url;

use crate::{
    cli::{terminal, with_gateway},
    config::{Config, ExposedName, Location, Source, paths},
    hosts::{
        ENTRY_NAME, Host,
        install::{Approvals, Entry, EntryTransport, Variable},
    },
};

/// Add the gateway to a host, as its one entry
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcpbay install cherry-studio
  mcpbay install claude-code --profile research
  mcpbay install cursor --url https://mcp.example.com/mcp --token-env TEAM_TOKEN")]
pub struct Install {
    host: Host,

    /// Serve this profile
    #[arg(long, conflicts_with = "url")]
    profile: Option<String>,

    /// Use the team's gateway at this URL, and none on this machine
    #[arg(long)]
    url: Option<Url>,

    /// The environment variable that holds your token for that URL
    #[arg(long, value_name = "NAME", requires = "url")]
    token_env: Option<String>,

    /// Have the host ask before it calls this tool, besides those under `confirm` in the config
    #[arg(long, value_name = "TOOL")]
    confirm: Vec<String>,

    /// The entry's name. Hosts put it before each tool's, so keep it short
    #[arg(long, default_value = ENTRY_NAME)]
    name: String,

    /// Edit this file, such as a project's, and not the host's own
    #[arg(long, conflicts_with = "print")]
    file: Option<PathBuf>,

    /// Print the entry, and edit nothing. Always so for Cherry Studio
    #[arg(long)]
    print: bool,
}

impl Install {
    /// The options that print the entry for a gateway on this machine, and edit nothing.
    pub fn print_only(host: Host) -> Self {
        let name = ENTRY_NAME.into();
        Self {
            host,
            profile: None,
            url: None,
            token_env: None,
            confirm: Vec::new(),
            name,
            file: None,
            print: true,
        }
    }

    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        let is_plain = self.name.chars().all(ExposedName::allows) && !self.name.is_empty();
        ensure!(is_plain, "--name takes ASCII letters, digits, `_` and `-`");
        if self.url.is_none() {
            return self.install_local(location, true).await;
        }
        let url = self.url.clone().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(anyhow::anyhow!("--url must start with http:// or https://"))?;
        if url.path() == "/" {
            url.set_path("/mcp");
        }
        let token = self.token_env.clone().map(Variable::from_environment);
        if token.is_none() {
            eprintln!("If that gateway gave you a token, name its variable with --token-env.");
        }
        let defaults =
            Config::parse(Source { path: location.path, text: String::new() }, &|_| None)?;
        self.write_entry(Entry::new(EntryTransport::Url { url, token }, &defaults))
    }

    /// Installs the entry for a gateway on this machine. With `may_start`, the servers that have a
    /// `confirm` setting are started first, so that the names of their tools are certain.
    pub async fn install_local(
        self,
        location: Location,
        may_start: bool,
    ) -> anyhow::Result<ExitCode> {
        let profile = self.profile.as_deref();
        with_gateway(location.clone(), profile, async |gateway, caller| {
            let bound = gateway.catalog.bind(&caller.selector).await?;
            let confirmed = bound.view.mounts.iter().zip(&bound.instances).filter(|(mount, _)| {
                may_start && mount.is_reachable && !mount.server.confirm.is_empty()
            });
            join_all(confirmed.map(|(_, instance)| instance.lease(caller.requester()))).await;

            let view = &gateway.catalog.bind(&caller.selector).await?.view;
            let approvals = Approvals::of(view)?;
            for server in &approvals.unlisted {
                let what = format!("a pattern in `confirm` covers unknown tools of `{server}`");
                ensure!(
                    view.mount_of(server).is_none(),
                    "{what}, which has not started. See `mcpbay check`, then run `mcpbay install {}`",
                    self.host.id()
                );
                eprintln!("{}: install again when you enable it.", terminal::escape(&what));
            }
            let mut entry = Entry::new(EntryTransport::local(&location, profile)?, &view.config);
            entry.confirm = approvals.names(view.is_searched());
            self.write_entry(entry)
        })
        .await
    }

    /// Prints the entry or writes it to the host's config, and then prints advice.
    fn write_entry(&self, mut entry: Entry) -> anyhow::Result<ExitCode> {
        let host = self.host;
        entry.name.clone_from(&self.name);
        entry.confirm.extend(self.confirm.iter().cloned());
        let is_printed = self.print || host == Host::CherryStudio && self.file.is_none();
        if is_printed {
            if host == Host::CherryStudio {
                eprintln!(
                    "In Cherry Studio's MCP settings, add a server from JSON, paste this and switch it on:"
                );
            }
            io::stdout().write_all(entry.snippet(host).as_bytes())?;
        } else {
            let file = self.file.as_deref().map(paths::absolute).transpose()?;
            for change in entry.install(host, file)? {
                let path = change.path.display();
                match change.changes_anything().then(|| change.save()).transpose()? {
                    Some(Some(backup)) => {
                        eprintln!("Edited {path}. It was as in {}.", backup.display())
                    }
                    Some(None) => eprintln!("Wrote {path}."),
                    None => eprintln!("{path} is up to date."),
                }
            }
            eprintln!("Restart {host} to use `{}`.", entry.name);
        }
        advice(&entry, host, is_printed).iter().for_each(|line| terminal::notify(line));
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns what is left for the user to do or know.
fn advice(entry: &Entry, host: Host, is_printed: bool) -> Vec<String> {
    let variables = match &entry.transport {
        EntryTransport::Stdio { variables, .. } => variables,
        EntryTransport::Url { token, .. } => token.as_slice(),
    };
    let names = |are_set: bool| {
        let chosen = variables.iter().filter(|it| it.value.is_some() == are_set);
        chosen.map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let (set, unset, tools) = (names(true), names(false), entry.confirm.join(", "));
    let mut lines = Vec::new();
    if host.needs_values() && !set.is_empty() {
        lines.push(format!(
            "{host} cannot refer to variables, so the entry holds the values of {set}."
        ));
    }
    if !unset.is_empty() {
        let fix = if host.needs_values() { "install again" } else { "start the host from there" };
        lines.push(format!("Not set here: {unset}. If they are needed, set them and {fix}."));
    }
    match host {
        _ if tools.is_empty() => {}
        Host::ClaudeDesktop | Host::Cursor | Host::Windsurf => lines
            .push(format!("{host} sets approvals in the app. Have it keep asking about: {tools}.")),
        Host::ClaudeCode | Host::VsCode | Host::Gemini if is_printed => lines
            .push(format!("When `install` edits the host's files, it has it ask about: {tools}.")),
        _ => {}
    }
    lines
}
