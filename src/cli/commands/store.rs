//! `mcpbay store`

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};

use super::audit::progress;
use crate::{admin, app::key::open_state, audit::Index, cli::terminal::notify, config::Location};

pub(crate) const NOT_MOVED: &str = "this machine's SQLite store is not in use, since [store] names \
                             another: run `mcpbay store move`";

/// Manage the database behind the audit log, secrets, logins and approvals
#[derive(Args)]
pub(crate) struct Store {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Move this machine's SQLite store to the PostgreSQL that `url` under [store] names
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    Move,
}

impl Store {
    pub(crate) async fn run(self, location: Location) -> Result<()> {
        let Action::Move = self.action;
        let config = location.load()?;
        let store = config.store.as_ref().with_context(|| {
            format!("first put the database's `url` under [store] in {}", location.path.display())
        })?;
        let state = open_state(Some(store)).await?;
        let dir = state.dir().display();
        ensure!(state.has_store_to_move(), "there is no store to move in {dir}");
        let local = Index::new(&state.without_store());
        ensure!(
            !local.is_being_written()?,
            "a gateway is running on {dir}; stop it first, so that it changes nothing behind the \
             move"
        );

        let report = local.verify(progress("Verifying")).await?;
        ensure!(
            !report.has_another_key(),
            "a part of the audit log is under another key; run `mcpbay key repair` without [store] \
             in the config first"
        );

        let rows = state.copy_own_store().await?;
        let index = Index::new(&state).with_adopted(report.adopted.into_keys());
        index.catch_up(progress("Moving the audit log")).await?;
        for (segment, fault) in report.faults {
            eprintln!("warning: {segment}: {fault}. The old store has what was indexed of it.");
        }
        let backup = state.set_own_store_aside()?;
        admin::record(&config, "store_moved", None, &store.to_string(), notify).await?;
        eprintln!("Moved the audit log, and {rows} secrets, logins and pins, to {store}.");
        eprintln!("The old store is in {}, and is no longer used.", backup.display());
        Ok(())
    }
}
