//! `mcpbay serve`

use std::process::ExitCode;

use anyhow::anyhow;
use clap::Args;

use super::{logging, open_gateway, signals};
use crate::{
    config::{Address, Config, Location},
    endpoint::{self, http::Socket},
    gateway::{Access, Gateway, Tenure},
    policy,
    store::Cache,
};

/// Serve MCP over stdio, or over HTTP at /mcp
#[derive(Args)]
#[command(after_help = "Examples:\n  mcpbay serve --profile research\n  mcpbay serve --http 7717")]
pub struct Serve {
    /// Serve HTTP, at this address or port if given [default: `listen` under [http]]
    #[arg(long, value_name = "ADDR")]
    http: Option<Option<Address>>,

    /// Serve this profile and no other
    #[arg(long)]
    profile: Option<String>,
}

impl Serve {
    pub fn is_http(&self) -> bool {
        self.http.is_some()
    }

    pub async fn run(self, location: Location) -> anyhow::Result<ExitCode> {
        let profile = self.profile.as_deref();
        let (config, problems) = match location.load_for(profile) {
            Ok(config) => (config, None),
            Err(problems) if self.is_http() => return Err(anyhow!(problems)),
            // A host would show only "connection closed", whereas a model can pass the reason on.
            Err(problems) => (Config::status_only(&location, profile), Some(problems)),
        };
        let listener = match self.http {
            Some(address) => {
                let mut socket = Socket::plan(address.unwrap_or(config.http.listen).0, &config)?;
                let listener = socket.listen().await?;
                Some((socket, listener))
            }
            None => None,
        };
        let gateway = open_gateway(
            location,
            config,
            if self.is_http() { Tenure::Service } else { Tenure::Personal },
        )
        .await?;
        problems.inspect(|problems| gateway.report_broken_config(problems));

        let (stop, hangups) =
            (signals::stop()?, signals::on_hangup(async || gateway.reload(profile).await)?);
        let serving = async {
            match listener {
                Some(listener) => {
                    announce(&gateway, &listener.0);
                    endpoint::http::serve(&gateway, listener, profile, stop).await;
                }
                None => {
                    endpoint::stdio::serve(
                        &gateway,
                        Access::local(profile),
                        endpoint::stdio::standard_streams(),
                        stop,
                    )
                    .await
                }
            }
        };
        let cache = Cache::new(gateway.state.clone());
        tokio::task::spawn_blocking(move || cache.sweep());
        tokio::select! {
            biased;
            () = serving => {}
            () = gateway.follow_config(profile) => {}
            () = gateway.follow_credentials() => {}
            () = gateway.follow_pins() => {}
            () = hangups => {}
        }
        gateway.stop().await;
        Ok(ExitCode::SUCCESS)
    }
}

fn announce(gateway: &Gateway, socket: &Socket) {
    let config = gateway.catalog.config();
    if config.requires_auth() || !socket.is_loopback() {
        if config.users.is_empty() && config.oidc.is_none() {
            tracing::warn!("nobody can get in until `mcpbay user add NAME` has been run");
        }
        for exposure in policy::exposures(&config, gateway.state.dir()) {
            tracing::warn!("{exposure}");
        }
    }
    tracing::info!(target: logging::ALWAYS, "listening on {}://{}/mcp", socket.scheme(), socket.address);
}
