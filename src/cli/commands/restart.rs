//! `mcpbay restart`

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::{
    cli::terminal::notify_indented,
    config::Location,
    local::{Request, Restarted, RunningGateway},
};

/// Restart a server in every running gateway. Calls in flight finish first
#[derive(Args)]
pub(crate) struct Restart {
    /// The server's name in the config
    server: String,
}

impl Restart {
    pub(crate) async fn run(self, location: Location) -> Result<ExitCode> {
        let (server, gateways) = (&self.server, RunningGateway::all(&location)?);
        let request = Request::Restart { server: server.clone() };
        let ask = async |gateway| (gateway, RunningGateway::request(gateway, &request).await);
        let mut answers: FuturesUnordered<_> = gateways.iter().map(ask).collect();
        let (mut has_answer, mut code) = (false, ExitCode::SUCCESS);
        while let Some((gateway, answer)) = answers.next().await {
            let outcome = match answer {
                Ok(None) => continue,
                Ok(Some((Restarted { is_new_starting: true, .. }, _))) => {
                    format!("`{server}` is still starting; see `mcpbay status`")
                }
                Ok(Some((Restarted { is_old_running: true, .. }, _))) => {
                    format!("restarted `{server}`; an old instance is still finishing its work")
                }
                Ok(Some(_)) => format!("restarted `{server}`"),
                Err(error) => {
                    code = ExitCode::FAILURE;
                    format!("not restarted: {error:#}")
                }
            };
            has_answer = true;
            notify_indented(&format!("{gateway}: {outcome}"));
        }
        if !has_answer {
            location.load()?.server(server)?;
            bail!("no gateway is running for {}", location.path.display());
        }
        Ok(code)
    }
}
