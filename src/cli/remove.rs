//! `mcpbay remove`

use std::process::ExitCode;

use clap::Args;

use super::text;
use crate::{config::Location, hosts::servers};

/// Remove servers from the config
#[derive(Args)]
pub struct Remove {
    /// As in [servers.NAME]
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

impl Remove {
    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        let mut names = self.names.iter();
        let config = location
            .edit(|document| names.try_for_each(|name| servers::remove(document, name)))?
            .save()?;
        super::record(&config, "server_removed", None, &self.names.join(", ")).await?;
        let names = text::harmless(&self.names.join("`, `"));
        eprintln!("Removed `{names}` from {}.", location.path.display());
        Ok(ExitCode::SUCCESS)
    }
}
