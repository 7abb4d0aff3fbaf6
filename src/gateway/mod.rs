//! Serves requests: calls, lists and subscriptions, in both eras.
//!
//! Every endpoint makes a [`Caller`] and hands its request to [`Gateway::handle`]. What a server
//! sends in the meantime goes to the caller's [`ClientSink`]. Dropping the future cancels the
//! request.
//!
//! Only `dispatch` and `call` use the [`Gateway`]. Each other part hides its state, and is given
//! just the parts that it needs.

mod bridge;
mod call;
mod content;
mod dispatch;
mod recent_map;
mod router;
mod session;
mod subscriptions;
mod tools;

use std::{sync::Arc, time::Duration};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    bridge::{PausedCalls, Signer, Tasks},
    router::Router,
    session::Sessions,
    subscriptions::Subscriptions,
};
pub(crate) use self::{
    recent_map::RecentMap,
    session::{Caller, Client, ClientSink, Session},
};
use crate::{
    audit::Journal,
    catalog::Catalog,
    identity::{Access, User},
    live_config::LiveConfig,
    policy::RateLimiter,
    quota::{Quota, blocking},
    store::State,
    telemetry::{Metrics, Traces},
    upstream::{Instance, Pool},
};

/// The parts that together serve requests. One gateway serves all endpoints and all users.
pub(crate) struct Gateway {
    pub config: Arc<LiveConfig>,
    pub state: State,
    pub pool: Arc<Pool>,
    pub catalog: Arc<Catalog>,
    pub journal: Arc<Journal>,
    pub quota: Arc<Quota>,
    pub sessions: Arc<Sessions>,
    /// Cancelled when the gateway is about to stop. Subscriptions end then, but calls continue.
    pub draining: CancellationToken,
    /// The requests that endpoints have accepted and not yet answered.
    pub requests: TaskTracker,
    router: Arc<Router>,
    rate_limiter: RateLimiter,
    paused: PausedCalls,
    tasks: Arc<Tasks>,
    subscriptions: Arc<Subscriptions>,
    metrics: Metrics,
    traces: Option<Traces>,
}

impl Gateway {
    pub(crate) fn new(
        config: Arc<LiveConfig>,
        state: State,
        pool: Arc<Pool>,
        catalog: Arc<Catalog>,
        journal: Arc<Journal>,
        quota: Arc<Quota>,
    ) -> Arc<Self> {
        let (router, signer) = (Router::new(&catalog), Signer::new(&state));
        let sessions = Sessions::new(config.clone(), catalog.clone(), quota.clone());
        let tasks = Tasks::new(&router, &signer, &journal);
        Arc::new(Self {
            paused: PausedCalls::new(&config, signer, &journal),
            subscriptions: Subscriptions::new(&config, &router, &tasks, &sessions),
            draining: CancellationToken::new(),
            requests: TaskTracker::new(),
            rate_limiter: RateLimiter::default(),
            metrics: Metrics::default(),
            traces: Traces::from_environment(),
            config,
            state,
            pool,
            catalog,
            journal,
            quota,
            sessions,
            router,
            tasks,
        })
    }

    /// Creates a caller inside this program, such as a command or the console. `name` is used as
    /// the name of its client.
    pub(crate) fn internal_caller(&self, access: Access, name: &str) -> Caller {
        let share = self.quota.share(&access.user.name);
        Caller::new(access, Arc::new(Client::internal(name)), None, share, ClientSink::default())
    }

    /// Renders the metrics in the Prometheus text format.
    pub(crate) fn metrics_page(&self) -> String {
        let instances = self.pool.instances().into_iter();
        let states = instances.map(|it| (it.backend.name.clone(), it.health().state.as_str()));
        self.metrics.render(self.requests.len(), self.sessions.count(), states)
    }

    /// Stops the instances, and cancels the parked calls, of every user for whom `keep` is false.
    pub(crate) fn retain_users(&self, keep: impl Fn(&User) -> bool) {
        self.pool.retain_users(&keep);
        self.catalog.retain_users(&keep);
        self.paused.retain(|access| keep(&access.user));
    }

    /// Drops the views, and cancels the parked calls, of the hosts that have left.
    pub(crate) fn drop_detached(&self) {
        self.catalog.drop_detached();
        self.paused.retain(|access| !access.is_detached());
    }

    /// Replaces the chosen instances, and returns whether there were any. Calls in flight finish
    /// on the old ones.
    pub(crate) async fn replace_instances(
        self: &Arc<Self>,
        is_chosen: impl Fn(&Instance) -> bool + Send + 'static,
    ) -> bool {
        let gateway = self.clone();
        blocking(move || {
            let has_retired = gateway.pool.retire(is_chosen);
            if has_retired {
                gateway.catalog.instances_retired();
                gateway.update_clients();
            }
            has_retired
        })
        .await
    }

    /// Brings connected clients up to date after instances or the config have been replaced.
    pub(crate) fn update_clients(&self) {
        self.subscriptions.update();
    }

    /// Ends subscriptions, and waits up to `timeout` for the requests in flight to finish.
    pub(crate) async fn drain(&self, timeout: Duration) {
        self.draining.cancel();
        self.requests.close();
        let _ = tokio::time::timeout(timeout, self.requests.wait()).await;
    }

    /// Ends subscriptions and parked calls.
    pub(crate) fn stop(&self) {
        self.draining.cancel();
        self.paused.clear();
    }

    /// Sends the spans that have not been exported yet.
    pub(crate) async fn flush_traces(&self) {
        if let Some(traces) = &self.traces {
            traces.close().await;
        }
    }
}
