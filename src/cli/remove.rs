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
    pub fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        let mut names = self.names.iter();
        location
            .edit(|document| names.try_for_each(|name| servers::remove(document, name)))?
            .save()?;
        let names = text::harmless(&self.names.join("`, `"));
        eprintln!("Removed `{names}` from {}.", location.path.display());
        Ok(ExitCode::SUCCESS)
    }
}
