//! An instance is one server as one owner has it. It is started on demand, and outlives restarts.

use crate::{wire::Method, workspace::Placement};
mod capacity;
mod check;
mod eras;
mod hosts;
mod lease;
mod pool;
mod start_slots;
mod state_loss;
mod status;
mod subscription;
mod supervisor;
#[cfg(test)]
mod tests;
mod unsolicited;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub(crate) use self::{
    lease::Lease,
    pool::{Observer, Pool},
    state_loss::StateLoss,
    status::ServerState,
    subscription::{Subscription, Topic},
};
use self::{
    pool::PoolContext,
    status::{RunState, Status},
    subscription::SharedSubscriptions,
};
use super::{
    Connector, Failure, Listing,
    rpc::{Connection, LinkContext},
};
use crate::{
    config::{Backend, Launch, Scope},
    credentials::{BearerAuth, ResolveError, ResolvedLaunch},
    identity::{Handshake, ViewSelector},
    quota::Share,
    wire::{ListKind, Revision, RpcError},
};

/// How old a running server's list may get if the server does not announce changes.
const MAX_UNWATCHED_AGE: Duration = Duration::from_secs(10);

pub(crate) struct Instance {
    pub backend: Arc<Backend>,
    pub handshake: Handshake,
    pub placement: Placement,
    /// A hash that is equal for all instances with the same launch settings and credentials, in
    /// whatever project they run.
    pub fingerprint: String,
    pub connector: Box<dyn Connector>,
    context: Arc<LinkContext>,
    /// The selector of the caller for whom the instance was created.
    selector: ViewSelector,
    /// The launch settings and the login that the instance was created with.
    launch: Result<Launch<String>, ResolveError>,
    login_id: Option<String>,
    /// The name under which the instance counts against limits: the user's name, or a name for the
    /// server if it is shared.
    owner: Arc<str>,
    pool: Arc<PoolContext>,
    status: Mutex<Status>,
    /// Notified when the status has changed.
    changed: Notify,
    subscriptions: SharedSubscriptions,
}

/// An instance as `check`, the console and sysmon report it.
pub(crate) struct Health {
    pub state: ServerState,
    pub revision: Option<Revision>,
    pub restarts: u32,
    pub last_error: Option<Failure>,
    pub pid: Option<u32>,
}

impl Instance {
    fn new(
        pool: &Arc<PoolContext>,
        backend: &Arc<Backend>,
        selector: &ViewSelector,
        handshake: Handshake,
        placement: Placement,
    ) -> Arc<Self> {
        let (user, workspace) = (&selector.access.user, selector.access.workspace.as_ref());
        let ResolvedLaunch { launch, account, login, secrets } =
            pool.keyring.resolve(backend, &user.name);
        let login_id = login.as_ref().map(|login| login.id.clone());
        let bearer = account.map(|account| BearerAuth::new(account, login, pool.tasks.clone()));
        let identity = bearer.as_ref().map(|bearer| bearer.identity());
        // sysmon lists one more tool for administrators.
        let sees_processes = backend.is_builtin() && user.is_admin;
        let fingerprint =
            pool.cache.fingerprint(&(&launch, identity, backend.protocol, sees_processes));
        let connector = match launch.clone() {
            Ok(launch) => pool.connectors.connector(launch, bearer, selector),
            Err(error) => Box::new(error),
        };
        let (owner, share) = match backend.scope {
            // This cannot clash with a user's name, which has no space before its first `#`.
            Scope::Shared => {
                (format!("server {}", backend.name).into(), pool.quota.share_for_everyone())
            }
            _ => (user.name.clone(), pool.quota.share(&user.name)),
        };
        Arc::new_cyclic(|instance: &Weak<Self>| {
            let instance = instance.clone();
            let context = LinkContext {
                backend: backend.clone(),
                config: pool.config.clone(),
                secrets,
                log: pool.log_of(&backend.name),
                share,
                project_roots: workspace
                    .filter(|_| backend.may_request(&Method::ListRoots))
                    .and_then(|it| it.roots()),
                workspace: workspace.cloned().into(),
                tasks: pool.tasks.clone(),
                on_unsolicited: Box::new(move |event| {
                    instance.upgrade().map_or((), |instance| instance.handle_unsolicited(event))
                }),
            };
            Self {
                backend: backend.clone(),
                handshake,
                placement,
                fingerprint,
                connector,
                context: Arc::new(context),
                selector: selector.clone(),
                launch,
                login_id,
                owner,
                pool: pool.clone(),
                status: Mutex::default(),
                changed: Notify::new(),
                subscriptions: SharedSubscriptions::default(),
            }
        })
    }

    /// The quota of the instance's owner.
    pub(crate) fn share(&self) -> &Share {
        &self.context.share
    }

    /// The last lines of the child's stderr, with secrets masked.
    pub(crate) fn stderr(&self) -> Vec<String> {
        self.connector.stderr(&self.context)
    }

    /// Lets the server's launcher fetch the newest allowed version. The next start uses it.
    pub(crate) async fn update(&self) -> Result<(), Failure> {
        self.connector.update(&self.context).await
    }

    /// Whether [`Self::update`] can update the server. This reads the disk.
    pub(crate) fn has_package(&self) -> bool {
        self.connector.has_package(&self.context)
    }

    /// The version of the server's package, if that is known. This reads the disk.
    pub(crate) fn version(&self) -> Option<String> {
        self.connector.version(&self.context)
    }

    /// See [`Connector::stderr_from`].
    pub(crate) fn stderr_from(&self, start: u64) -> (u64, Vec<String>) {
        self.connector.stderr_from(start, &self.context)
    }

    /// Whether the owner's secrets or login have changed since the instance was created.
    pub(crate) fn is_outdated(&self) -> bool {
        self.backend.may_need_credentials() && {
            let now = self.pool.keyring.resolve(&self.backend, &self.selector.access.user.name);
            now.launch != self.launch || now.login.map(|login| login.id) != self.login_id
        }
    }

    /// Whether `text` holds a secret that this instance's server may know.
    pub(crate) fn contains_known_secret(&self, text: &str) -> bool {
        !self.context.secrets.known().is_clean(text)
    }

    /// The error for a caller whose request has failed because of this server.
    pub(crate) fn unavailable(&self, failure: &Failure) -> RpcError {
        let why = self.context.secrets.mask(&failure.to_string()).into_owned();
        RpcError::internal(format_args!("Server `{}` failed: {why}", self.backend.name))
    }

    /// Requests a new listing, and starts the server if necessary. A failed start is retried until
    /// it succeeds.
    pub(crate) fn relist(self: &Arc<Self>) {
        let mut status = self.status.lock();
        (status.wants_listing, status.is_listing_awaited) = (true, true);
        match status.run_state {
            _ if status.is_retired => {}
            RunState::Stopped => supervisor::start(self, &mut status),
            RunState::Down { retry_at } if retry_at <= Instant::now() => {
                supervisor::start(self, &mut status)
            }
            _ => self.changed.notify_waiters(),
        }
    }

    /// Requests a new listing if the server is running, and waits for it.
    pub(crate) async fn refresh(self: &Arc<Self>) {
        let requested_at = Instant::now();
        if self.listing().is_some() {
            self.relist();
        }
        self.wait_until(|status| status.listing.as_ref().is_none_or(|(_, at)| *at >= requested_at))
            .await;
    }

    async fn wait_until(&self, condition: impl Fn(&Status) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&self.status.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// Returns the latest listing, if the server is running.
    pub(crate) fn listing(&self) -> Option<Arc<Listing>> {
        self.status.lock().listing.as_ref().map(|(listing, _)| listing.clone())
    }

    /// Returns the age of the listing, but only if the server does not announce changes of this
    /// list.
    pub(crate) fn unwatched_list_age(&self, kind: ListKind) -> Option<Duration> {
        let status = self.status.lock();
        let is_watched = status.connection()?.supports(kind.capability(), "listChanged");
        let (_, requested_at) = status.listing.as_ref()?;
        (!is_watched && !self.connector.has_fixed_lists()).then(|| requested_at.elapsed())
    }

    /// Whether this list is too old to be trusted, because the server does not announce changes.
    pub(crate) fn has_stale_list(&self, kind: ListKind) -> bool {
        self.unwatched_list_age(kind) > Some(MAX_UNWATCHED_AGE)
    }

    /// Whether the server has announced a change of its tools since the listing was requested.
    pub(crate) fn has_unfetched_tool_change(&self) -> bool {
        let status = self.status.lock();
        let is_listed =
            |at| status.listing.as_ref().is_none_or(|(_, requested_at)| *requested_at > at);
        status.tools_announced_at.is_some_and(|at| !is_listed(at))
    }

    /// Whether the tool list may be outdated. A remote server can be upgraded without notice,
    /// whereas a child has to restart.
    pub(crate) fn may_have_changed_tools(&self) -> bool {
        self.has_unfetched_tool_change()
            || self.connector.is_remote() && self.has_stale_list(ListKind::Tools)
    }

    pub(crate) fn connection(&self) -> Option<Arc<Connection>> {
        self.status.lock().connection().cloned()
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.status.lock().is_retired
    }

    pub(crate) fn health(&self) -> Health {
        let status = self.status.lock();
        Health {
            state: match status.run_state {
                RunState::Stopped => ServerState::Stopped,
                RunState::Starting => ServerState::Starting,
                RunState::Running(_) => ServerState::Running,
                RunState::Down { .. } => ServerState::Failed,
            },
            revision: status.connection().map(|connection| connection.revision),
            restarts: status.restarts,
            last_error: status.last_error.clone(),
            pid: status.connection().and_then(|connection| connection.pid),
        }
    }

    /// Stops the instance permanently, once the calls in flight have finished.
    pub(crate) fn retire(&self) {
        self.status.lock().is_retired = true;
        self.subscriptions.end_all();
        self.changed.notify_waiters();
    }
}
