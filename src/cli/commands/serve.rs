//! `mcpbay serve`

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::Router;
use clap::Args;

use crate::{
    app::{App, Options, RunMode},
    cli::{logging::ALWAYS, process},
    config::{Address, Config, Location},
    console::{Console, Role},
    endpoint::{self, http::Socket},
    gateway::Gateway,
    identity::Access,
    policy,
    store::{Database, is_outage},
};

/// Serve MCP over stdio, or over HTTP at /mcp
#[derive(Args)]
#[command(after_help = "Examples:\n  mcpbay serve --profile research\n  mcpbay serve --http 7717")]
pub(crate) struct Serve {
    /// Serve HTTP, at this address or port if given [default: `listen` under [http]]
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    #[arg(long, value_name = "ADDR")]
    http: Option<Option<Address>>,

    /// Serve this profile and no other
    #[arg(long)]
    profile: Option<String>,
}

impl Serve {
    pub(crate) fn is_http(&self) -> bool {
        self.http.is_some()
    }

    pub(crate) async fn run(self, location: Location) -> Result<()> {
        let profile = self.profile.as_deref();
        let (config, problems) = match location.load_for(profile) {
            Ok(config) => (config, None),
            Err(problems) if self.is_http() => return Err(anyhow!(problems)),
            // If we exited, a host would show only "connection closed". A gateway that starts can
            // tell the model what is wrong, and the model can tell the user.
            Err(problems) => (Config::status_only(&location, profile), Some(problems)),
        };
        let mut listener = None;
        if let Some(address) = self.http {
            let socket = Socket::from_config(address.unwrap_or(config.http.listen).0, &config)?;
            listener = Some(socket.listen().await?);
        }
        let mode = if self.is_http() { RunMode::Service } else { RunMode::Personal };
        let options = Options { location, mode, profile: profile.map(Arc::from) };
        let app = App::open(options, config).await?;
        let gateway = &app.gateway;
        if gateway.state.is_replica() {
            join_replicas(gateway).await?;
        }
        app.reloader.reset_folders_of_new_users(&gateway.config.get());
        problems.inspect(|problems| app.reloader.report_broken_config(problems));

        let stop = process::stop_signal()?;
        let serving = async {
            if let Some(listener) = listener {
                let role = Role::Endpoint { profile: profile.map(Arc::from) };
                let console = Console::new(&app, &listener.0, role);
                log_addresses(gateway, &listener.0, &console);
                let routes = |mcp: Router, auth| mcp.merge(console.routes(auth));
                endpoint::http::serve(gateway, listener, profile, routes, stop).await;
            } else {
                let streams = endpoint::stdio::standard_streams();
                endpoint::stdio::serve(gateway, Access::local(profile), streams, stop).await;
            }
        };
        run_until(&app, serving).await
    }
}

/// Connects a replica to the shared store. A store that refuses the replica is an error, but the
/// replica starts without a store that is only down.
async fn join_replicas(gateway: &Gateway) -> Result<()> {
    match Database::new(&gateway.state).connect().await {
        Err(error) if is_outage(&error) => tracing::warn!("starting without the store: {error:#}"),
        joined => joined?,
    }
    if gateway.state.has_store_to_move() {
        tracing::warn!("{}", super::store::NOT_MOVED);
    }
    gateway.journal.catch_up();
    Ok(())
}

/// Applies changes to the config, the credentials and the approvals until `serving` ends, and then
/// stops the app.
pub(super) async fn run_until(app: &App, serving: impl Future<Output = ()>) -> Result<()> {
    let hangups = process::on_hangup(async || app.reloader.reload().await)?;
    tokio::select! {
        biased;
        () = serving => {}
        () = app.follow_changes() => {}
        () = hangups => {}
    }
    app.stop().await;
    Ok(())
}

/// Logs where the endpoint and the console are, and warns of an unsafe or unusable config.
fn log_addresses(gateway: &Gateway, socket: &Socket, console: &Console) {
    let config = gateway.config.get();
    if config.requires_auth() || !socket.is_loopback() {
        if config.users.is_empty() && config.oidc.is_none() {
            tracing::warn!("nobody can get in until `mcpbay user add NAME` has been run");
        }
        for exposure in policy::exposures(&config, gateway.state.dir()) {
            tracing::warn!("{exposure}");
        }
        tracing::info!("the console is at {}", console.address());
    } else {
        let link = console.create_sign_in_link();
        tracing::info!(target: ALWAYS, "the console opens once with {link}");
    }
    tracing::info!(target: ALWAYS, "listening on {}://{}/mcp", socket.scheme(), socket.address);
}
