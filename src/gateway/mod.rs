//! Serves requests: calls, lists and subscriptions, in both eras.
//!
//! Every way in makes a [`Caller`] and hands its request to [`Gateway::handle`]. What a server says
//! on the way goes to the caller's [`Outlet`], and dropping the future cancels the request.

mod asking;
mod call;
mod caller;
mod content;
mod credentials;
mod dispatch;
mod listener;
mod parking;
mod pause;
mod pins;
mod progress;
mod recent;
mod reload;
mod rounds;
mod search;
mod session;
mod status;
mod subscribe;
mod tasks;
mod translate;
mod upstream_call;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use dashmap::DashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::RequestStateCodec;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    caller::{Access, Caller, Client, Outlet},
    recent::Recent,
    session::Session,
};
use self::{listener::Listeners, parking::Parking, reload::Reloader};
use crate::{
    audit::{CallId, Journal, Source},
    catalog::Catalog,
    config::{Config, Location, Period},
    policy::Meter,
    quota::{Quota, Share},
    redact::Secrets,
    store::{Cache, State},
    sysmon::GatewayStatus,
    telemetry::{Metrics, Traces},
    upstream::{
        Event, Failure, Instance, Listing, Observer, Pool, SessionId, StateLoss, Viewpoint,
    },
    wire::ListKind,
};

/// How long a gateway that stops waits for its background work. The store may be down.
const LAST_RECORDS: Duration = Duration::from_secs(3);

/// How long the gateway expects to run, which sets how it keeps servers and their lists.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    /// As long as one host or one command does.
    Personal,
    /// For weeks, as clients come and go.
    Service,
}

pub struct Gateway {
    pub catalog: Arc<Catalog>,
    pub journal: Arc<Journal>,
    pub secrets: Arc<Secrets>,
    pub state: State,
    pub quota: Arc<Quota>,
    /// Set when the gateway is about to stop. Subscriptions end then, while calls go on.
    pub draining: CancellationToken,
    /// The requests that endpoints have taken and not yet answered.
    pub calls: TaskTracker,
    /// Sent on after each reload.
    pub reloads: watch::Sender<()>,
    meter: Meter,
    location: Location,
    /// Why the file on disk is not the config in force.
    config_error: Mutex<Option<String>>,
    /// Woken once a server may need secrets or a login.
    needs_credentials: Notify,
    sealer: RequestStateCodec,
    sessions: DashMap<SessionId, Weak<Session>>,
    listeners: Listeners,
    parking: Parking,
    /// The retries that may join the audit row of a paused call, by their digest.
    awaited_retries: Recent<blake3::Hash, ()>,
    /// Their end is on record, so asking about them again writes nothing.
    ended_tasks: Recent<CallId, ()>,
    /// Which server lately gave a user a link without a prefix, by the digest of its URI.
    links: Recent<blake3::Hash, Arc<str>>,
    reloader: tokio::sync::Mutex<Reloader>,
    /// Records that are being made of what servers have listed.
    background: TaskTracker,
    metrics: Metrics,
    traces: Option<Traces>,
}

impl Gateway {
    /// Starts no server.
    pub fn new(location: Location, config: Config, state: State, tenure: Tenure) -> Arc<Self> {
        let (idle_timeout, revalidation) = match tenure {
            Tenure::Personal => (Period::FOREVER, Period::FOREVER),
            Tenure::Service => (Period::seconds(8 * 3600), Period::seconds(600)),
        };
        let secrets = Arc::new(Secrets::default());
        secrets.learn(&config.secrets);
        Arc::new_cyclic(|gateway: &Weak<Self>| {
            let pool = Pool::new(
                state.clone(),
                secrets.clone(),
                &config.limits,
                idle_timeout,
                gateway.clone(),
            );
            Self {
                quota: pool.quota().clone(),
                journal: Arc::new(Journal::open(&state, &config.audit, secrets.clone())),
                catalog: Catalog::new(config, pool, Cache::new(state.clone()), revalidation).into(),
                secrets,
                draining: CancellationToken::new(),
                calls: TaskTracker::new(),
                reloads: watch::Sender::default(),
                meter: Meter::default(),
                location,
                config_error: Mutex::default(),
                needs_credentials: Notify::new(),
                sealer: RequestStateCodec::new_unchecked(state.key("mcpbay sealed state")),
                state,
                sessions: DashMap::new(),
                listeners: Listeners::new(gateway.clone()),
                parking: Parking::default(),
                awaited_retries: Recent::default(),
                ended_tasks: Recent::default(),
                links: Recent::default(),
                reloader: Default::default(),
                background: TaskTracker::new(),
                metrics: Metrics::default(),
                traces: Traces::from_environment(),
            }
        })
    }

    fn share_of(&self, caller: &Caller) -> Share {
        let known = caller.reservation.as_ref().map(|reservation| reservation.share().clone());
        known.unwrap_or_else(|| self.quota.share(&caller.access.user.name))
    }

    pub fn metrics_page(&self) -> String {
        let instances = self.catalog.pool.instances().into_iter();
        let states =
            instances.map(|instance| (instance.backend.name.clone(), instance.health().state));
        self.metrics.render(self.calls.len(), self.sessions.len(), states)
    }

    /// Ends subscriptions, and gives the calls in flight this long to finish.
    pub async fn drain(&self, deadline: Duration) {
        self.draining.cancel();
        self.calls.close();
        let _ = tokio::time::timeout(deadline, self.calls.wait()).await;
    }

    /// Ends every child, and completes the audit log.
    pub async fn stop(&self) {
        self.draining.cancel();
        self.parking.clear();
        self.catalog.stop().await;
        self.background.close();
        let _ = tokio::time::timeout(LAST_RECORDS, self.background.wait()).await;
        self.journal.close().await;
        if let Some(traces) = &self.traces {
            traces.close().await;
        }
    }
}

impl Observer for Gateway {
    fn listed(
        &self,
        instance: &Arc<Instance>,
        before: Option<Arc<Listing>>,
        announced: &[ListKind],
        has_served: bool,
    ) {
        let shelved = self.catalog.listed(instance, has_served);
        self.note_listing(instance, before.or(shelved));
        self.listeners.announce(instance, announced);
    }

    fn ended(&self, instance: &Arc<Instance>, failure: Option<&Failure>) {
        self.catalog.ended(instance, failure);
        self.listeners.review();
    }

    fn stray(&self, session: SessionId, event: Event) {
        let session = self.sessions.get(&session).and_then(|session| session.upgrade());
        if let Some(session) = session {
            session.hear(event);
        }
    }

    fn lost_state(&self, server: &str, owner: Option<&str>, loss: &StateLoss) {
        let source = owner.map_or(Source::Server(server.into()), |user| Source::User(user.into()));
        self.journal.event_from(&source, "state_lost", &format!("server `{server}` {loss}"));
    }

    fn has_session(&self, session: SessionId) -> bool {
        self.sessions.contains_key(&session)
    }

    fn status(self: Arc<Self>, viewpoint: Viewpoint) -> BoxFuture<'static, GatewayStatus> {
        Box::pin(async move { self.status_from(&viewpoint).await.unwrap_or_default() })
    }
}
