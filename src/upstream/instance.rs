//! One server as one owner has it: a child or a remote session, started when it is needed.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    Connection, Failure, Handshake, Listing, Patron, Viewpoint, child::Tail, feed::Feeds,
    keyring::Outfit, oauth::Bearer, pool::Shared, secrets::ServerSecrets, server_log::ServerLog,
    state_loss::Callers, supervise,
};
use crate::{
    config::{Backend, Launch, Scope},
    quota::Share,
    wire::{Era, ListKind, Revision},
};

/// How old a running server's list may get if it never announces changes.
const UNWATCHED_LIFE: Duration = Duration::from_secs(10);

pub struct Instance {
    pub backend: Arc<Backend>,
    pub handshake: Handshake,
    /// The same for all instances with the same launch settings and credentials.
    pub fingerprint: String,
    pub stderr: Arc<Tail>,
    /// The caller who came first.
    pub(super) opener: Viewpoint,
    pub(super) launch: Result<Launch<String>, String>,
    pub(super) bearer: Option<Arc<Bearer>>,
    pub(super) secrets: Arc<ServerSecrets>,
    pub(super) log: Arc<ServerLog>,
    /// Whose limits it counts against: its user's, or for a shared server its own.
    pub(super) owner: Arc<str>,
    /// Its owner's share of the gateway.
    pub share: Share,
    pub(super) shared: Arc<Shared>,
    pub(super) status: Mutex<Status>,
    /// Wakes those who wait for the status to change.
    pub(super) changed: Notify,
    pub(super) feeds: Feeds,
}

pub(super) enum Phase {
    Stopped,
    Starting,
    Running(Arc<Connection>),
    Down { retry_at: Instant },
}

pub(super) struct Status {
    pub phase: Phase,
    pub leases: usize,
    /// How many of the leases are for subscriptions, and not for calls.
    pub subscriptions: usize,
    pub last_used: Instant,
    /// It has been used, and not only listed.
    pub has_served: bool,
    pub is_retired: bool,
    /// It was stopped to make room. Its subscriptions wait until it is started again.
    pub is_evicted: bool,
    pub callers: Callers,
    /// Counts the starts, so that a supervisor can tell when it has a successor.
    pub starts: u32,
    pub failures_in_a_row: u32,
    pub restarts: u32,
    pub last_error: Option<Failure>,
    pub last_era: Option<Era>,
    pub listing: Option<(Arc<Listing>, Instant)>,
    pub wants_listing: bool,
    /// A client is waiting for the next listing, so it is not put off.
    pub is_listing_awaited: bool,
    pub announced: Vec<ListKind>,
    pub tools_announced_at: Option<Instant>,
    pub patrons: HashSet<Patron>,
}

/// An instance as `check` and sysmon report it.
pub struct Health {
    pub state: &'static str,
    pub revision: Option<Revision>,
    pub restarts: u32,
    pub last_error: Option<String>,
    pub pid: Option<u32>,
}

impl Instance {
    pub(super) fn new(
        shared: &Arc<Shared>,
        backend: &Arc<Backend>,
        opener: &Viewpoint,
        handshake: Handshake,
    ) -> Arc<Self> {
        let Outfit { launch, account, login, secrets } =
            shared.keyring.outfit(backend, &opener.user.name);
        let bearer = account.map(|account| Bearer::new(account, login, shared.tasks.clone()));
        let identity = bearer.as_ref().map(|bearer| bearer.identity());
        let sees_processes = backend.is_builtin() && opener.user.is_admin;
        let (owner, share) = match backend.scope {
            // No user has a name with a space in it before any `#`.
            Scope::Shared => {
                (format!("server {}", backend.name).into(), shared.quota.share_for_everyone())
            }
            _ => (opener.user.name.clone(), shared.quota.share(&opener.user.name)),
        };
        Arc::new(Self {
            share,
            owner,
            backend: backend.clone(),
            handshake,
            fingerprint: shared.cache.fingerprint(&(
                &launch,
                identity,
                backend.protocol,
                sees_processes,
            )),
            stderr: Arc::default(),
            opener: opener.clone(),
            launch,
            bearer,
            secrets,
            log: shared.log_of(&backend.name),
            shared: shared.clone(),
            status: Mutex::new(Status {
                phase: Phase::Stopped,
                leases: 0,
                subscriptions: 0,
                last_used: Instant::now(),
                has_served: false,
                is_retired: false,
                is_evicted: false,
                callers: Callers::default(),
                starts: 0,
                failures_in_a_row: 0,
                restarts: 0,
                last_error: None,
                last_era: None,
                listing: None,
                wants_listing: false,
                is_listing_awaited: false,
                announced: Vec::new(),
                tools_announced_at: None,
                patrons: HashSet::new(),
            }),
            changed: Notify::new(),
            feeds: Feeds::default(),
        })
    }

    /// Whether its owner's secrets or login have changed since it was made.
    pub fn is_outdated(&self) -> bool {
        self.backend.may_need_credentials() && {
            let now = self.shared.keyring.outfit(&self.backend, &self.opener.user.name);
            let login_id = self.bearer.as_ref().and_then(|bearer| bearer.login_id());
            now.launch != self.launch || now.login.as_ref().map(|login| &*login.id) != login_id
        }
    }

    /// Whether `text` holds a secret that this instance's server may know.
    pub fn finds_secret_in(&self, text: &str) -> bool {
        !self.secrets.known().is_clean(text)
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.launch, Ok(Launch::Remote(_)))
    }

    pub(super) fn is_child(&self) -> bool {
        matches!(self.launch, Ok(Launch::Child(_)))
    }

    /// Lists again, starting the server if need be and for as long as that takes to succeed.
    pub fn relist(self: &Arc<Self>) {
        let mut status = self.status.lock();
        (status.wants_listing, status.is_listing_awaited) = (true, true);
        match status.phase {
            _ if status.is_retired => {}
            Phase::Stopped => supervise::start(self, &mut status),
            Phase::Down { retry_at } if retry_at <= Instant::now() => {
                supervise::start(self, &mut status)
            }
            _ => self.changed.notify_waiters(),
        }
    }

    /// Lists again if the server is running, and waits for that.
    pub async fn refresh(self: &Arc<Self>) {
        let asked = Instant::now();
        if self.listing().is_some() {
            self.relist();
        }
        self.until(|status| status.listing.as_ref().is_none_or(|(_, at)| *at >= asked)).await;
    }

    pub(super) async fn until(&self, holds: impl Fn(&Status) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.status.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// What the running server last listed.
    pub fn listing(&self) -> Option<Arc<Listing>> {
        self.status.lock().listing.as_ref().map(|(listing, _)| listing.clone())
    }

    /// How old that listing is, if the server would not say when this list changes.
    pub fn unwatched_for(&self, kind: ListKind) -> Option<Duration> {
        let status = self.status.lock();
        let is_watched = status.connection()?.supports(kind.capability(), "listChanged");
        status
            .listing
            .as_ref()
            .filter(|_| !is_watched && !self.backend.is_builtin())
            .map(|(_, at)| at.elapsed())
    }

    /// Whether that list is due to be checked.
    pub fn has_old_list(&self, kind: ListKind) -> bool {
        self.unwatched_for(kind) > Some(UNWATCHED_LIFE)
    }

    /// Whether the server has said that its tools have changed, since they were last asked for.
    pub fn has_announced_tools(&self) -> bool {
        let status = self.status.lock();
        let is_listed = |at| status.listing.as_ref().is_none_or(|(_, asked)| *asked > at);
        status.tools_announced_at.is_some_and(|at| !is_listed(at))
    }

    /// A remote server can be upgraded without a word, whereas a child has to start again.
    pub fn may_have_changed_tools(&self) -> bool {
        self.has_announced_tools() || self.is_remote() && self.has_old_list(ListKind::Tools)
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.status.lock().connection().cloned()
    }

    pub fn is_retired(&self) -> bool {
        self.status.lock().is_retired
    }

    pub fn health(&self) -> Health {
        let status = self.status.lock();
        Health {
            state: match status.phase {
                Phase::Stopped => "stopped",
                Phase::Starting => "starting",
                Phase::Running(_) => "running",
                Phase::Down { .. } => "failed",
            },
            revision: status.connection().map(|connection| connection.revision),
            restarts: status.restarts,
            last_error: status.last_error.as_ref().map(Failure::to_string),
            pid: status.connection().and_then(|connection| connection.line.pid),
        }
    }

    /// Lets the calls in flight finish, and then stops for good.
    pub fn retire(&self) {
        self.status.lock().is_retired = true;
        self.feeds.end_all();
        self.changed.notify_waiters();
    }
}

impl Status {
    pub fn has_calls(&self) -> bool {
        self.leases > self.subscriptions
    }

    pub fn connection(&self) -> Option<&Arc<Connection>> {
        match &self.phase {
            Phase::Running(connection) => Some(connection),
            _ => None,
        }
    }

    pub fn failure(&self) -> Failure {
        self.last_error.clone().unwrap_or(Failure::Stopped)
    }
}
