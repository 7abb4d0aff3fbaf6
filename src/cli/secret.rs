//! `mcpbay secret`

use std::{
    io::{self, IsTerminal, Read, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;

use super::{open_state, text};
use crate::{
    config::{Config, Location, Personal, Scope},
    upstream::{Keyring, User},
};

/// Far more than a secret may hold, so that a longer one is refused and not cut.
const MOST_READ: u64 = 1024 * 1024;

/// Keep the secrets that ${user:NAME} stands for
#[derive(Args)]
pub struct Secret {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    whose: Whose,
}

#[derive(Subcommand)]
enum Action {
    /// Set a secret, from a prompt or from stdin
    Set {
        name: String,

        // Taken only to be refused without being repeated.
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// Show which secrets are set and which are missing, never their values
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove a secret
    Remove { name: String },
}

#[derive(Serialize)]
struct Row<'a> {
    name: String,
    state: &'static str,
    changed: Option<jiff::Timestamp>,
    servers: Vec<&'a str>,
}

#[derive(Args, Default)]
pub struct Whose {
    /// With the credentials of this member of a team, rather than of whoever runs the gateway
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
}

impl Whose {
    pub fn name(&self, config: &Config) -> Result<&str> {
        let name = self.user.as_deref().unwrap_or(User::LOCAL);
        ensure!(
            config.may_have_user(name),
            "there is no user `{name}` in {}",
            config.source.path.display()
        );
        Ok(name)
    }

    /// The name, for a login. No user has one of their own at a shared server.
    pub fn name_at(&self, config: &Config, server: &str) -> Result<&str> {
        let mut shared = config.servers.iter().filter(|it| it.backend.scope == Scope::Shared);
        ensure!(
            self.user.is_none() || !shared.any(|it| it.name() == server),
            "server `{server}` is shared, so one login serves all users: leave out --user"
        );
        self.name(config)
    }
}

pub async fn open_keyring(config: &Config) -> Result<Arc<Keyring>> {
    Ok(Keyring::new(&open_state(config.store.as_ref()).await?, Arc::default()))
}

impl Secret {
    pub async fn run(self, location: Location) -> Result<ExitCode> {
        let config = location.load()?;
        let (keyring, user) = (open_keyring(&config).await?, self.whose.name(&config)?);
        match self.action {
            Action::Set { name, value } => {
                ensure!(
                    value.is_empty() && !name.contains('='),
                    "give only the name: the value is read from a prompt or from stdin, \
                     where it stays out of the shell's history"
                );
                Personal::check_secret_name(&name).map_err(anyhow::Error::msg)?;
                keyring.set_secret(user, &name, &read_value(&name)?).await?;
                super::record(&config, "secret_set", Some(user), &name).await?;
                eprintln!("Set {name} for {user}.");
                if !config.users_of_secrets().contains_key(&*name) {
                    eprintln!(
                        "No server in {} uses ${{user:{name}}} yet.",
                        location.path.display()
                    );
                }
            }
            Action::List { json } => list(&config, &keyring, user, json).await?,
            Action::Remove { name } => {
                ensure!(keyring.remove_secret(user, &name).await?, "{user} has no secret {name}");
                super::record(&config, "secret_removed", Some(user), &name).await?;
                eprintln!("Removed {name} for {user}.");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn read_value(name: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("{name}: ")).context("cannot read the secret");
    }
    io::read_to_string(io::stdin().take(MOST_READ)).context("cannot read the secret as UTF-8 text")
}

async fn list(config: &Config, keyring: &Keyring, user: &str, json: bool) -> Result<()> {
    let mut wanted = config.users_of_secrets();
    let mut rows = Vec::new();
    for (name, changed) in keyring.secrets_of(user).await? {
        let servers = wanted.shift_remove(&*name).unwrap_or_default();
        let state = if changed.is_some() { "set" } else { "unreadable" };
        rows.push(Row { name, state, changed, servers });
    }
    for (name, servers) in wanted {
        rows.push(Row { name: name.into(), state: "missing", changed: None, servers });
    }

    let mut out = io::stdout();
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&rows)?)?);
    }
    let width = rows.iter().map(|row| row.name.len()).max().unwrap_or_default();
    for Row { name, state, servers, .. } in rows {
        let line = format!("{name:width$}  {state:10}  {}", servers.join(", "));
        writeln!(out, "{}", text::indented(line.trim_end()))?;
    }
    Ok(())
}
