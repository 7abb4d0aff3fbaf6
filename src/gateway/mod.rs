//! The path of a call: who, view, rules, audit, route.
//!
//! Every way in makes a [`Caller`] and hands its request to [`Gateway::handle`]. What a server says
//! on the way goes to the caller's [`Outlet`], and dropping the future cancels the request.

mod asking;
mod call;
mod caller;
mod content;
mod credentials;
mod dispatch;
mod flight;
mod links;
mod listener;
mod observe;
mod pause;
mod permit;
mod pins;
mod progress;
mod quota;
mod reload;
mod rounds;
mod search;
mod session;
mod status;
mod subscribe;
mod tasks;
mod translate;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use rmcp::model::RequestStateCodec;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    caller::{Access, Caller, Client, Outlet},
    quota::{Held, Quota},
    session::Session,
};
use self::{links::Links, listener::Listeners, pause::Parking};
use crate::{
    audit::Journal,
    catalog::Catalog,
    config::{Config, Location, Period},
    policy::Meter,
    redact::Secrets,
    store::{Cache, State},
    sysmon::GatewayStatus,
    telemetry::{Metrics, Traces},
    upstream::{Event, Failure, Instance, Listing, Observer, Pool, SessionId, Viewpoint},
    wire::ListKind,
};

/// How long the gateway expects to run, which sets how it keeps servers and their lists.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    /// As long as one host or one command does.
    Personal,
    /// For weeks, as clients come and go.
    Service,
}

pub struct Gateway {
    pub catalog: Catalog,
    pub journal: Arc<Journal>,
    pub secrets: Arc<Secrets>,
    pub state: State,
    pub quota: Quota,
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
    links: Links,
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
                journal: Arc::new(Journal::open(&state, &config.audit, secrets.clone())),
                catalog: Catalog::new(config, pool, Cache::new(state.clone()), revalidation),
                secrets,
                quota: Quota::default(),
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
                links: Links::default(),
                metrics: Metrics::default(),
                traces: Traces::from_environment(),
            }
        })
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
        self.catalog.pool.stop().await;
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
        self.note_listing(instance, before.or(shelved).as_deref());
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

    fn status(&self, viewpoint: &Viewpoint) -> GatewayStatus {
        self.status_from(viewpoint).unwrap_or_default()
    }
}
