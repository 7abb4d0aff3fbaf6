//! Builds the gateway from its parts, keeps it up to date, and stops it.

mod checks;
mod credentials;
mod hosts;
pub(crate) mod key;
mod pins;
mod reload;
mod report;
mod status;
#[cfg(test)]
mod tests;
mod watcher;

use std::sync::{Arc, Weak};

use futures_util::{FutureExt, future::OptionFuture};

use self::{credentials::CredentialSync, pins::PinSync, reload::Reloader};
pub(crate) use self::{
    report::{HostReport, InstanceReport, Report},
    watcher::read_at_start,
};
use crate::{
    audit::{Journal, Source},
    catalog::Catalog,
    config::{Config, Location, Period, paths},
    credentials::Keyring,
    gateway::Gateway,
    identity::{SessionId, ViewSelector},
    live_config::LiveConfig,
    quota::Quota,
    redact::Secrets,
    store::{Cache, State},
    sysmon::Monitor,
    upstream::{
        ConnectorFactory, Connectors, Failure, Instance, Listing, Observer, Pool, ServerEvent,
        StateLoss,
    },
    wire::ListKind,
};

/// How long the gateway expects to run. That sets how long it keeps idle servers and cached lists.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunMode {
    /// The gateway runs as long as one host or one command does.
    Personal,
    /// The gateway runs for weeks, while clients come and go.
    Service,
}

/// The options that this process was started with.
#[derive(Clone)]
pub(crate) struct Options {
    pub location: Location,
    pub mode: RunMode,
    /// The only profile that is served, if there is one.
    pub profile: Option<Arc<str>>,
}

/// A gateway, and the parts that keep its config, credentials and approvals up to date.
pub(crate) struct App {
    pub gateway: Arc<Gateway>,
    pub reloader: Arc<Reloader>,
    pub credentials: Arc<CredentialSync>,
    pub pins: Arc<PinSync>,
    pub monitor: Arc<Monitor>,
}

impl App {
    /// Opens the state folder and starts the app, for a command that serves.
    ///
    /// A gateway without a shared store starts even if its key is wrong or missing, since a host
    /// would show only "connection closed". It then writes nothing, and refuses calls with the
    /// reason.
    pub(crate) async fn open(options: Options, config: Config) -> anyhow::Result<Arc<Self>> {
        let (dir, store) = (paths::state_dir()?, config.store.as_ref());
        let (state, is_mixed) = match key::open(dir.clone(), store, key::Opener::Gateway).await {
            Err(error) if error.is::<key::KeyError>() && store.is_none() => {
                tracing::error!("{error}");
                (State::locked(dir, &error.to_string()), false)
            }
            opened => opened.map(|it| (it.state, it.is_mixed))?,
        };
        let app = Self::start(options, config, state).await;
        if is_mixed {
            tracing::warn!("{}", key::NEEDS_REPAIR);
            // Commands can tell from this record which key the gateway has.
            app.gateway.journal.event("key_repair_needed", None, key::NEEDS_REPAIR);
        }
        Ok(app)
    }

    /// Builds the gateway, and reads the credentials and approvals that it needs. It starts no
    /// server.
    pub(crate) async fn start(options: Options, config: Config, state: State) -> Arc<Self> {
        let app = Self::new(options, config, state, |connectors| Box::new(connectors));
        let config = app.gateway.config.get().clone();
        app.credentials.prepare(&config).await;
        app.pins.read(&config).await;
        app
    }

    /// Builds the parts. `factory` gets the real connectors and returns those to use, so that tests
    /// can replace them.
    fn new(
        options: Options,
        config: Config,
        state: State,
        factory: impl FnOnce(Connectors) -> Box<dyn ConnectorFactory>,
    ) -> Arc<Self> {
        let (idle_timeout, revalidation) = match options.mode {
            RunMode::Personal => (Period::FOREVER, Period::FOREVER),
            RunMode::Service => (Period::seconds(8 * 3600), Period::seconds(600)),
        };
        let (secrets, quota) = (Arc::new(Secrets::default()), Arc::new(Quota::default()));
        secrets.add_configured(&config.secrets);
        quota.set_limits(config.limits.calls_per_user, config.limits.bytes_per_user);
        let journal = Arc::new(Journal::open(&state, &config.audit, secrets.clone()));
        let (keyring, cache) = (Keyring::new(&state, secrets.clone()), Cache::new(state.clone()));
        let (config, monitor) = (LiveConfig::new(config), Arc::<Monitor>::default());

        // Servers need a reference to the app: sysmon asks it for the gateway's status, and all
        // servers report to it as their observer.
        Arc::new_cyclic(|app: &Weak<Self>| {
            let (app, observer) = (app.clone(), app.clone());
            let status = Arc::new(move |selector: ViewSelector| {
                let status = app.upgrade().map(async move |app| app.status(&selector).await.ok());
                OptionFuture::from(status).map(|it| it.flatten().unwrap_or_default()).boxed()
            });
            let http_clients = Arc::default();
            let factory = factory(Connectors {
                http_clients,
                monitor: monitor.clone(),
                status,
                state: state.clone(),
            });
            let pool = Pool::new(
                &config,
                factory,
                &keyring,
                &quota,
                cache.clone(),
                idle_timeout,
                observer,
            );
            let catalog = Catalog::new(&config, &pool, &quota, cache, revalidation);
            let gateway = Gateway::new(config, state, pool, catalog, journal, quota);
            let (credentials, pins) =
                (CredentialSync::new(&gateway, keyring), PinSync::new(&gateway));
            let reloader = Reloader::new(options, &gateway, secrets, &credentials, &pins);
            Self { gateway, reloader, credentials, pins, monitor }
        })
    }

    /// Applies changes to the config, the credentials and the approvals, and checks cached lists,
    /// for as long as it is polled.
    pub(crate) async fn follow_changes(&self) {
        let cache = Cache::new(self.gateway.state.clone());
        tokio::task::spawn_blocking(move || cache.sweep());
        tokio::join!(
            self.reloader.follow(),
            self.credentials.follow(),
            self.pins.follow(),
            checks::follow(&self.gateway)
        );
    }

    /// Ends every child, and then completes the list cache, the audit log and the traces.
    pub(crate) async fn stop(&self) {
        let gateway = &self.gateway;
        gateway.stop();
        gateway.pool.stop().await;
        gateway.catalog.flush().await;
        self.pins.flush().await;
        gateway.journal.close().await;
        gateway.flush_traces().await;
    }
}

impl Observer for App {
    fn listed(
        &self,
        instance: &Arc<Instance>,
        before: Option<Arc<Listing>>,
        announced: &[ListKind],
        has_served: bool,
    ) {
        let cached = self.gateway.catalog.listed(instance, before.is_none(), has_served);
        self.pins.record_listing(instance, before.or(cached));
        self.gateway.sessions.listeners.announce(instance, announced);
    }

    fn ended(&self, instance: &Arc<Instance>, failure: Option<&Failure>) {
        self.gateway.catalog.ended(instance, failure);
        self.gateway.sessions.listeners.schedule_check();
    }

    fn unsolicited(&self, session: SessionId, event: ServerEvent) {
        if let Some(session) = self.gateway.sessions.get(session) {
            session.handle_unsolicited(event);
        }
    }

    fn lost_state(&self, server: &str, owner: Option<&str>, loss: &StateLoss) {
        let source = owner.map_or(Source::Server(server.into()), |user| Source::User(user.into()));
        let detail = format!("server `{server}` {loss}");
        self.gateway.journal.event_from(&source, "state_lost", &detail);
    }

    fn has_session(&self, session: SessionId) -> bool {
        self.gateway.sessions.contains(session)
    }
}
