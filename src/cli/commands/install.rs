//! `mcpbay install`

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use clap::Args;
use url::Url;

use crate::{
    catalog::Mount,
    cli::{
        listings::{Wait, bind_listed},
        terminal::notify,
        with_gateway,
    },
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
pub(crate) struct Install {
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
    pub(crate) async fn run(self, location: Location) -> Result<()> {
        let Self { host, name, .. } = self;
        let is_plain = name.chars().all(ExposedName::allows) && !name.is_empty();
        ensure!(is_plain, "--name takes ASCII letters, digits, `_` and `-`");
        let mut entry = match self.url {
            Some(url) => remote_entry(location, url, self.token_env)?,
            None => local_entry(&location, host, self.profile.as_deref(), true).await?,
        };
        entry.name = name;
        entry.confirm.extend(self.confirm);
        if self.print || host == Host::CherryStudio && self.file.is_none() {
            return print_entry(&entry, host);
        }
        for change in entry.install(host, self.file.as_deref().map(paths::absolute).transpose()?)? {
            let path = change.path.display();
            if !change.changes_anything() {
                eprintln!("{path} is up to date.");
            } else if let Some(backup) = change.save()? {
                eprintln!("Edited {path}. It was as in {}.", backup.display());
            } else {
                eprintln!("Wrote {path}.");
            }
        }
        eprintln!("Restart {host} to use `{}`.", entry.name);
        print_advice(&entry, host, false);
        Ok(())
    }
}

/// Builds the entry for a team's gateway.
fn remote_entry(location: Location, mut url: Url, token_env: Option<String>) -> Result<Entry> {
    ensure!(matches!(url.scheme(), "http" | "https"), "--url must start with http:// or https://");
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    let token = token_env.map(Variable::from_environment);
    if token.is_none() {
        eprintln!("If that gateway gave you a token, name its variable with --token-env.");
    }
    let defaults = Config::parse(Source { path: location.path, text: String::new() }, &|_| None)?;
    Ok(Entry::new(EntryTransport::Url { url, token }, &defaults))
}

/// Builds the entry for a gateway on this machine. With `may_start`, the servers that have a
/// `confirm` setting and have never been listed are started first, to learn their tools' names.
pub(crate) async fn local_entry(
    location: &Location,
    host: Host,
    profile: Option<&str>,
    may_start: bool,
) -> Result<Entry> {
    with_gateway(location.clone(), profile, async |gateway, caller| {
        let is_chosen =
            |mount: &Mount| may_start && mount.is_reachable && !mount.server.confirm.is_empty();
        let view = &bind_listed(gateway, &caller, Wait::UntilStarted, is_chosen).await?.view;
        let approvals = Approvals::of(view)?;
        for server in &approvals.unlisted {
            let what = format!("a pattern in `confirm` covers unknown tools of `{server}`");
            let mount = view.mount_of(server).map(|index| &view.mounts[index]);
            ensure!(
                mount.is_none_or(|mount| !mount.is_offered),
                "{what}, which has not started. See `mcpbay check`, then run `mcpbay install {}`",
                host.id()
            );
            let when =
                if mount.is_some() { "from one of its `projects`" } else { "when you enable it" };
            notify(&format!("{what}: install again {when}."));
        }
        let mut entry = Entry::new(EntryTransport::local(location, profile)?, &view.config);
        entry.confirm = approvals.names(view.is_searched());
        Ok(entry)
    })
    .await
}

/// Prints the entry for the user to paste, followed by advice.
pub(crate) fn print_entry(entry: &Entry, host: Host) -> Result<()> {
    if host == Host::CherryStudio {
        eprintln!(
            "In Cherry Studio's MCP settings, add a server from JSON, paste this and switch it on:"
        );
    }
    io::stdout().write_all(entry.snippet(host).as_bytes())?;
    print_advice(entry, host, true);
    Ok(())
}

/// Prints what is left for the user to do or know.
fn print_advice(entry: &Entry, host: Host, is_printed: bool) {
    let variables = match &entry.transport {
        EntryTransport::Stdio { variables, .. } => variables,
        EntryTransport::Url { token, .. } => token.as_slice(),
    };
    let names = |are_set: bool| {
        let chosen = variables.iter().filter(|it| it.value.is_some() == are_set);
        chosen.map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ")
    };
    let (set, unset, tools) = (names(true), names(false), entry.confirm.join(", "));
    if host.needs_values() && !set.is_empty() {
        notify(&format!(
            "{host} cannot refer to variables, so the entry holds the values of {set}."
        ));
    }
    if !unset.is_empty() {
        let fix = if host.needs_values() { "install again" } else { "start the host from there" };
        notify(&format!("Not set here: {unset}. If they are needed, set them and {fix}."));
    }
    match host {
        _ if tools.is_empty() => {}
        Host::ClaudeDesktop | Host::Cursor | Host::Windsurf => {
            notify(&format!(
                "{host} sets approvals in the app. Have it keep asking about: {tools}."
            ));
        }
        Host::ClaudeCode | Host::VsCode | Host::Gemini if is_printed => {
            notify(&format!(
                "When `install` edits the host's files, it has it ask about: {tools}."
            ));
        }
        _ => {}
    }
}
