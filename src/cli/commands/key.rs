//! `mcpbay key`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::{
    admin::key::{Repaired, repair},
    cli::terminal::notify,
    config::Location,
    store::MasterKey,
};

/// Manage the master key, which protects secrets, logins and the audit log
#[derive(Args)]
pub(crate) struct Key {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Bring everything under the key in MCPBAY_KEY, or else in the state folder. Deletes nothing
    Repair {
        /// A file with an earlier key that you have kept yourself. All that it has signed is trusted
        #[arg(long, value_name = "FILE")]
        earlier: Vec<PathBuf>,

        /// Go on without a key that is lost for good. Secrets under it must be set again
        #[arg(long)]
        lost: bool,
    },
}

impl Key {
    pub(crate) async fn run(self, location: Location) -> Result<ExitCode> {
        let Action::Repair { earlier, lost } = self.action;
        let earlier = earlier.iter().map(|file| MasterKey::read(file)).collect::<Result<_>>()?;
        let Repaired { state, segments, summary } =
            repair(&location.load()?, earlier, lost, notify).await?;

        for (segment, _) in &segments.checked {
            eprintln!("{segment}: adopted, and intact under its own key");
        }
        for (segment, _) in &segments.unchecked {
            eprintln!("{segment}: adopted as it is, since its key is lost");
        }
        for (segment, fault) in &segments.faulty {
            eprintln!("{segment}: not adopted, because {fault}");
        }
        eprintln!("{summary}\nFrom now on, only {} is accepted.", state.master_key());
        Ok(if segments.faulty.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
