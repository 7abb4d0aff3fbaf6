//! `mcpbay store`

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};

use super::{audit::progress, open_state, record};
use crate::{audit::Index, config::Location};

pub const NOT_MOVED: &str = "this machine's SQLite store is not in use, since [store] names another: run `mcpbay store move`";

/// Manage the database behind the audit log, secrets, logins and approvals
#[derive(Args)]
pub struct Store {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Move this machine's SQLite store to the PostgreSQL that `url` under [store] names
    Move,
}

impl Store {
    pub async fn run(self, location: Location) -> Result<ExitCode> {
        let Action::Move = self.action;
        let config = location.load()?;
        let store = config.store.as_ref().with_context(|| {
            format!("first put the database's `url` under [store] in {}", location.path.display())
        })?;
        let state = open_state(Some(store)).await?;
        ensure!(
            state.has_store_to_move(),
            "there is no store to move in {}",
            state.dir().display()
        );
        let own = Index::new(&state.alone());
        ensure!(
            !own.is_being_written()?,
            "a gateway is running on {}; stop it first, so that it changes nothing behind the move",
            state.dir().display()
        );

        let verdict = own.verify(progress("Verifying")).await?;
        ensure!(
            !verdict.has_another_key(),
            "a part of the audit log is under another key; run `mcpbay key repair` without [store] \
             in the config first"
        );

        let rows = state.copy_own_store().await?;
        let index = Index::new(&state).shipping(verdict.adopted.into_keys());
        index.catch_up(progress("Moving the audit log")).await?;
        for (segment, fault) in verdict.faults {
            eprintln!("warning: {segment}: {fault}. The old store has what was indexed of it.");
        }
        let aside = state.set_own_store_aside()?;
        record(&config, "store_moved", None, &store.to_string()).await?;
        eprintln!("Moved the audit log, and {rows} secrets, logins and pins, to {store}.");
        eprintln!("The old store is in {}, and is no longer used.", aside.display());
        Ok(ExitCode::SUCCESS)
    }
}
