//! `mcpbay user`

use std::{
    io::{self, Write},
    sync::Arc,
};

use anyhow::{anyhow, ensure};
use clap::{Args, Subcommand};
use jiff::{Timestamp, Unit};

use crate::{
    admin::users::{self, describe},
    cli::{table::Table, terminal::notify},
    config::{Account, Config, DEFAULT_PROFILE, Expiry, Location, Period},
};

/// Manage who may use the HTTP endpoint
#[derive(Args)]
pub(crate) struct User {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Add a user, and print their token once
    Add {
        name: String,

        /// A profile that they may use; the first is served at /mcp [default: the default profile]
        #[arg(long = "profile", value_name = "PROFILE", value_delimiter = ',')]
        profiles: Vec<String>,

        /// Let them see the machine's processes, and what is wrong with the config
        #[arg(long)]
        admin: bool,

        /// When the token expires: 90d, or 2030-06-30 [default: never]
        #[arg(long, value_name = "WHEN", value_parser = parse_expires)]
        expires: Option<Expires>,
    },
    /// List the users
    List {
        /// Print an array of objects
        #[arg(long)]
        json: bool,
    },
    /// Replace a user's token, and print the new one once
    Rotate {
        name: String,

        /// When the new token expires: 90d, 2030-06-30 or never [default: when the old one does]
        #[arg(long, value_name = "WHEN", value_parser = parse_expires)]
        expires: Option<Expires>,
    },
    /// Remove a user. The endpoint stays locked, even if no user is left
    Remove { name: String },
}

/// The value of `--expires`. `None` means never.
#[derive(Clone, Copy)]
struct Expires(Option<Timestamp>);

fn parse_expires(text: &str) -> anyhow::Result<Expires> {
    if text == "never" {
        return Ok(Expires(None));
    }
    // A bare number would be taken for seconds, where days are meant.
    let time = match text.parse::<Period>().ok().filter(|_| text.parse::<f64>().is_err()) {
        Some(period) => Timestamp::now().checked_add(period.0)?.round(Unit::Second)?,
        None => text.parse::<Expiry>().map_err(|_| anyhow!("write 90d, 2030-06-30 or never"))?.0,
    };
    ensure!(time > Timestamp::now(), "that is in the past");
    Ok(Expires(Some(time)))
}

impl User {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<()> {
        match self.action {
            Action::List { json } => list(&location.load()?, json)?,
            Action::Add { name, profiles, admin, expires } => {
                let expires = expires.and_then(|it| it.0);
                let token = users::add(&location, &name, &profiles, admin, expires, notify).await?;
                eprintln!("Added `{name}`. This token is not stored, and is shown only now:");
                writeln!(io::stdout(), "{token}")?;
            }
            Action::Rotate { name, expires } => {
                let token = users::rotate(&location, &name, expires.map(|it| it.0), notify).await?;
                eprintln!("The old token of `{name}` is void. The new one is shown only now:");
                writeln!(io::stdout(), "{token}")?;
            }
            Action::Remove { name } => users::remove(&location, &name, notify).await?,
        }
        Ok(())
    }
}

fn list(config: &Config, json: bool) -> io::Result<()> {
    if json {
        let all: serde_json::Value = config.users.all().map(|account| describe(account)).collect();
        return writeln!(io::stdout(), "{all}");
    }
    if config.users.is_empty() {
        eprintln!("There are no users. Add one with `mcpbay user add NAME`.");
    }
    let has_default = config.profiles.contains_key(DEFAULT_PROFILE);
    let mut table = Table::new(&[0, 6, 28, 0]);
    for Account { name, profiles, is_admin, expires, .. } in config.users.all().map(Arc::as_ref) {
        let role = if *is_admin { "admin" } else { "member" };
        let expiry = match expires {
            Some(time) if *time <= Timestamp::now() => format!("expired {time}"),
            Some(time) => format!("expires {time}"),
            None => "no expiry".into(),
        };
        let profiles = match profiles {
            Some(names) if names.is_empty() => "(no access)".into(),
            Some(names) => names.join(", "),
            None if has_default => DEFAULT_PROFILE.into(),
            None => "(all tools)".into(),
        };
        table.add([&**name, role, &expiry, &profiles]);
    }
    table.flush()
}
