//! One file for each command. A doc comment on a command or an argument is its `--help` text.
//!
//! A command parses its arguments and prints. A change that it makes belongs in `admin`.

mod add;
mod approve;
mod audit;
mod call;
mod check;
mod console;
mod import;
mod install;
mod key;
mod login;
mod logs;
mod reference;
mod remove;
mod restart;
mod secret;
mod serve;
mod status;
mod store;
mod tools;
mod upgrade;
mod user;

use std::process::ExitCode;

use clap::Subcommand;

use crate::{config::Location, logging::Log};

#[derive(Subcommand)]
pub(crate) enum Command {
    Serve(serve::Serve),
    Status(status::Status),
    Logs(logs::Logs),
    Restart(restart::Restart),
    Console(console::Console),
    Tools(tools::Tools),
    Call(call::Call),
    Check(check::Check),
    Upgrade(upgrade::Upgrade),
    Import(import::Import),
    Install(install::Install),
    Add(add::Add),
    Remove(remove::Remove),
    Secret(secret::Secret),
    Login(login::Login),
    Logout(login::Logout),
    User(user::User),
    Approve(approve::Approve),
    Audit(Box<audit::Audit>),
    Store(store::Store),
    Key(key::Key),
    Completions(reference::Completions),
    Schema(reference::Schema),
}

impl Command {
    pub(crate) async fn run(
        self,
        location: Location,
        log: &'static Log,
    ) -> anyhow::Result<ExitCode> {
        match self {
            // These commands can also fail without an error, after they have printed a report.
            Self::Call(call) => return call.run(location).await,
            Self::Check(check) => return check.run(location).await,
            Self::Upgrade(upgrade) => return upgrade.run(location).await,
            Self::Logs(logs) => return logs.run(location).await,
            Self::Restart(restart) => return restart.run(location).await,
            Self::Approve(approve) => return approve.run(location).await,
            Self::Audit(audit) => return audit.run(location).await,
            Self::Key(key) => return key.run(location).await,

            Self::Serve(serve) => serve.run(location, log).await?,
            Self::Status(status) => status.run(location).await?,
            Self::Console(console) => console.run(location).await?,
            Self::Tools(tools) => tools.run(location).await?,
            Self::Import(import) => import.run(location).await?,
            Self::Install(install) => install.run(location).await?,
            Self::Add(add) => add.run(location).await?,
            Self::Remove(remove) => remove.run(location).await?,
            Self::Secret(secret) => secret.run(location).await?,
            Self::Login(login) => login.run(location).await?,
            Self::Logout(logout) => logout.run(location).await?,
            Self::User(user) => user.run(location).await?,
            Self::Store(store) => store.run(location).await?,
            Self::Completions(completions) => completions.run()?,
            Self::Schema(schema) => schema.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
