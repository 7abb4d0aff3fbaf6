//! `mcpbay remove`

use clap::Args;

use crate::{admin, cli::terminal, config::Location};

/// Remove servers from the config
#[derive(Args)]
pub(crate) struct Remove {
    /// As in [servers.NAME]
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

impl Remove {
    pub(crate) async fn run(self, location: Location) -> anyhow::Result<()> {
        admin::servers::remove(&location, &self.names, terminal::notify).await?;
        let names = terminal::escape(&self.names.join("`, `"));
        eprintln!("Removed `{names}` from {}.", location.path.display());
        Ok(())
    }
}
