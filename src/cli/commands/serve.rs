//! `mcpbay serve`

use std::{
    future::pending,
    io::{self, Write},
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use anyhow::{Result, anyhow};
use axum::Router;
use clap::Args;
use futures_util::{FutureExt, future::select};
use tokio::net::TcpListener;

use crate::{
    app::{App, Options, RunMode, read_at_start},
    cli::process,
    config::{Address, Config, Location},
    console::{Console, Role},
    endpoint::{self, http::Socket, stdio},
    gateway::Gateway,
    identity::{Access, SessionId},
    local::{self, Background, Kind, Server},
    logging::{ALWAYS, Log},
    policy,
    store::{Database, is_outage},
    workspace::Origin,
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

    /// Share no servers with other hosts, and start no gateway in the background
    #[arg(long, overrides_with = "private")]
    private: bool,

    /// Be the background gateway, with its record at this path
    #[arg(long, hide = true)]
    background: Option<PathBuf>,

    /// Only start the background gateway
    #[arg(long, hide = true, requires = "background")]
    pub launch: bool,
}

impl Serve {
    pub(crate) fn is_http(&self) -> bool {
        self.http.is_some()
    }

    pub(crate) async fn run(self, location: Location, log: &'static Log) -> Result<()> {
        if let Some(record) = &self.background {
            return self.run_in_background(location, record, log).await;
        }
        let (profile, stop) = (self.profile.as_deref(), process::stop_signal()?);
        if !self.is_http() && !self.private {
            let attaching = async {
                let background = Background::of(&location)?;
                anyhow::Ok((background.attach(profile, log).await?, background))
            };
            match attaching.await {
                Ok((attachment, background)) => {
                    let reload = async || drop(background.reload().await);
                    let streams = stdio::standard_streams();
                    return tokio::select! {
                        biased;
                        relayed = local::relay(&background, attachment, (profile, log), streams, stop) => relayed,
                        () = process::on_hangup(reload)? => Ok(()),
                    };
                }
                Err(error) => tracing::info!("this host gets a private gateway: {error:#}"),
            }
        }
        self.run_here(location, log, stop).await
    }

    /// Serves HTTP, or one host of its own.
    async fn run_here(
        &self,
        location: Location,
        log: &'static Log,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let profile = self.profile.as_deref();
        let (app, listener) = self.open(location).await?;
        let gateway = &app.gateway;
        let server =
            Server::new(&app, if self.is_http() { Kind::Http } else { Kind::Private }, log, None);
        let local = server.listen(None);
        let commands = async {
            match local {
                Ok(listener) => server.serve(listener).await,
                Err(error) => {
                    tracing::warn!("`mcpbay status` cannot reach this gateway: {error:#}")
                }
            }
            pending::<()>().await
        };
        let workspace = match listener {
            Some(_) => None,
            None => Some(app.reloader.attach(Origin::current(), profile).await?),
        };
        let serving = async {
            if let Some(listener) = listener {
                let role = Role::Endpoint { profile: profile.map(Arc::from) };
                let console = Console::new(&app, &listener.0, role);
                server.http.get_or_init(|| mcp_url(&listener.0));
                log_addresses(gateway, &listener.0, &console);
                let routes = |mcp: Router, auth| mcp.merge(console.routes(auth));
                endpoint::http::serve(gateway, listener, profile, routes, stop).await;
            } else {
                let session =
                    gateway.sessions.open(SessionId::random(), Access::local(profile, workspace));
                let drain = gateway.drain(stdio::DRAIN_TIMEOUT);
                stdio::serve(gateway, session, stdio::standard_streams(), drain, stop).await;
            }
        };
        run_until(&app, select(pin!(serving), pin!(commands)).map(drop)).await?;
        server.finish().await;
        Ok(())
    }

    /// Serves the hosts that attach, until the last has left. It prints one line for the process
    /// that has started it: an empty one once it listens, or else the reason why it cannot.
    async fn run_in_background(
        &self,
        location: Location,
        record: &Path,
        log: &'static Log,
    ) -> Result<()> {
        let (first_log, stop) = (log.subscribe(), process::stop_signal()?);
        let starting = async {
            let (app, _) = self.open(location).await?;
            let server = Server::new(&app, Kind::Background, log, Some(first_log));
            anyhow::Ok((server.listen(Some(record))?, server, app))
        };
        let started = starting.await;
        let error = started.as_ref().err().map(|error| format!("{error:#}"));
        let _ = writeln!(io::stdout(), "{}", error.unwrap_or_default());
        let (listener, server, app) = started?;
        let serving = async {
            select(pin!(server.serve(listener)), pin!(stop)).await;
        };
        run_until(&app, serving).await?;
        server.finish().await;
        Ok(())
    }

    /// Loads the config, binds the HTTP socket if there is to be one, and starts the app.
    async fn open(&self, location: Location) -> Result<(Arc<App>, Option<(Socket, TcpListener)>)> {
        let profile = self.profile.as_deref();
        let (config, problems) =
            match read_at_start(&location).await.and_then(|it| it.parse_for(profile)) {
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
        Ok((app, listener))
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
        for (_, exposure) in policy::exposures(&config, gateway.state.dir()) {
            tracing::warn!("{exposure}");
        }
        tracing::info!("the console is at {}", console.address());
    } else {
        let link = console.create_sign_in_link();
        tracing::info!(target: ALWAYS, "the console opens once with {link}");
    }
    tracing::info!(target: ALWAYS, "listening on {}", mcp_url(socket));
}

fn mcp_url(socket: &Socket) -> String {
    format!("{}://{}/mcp", socket.scheme(), socket.address)
}
