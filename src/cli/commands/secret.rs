//! `mcpbay secret`

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;

use crate::{
    admin::{self, open_keyring, with_journal},
    cli::{table::Table, terminal},
    config::{Config, Location, Scope, UserValue},
    credentials::Keyring,
    identity::User,
};

/// How much is read from stdin. This is far more than a secret may hold, so that a secret that is
/// too long is refused instead of truncated.
const MAX_STDIN_BYTES: u64 = 1024 * 1024;

/// Keep the secrets that ${user:NAME} stands for
#[derive(Args)]
pub(crate) struct Secret {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    user: UserOption,
}

#[derive(Subcommand)]
enum Action {
    /// Set a secret, from a prompt or from stdin
    Set {
        name: String,

        // A value is accepted only so that we can refuse it, since clap's error would repeat it.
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

// The `--user` option of several commands. A doc comment here would replace their help text.
#[derive(Args, Default)]
pub(crate) struct UserOption {
    /// With the credentials of this member of a team, rather than of whoever runs the gateway
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
}

impl UserOption {
    pub(crate) fn name(&self, config: &Config) -> Result<&str> {
        let name = self.user.as_deref().unwrap_or(User::LOCAL);
        let path = config.source.path.display();
        ensure!(config.may_have_user(name), "there is no user `{name}` in {path}");
        Ok(name)
    }

    /// Like [`Self::name`], but refuses `--user` for a shared server, which has one login for all.
    pub(crate) fn name_for_login(&self, config: &Config, server: &str) -> Result<&str> {
        let mut shared = config.servers.iter().filter(|it| it.backend.scope == Scope::Shared);
        ensure!(
            self.user.is_none() || !shared.any(|it| it.name() == server),
            "server `{server}` is shared, so one login serves all users: leave out --user"
        );
        self.name(config)
    }
}

impl Secret {
    pub(crate) async fn run(self, location: Location) -> Result<()> {
        let config = location.load()?;
        let (keyring, user) = (open_keyring(&config).await?, self.user.name(&config)?);
        match self.action {
            Action::Set { name, value } => {
                ensure!(
                    value.is_empty() && !name.contains('='),
                    "give only the name: the value is read from a prompt or from stdin, \
                     where it stays out of the shell's history"
                );
                UserValue::check_secret_name(&name).map_err(anyhow::Error::msg)?;
                let value = read_value(&name)?;
                with_journal(&config, terminal::notify, async |journal| {
                    admin::secrets::set(&keyring, journal, user, &name, &value).await
                })
                .await?;
                eprintln!("Set {name} for {user}.");
                if !config.servers_by_user_secret().contains_key(&*name) {
                    let path = location.path.display();
                    eprintln!("No server in {path} uses ${{user:{name}}} yet.");
                }
            }
            Action::List { json } => list(&config, &keyring, user, json).await?,
            Action::Remove { name } => {
                let existed = with_journal(&config, terminal::notify, async |journal| {
                    admin::secrets::remove(&keyring, journal, user, &name).await
                });
                ensure!(existed.await?, "{user} has no secret {name}");
                eprintln!("Removed {name} for {user}.");
            }
        }
        Ok(())
    }
}

fn read_value(name: &str) -> Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("{name}: ")).context("cannot read the secret");
    }
    let input = io::stdin().take(MAX_STDIN_BYTES);
    io::read_to_string(input).context("cannot read the secret as UTF-8 text")
}

async fn list(config: &Config, keyring: &Keyring, user: &str, json: bool) -> Result<()> {
    let mut wanted = config.servers_by_user_secret();
    let mut rows = Vec::new();
    for (name, changed) in keyring.secrets_of(user).await? {
        let servers = wanted.shift_remove(&*name).unwrap_or_default();
        let state = if changed.is_some() { "set" } else { "unreadable" };
        rows.push(Row { name, state, changed, servers });
    }
    for (name, servers) in wanted {
        rows.push(Row { name: name.into(), state: "missing", changed: None, servers });
    }

    if json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&rows)?)?);
    }
    let mut table = Table::new(&[0, "unreadable".len(), 0]);
    for Row { name, state, servers, .. } in rows {
        table.add([&name, state, &servers.join(", ")].map(terminal::escape_indented));
    }
    Ok(table.flush()?)
}
