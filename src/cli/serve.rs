//! `mcpbay serve`

use std::{process::ExitCode, sync::Arc};

use anyhow::anyhow;
use axum::Router;
use clap::Args;

use super::{logging, open_gateway, signals};
use crate::{
    config::{Address, Config, Location},
    console::{Console, Role},
    endpoint::{self, http::Socket},
    gateway::{Access, Gateway, Tenure},
    policy,
    store::{Cache, Database, is_outage},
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
            location.clone(),
            config,
            if self.is_http() { Tenure::Service } else { Tenure::Personal },
        )
        .await?;
        if gateway.state.is_replica() {
            join_replicas(&gateway).await?;
        }
        gateway.reset_folders_of_new_users(&gateway.catalog.config());
        problems.inspect(|problems| gateway.report_broken_config(problems));

        let stop = signals::stop()?;
        let serving = async {
            match listener {
                Some(listener) => {
                    let role = Role::Endpoint { profile: profile.map(Arc::from) };
                    let console = Console::new(&gateway, location, &listener.0, role);
                    announce(&gateway, &listener.0, &console);
                    let routes = |mcp: Router, auth| mcp.merge(console.routes(auth));
                    endpoint::http::serve(&gateway, listener, profile, routes, stop).await;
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
        keep_current(&gateway, profile, serving).await
    }
}

/// A store that refuses this replica is a mistake to be fixed, and one that is down is waited for.
async fn join_replicas(gateway: &Gateway) -> anyhow::Result<()> {
    match Database::new(&gateway.state).reach().await {
        Err(error) if is_outage(&error) => tracing::warn!("starting without the store: {error:#}"),
        joined => joined?,
    }
    if gateway.state.has_store_to_move() {
        tracing::warn!("{}", super::store::NOT_MOVED);
    }
    gateway.journal.catch_up();
    Ok(())
}

/// Follows the config, the credentials and the approvals until `serving` ends, and then stops.
pub(super) async fn keep_current(
    gateway: &Arc<Gateway>,
    profile: Option<&str>,
    serving: impl Future<Output = ()>,
) -> anyhow::Result<ExitCode> {
    let hangups = signals::on_hangup(async || gateway.reload(profile).await)?;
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

fn announce(gateway: &Gateway, socket: &Socket, console: &Console) {
    let config = gateway.catalog.config();
    if config.requires_auth() || !socket.is_loopback() {
        if config.users.is_empty() && config.oidc.is_none() {
            tracing::warn!("nobody can get in until `mcpbay user add NAME` has been run");
        }
        for exposure in policy::exposures(&config, gateway.state.dir()) {
            tracing::warn!("{exposure}");
        }
        tracing::info!("the console is at {}", console.address());
    } else {
        tracing::info!(target: logging::ALWAYS, "the console opens once with {}", console.invite());
    }
    tracing::info!(target: logging::ALWAYS, "listening on {}://{}/mcp", socket.scheme(), socket.address);
}
