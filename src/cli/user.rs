//! `mcpbay user`

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{anyhow, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use clap::{Args, Subcommand};
use jiff::{Timestamp, Unit};
use serde_json::json;

use super::{NOT_RECORDED, secret::open_keyring, text};
use crate::{
    config::{
        Account, Config, DEFAULT_PROFILE, Expiry, Location, Period, TokenHash, Users, roster,
    },
    store::State,
    upstream::Keyring,
};

/// Manage who may use the HTTP endpoint
#[derive(Args)]
pub struct User {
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
        #[arg(long, value_name = "WHEN", value_parser = term)]
        expires: Option<Term>,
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
        #[arg(long, value_name = "WHEN", value_parser = term)]
        expires: Option<Term>,
    },
    /// Remove a user. The endpoint stays locked, even if no user is left
    Remove { name: String },
}

/// `None` is never.
#[derive(Clone, Copy)]
struct Term(Option<Timestamp>);

fn term(text: &str) -> anyhow::Result<Term> {
    if text == "never" {
        return Ok(Term(None));
    }
    // A bare number would be taken for seconds, where days are meant.
    let moment = match text.parse::<Period>().ok().filter(|_| text.parse::<f64>().is_err()) {
        Some(period) => Timestamp::now().checked_add(period.0)?.round(Unit::Second)?,
        None => text.parse::<Expiry>().map_err(|_| anyhow!("write 90d, 2030-06-30 or never"))?.0,
    };
    ensure!(moment > Timestamp::now(), "that is in the past");
    Ok(Term(Some(moment)))
}

impl User {
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        let token = new_token()?;
        let hash = TokenHash::of(token.as_bytes());
        match self.action {
            Action::List { json } => return list(&location.load()?, json),
            Action::Add { name, profiles, admin, expires } => {
                Users::check_name(&name).map_err(|why| anyhow!(why))?;
                let expires = expires.and_then(|term| term.0);
                let state = super::open_state(location.load_store()?.as_ref()).await?;
                let edit = location
                    .edit(|file| roster::add(file, &name, hash, &profiles, admin, expires))?;
                let added = edit.after.users.named(&name).and_then(|account| account.added);
                start_afresh(&name, added.unwrap_or_default(), &state).await?;
                record(&edit.save()?, "user_added", &name).await?;
                eprintln!("Added `{name}`. This token is not stored, and is shown only now:");
            }
            Action::Rotate { name, expires } => {
                let expires = expires.map(|term| term.0);
                let edit = location.edit(|file| roster::rotate(file, &name, hash, expires))?;
                let expires = edit.after.users.named(&name).and_then(|account| account.expires);
                ensure!(
                    expires.is_none_or(|expires| expires > Timestamp::now()),
                    "the token has expired; give --expires as well"
                );
                let recorded = record(&edit.save()?, "user_rotated", &name).await;
                warn_if_failed(recorded, NOT_RECORDED);
                eprintln!("The old token of `{name}` is void. The new one is shown only now:");
            }
            Action::Remove { name } => {
                let config = location.edit(|file| roster::remove(file, &name))?.save()?;
                eprintln!("Removed `{name}`.");
                warn_if_failed(record(&config, "user_removed", &name).await, NOT_RECORDED);
                let forgotten = async { open_keyring(&config).await?.forget(&name).await };
                warn_if_failed(
                    forgotten.await,
                    "Any secrets and logins of theirs stay until a `user add` of that name",
                );
                return Ok(ExitCode::SUCCESS);
            }
        }
        writeln!(io::stdout(), "{token}")?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Puts a change to a user in the audit log.
async fn record(config: &Config, event: &'static str, name: &str) -> anyhow::Result<()> {
    let now = config.users.named(name).map(|account| describe(account).to_string());
    super::record(config, event, Some(name), &now.unwrap_or_default()).await
}

/// Revoking a token needs only the config. It succeeds without the key, the disk or the store.
fn warn_if_failed(step: anyhow::Result<()>, consequence: &str) {
    if let Err(error) = step {
        eprintln!("{consequence}: {}", text::harmless(&format!("{error:#}")));
    }
}

/// A new user gets nothing of an earlier one who had the same name.
async fn start_afresh(name: &str, added: Timestamp, state: &State) -> anyhow::Result<()> {
    let keyring = Keyring::new(state, Arc::default());
    for (secret, _) in keyring.secrets_of(name).await? {
        eprintln!("The secret {secret} of an earlier `{name}` is removed.");
    }
    keyring.forget(name).await?;
    if let Some(aside) = state.hand_user_folder_over(name, added)? {
        eprintln!("The files of an earlier `{name}` are now in {}.", aside.display());
    }
    Ok(())
}

fn new_token() -> anyhow::Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(io::Error::other)?;
    Ok(format!("mcpbay_{}", BASE64_URL_SAFE_NO_PAD.encode(random)))
}

fn describe(account: &Account) -> serde_json::Value {
    let Account { name, profiles, is_admin, expires, .. } = account;
    json!({ "name": name, "profiles": profiles, "admin": is_admin, "expires": expires })
}

fn list(config: &Config, json: bool) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout();
    if json {
        let all: serde_json::Value = config.users.all().map(|account| describe(account)).collect();
        writeln!(out, "{all}")?;
        return Ok(ExitCode::SUCCESS);
    }
    if config.users.is_empty() {
        eprintln!("There are no users. Add one with `mcpbay user add NAME`.");
    }
    let has_default = config.profiles.contains_key(DEFAULT_PROFILE);
    let width = config.users.all().map(|account| account.name.chars().count()).max().unwrap_or(0);
    for Account { name, profiles, is_admin, expires, .. } in config.users.all().map(Arc::as_ref) {
        let role = if *is_admin { "admin" } else { "member" };
        let expiry = match expires {
            Some(moment) if *moment <= Timestamp::now() => format!("expired {moment}"),
            Some(moment) => format!("expires {moment}"),
            None => "no expiry".into(),
        };
        let profiles = match profiles {
            Some(names) if names.is_empty() => "(no access)".into(),
            Some(names) => names.join(", "),
            None if has_default => DEFAULT_PROFILE.into(),
            None => "(all tools)".into(),
        };
        writeln!(out, "{name:width$}  {role:6}  {expiry:28}  {profiles}")?;
    }
    Ok(ExitCode::SUCCESS)
}
