//! The web console: pages rendered on the server, under `/console/`.
//!
//! All pages are in that one folder and use relative links, so a proxy may put any path before it.
//! Text reaches a page only through `maud`, which escapes it. A session holds a credential but no
//! permissions: those are derived from the config for each request.

mod pages;
mod web;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};

use self::web::Sessions;
use crate::{
    app::App, audit::Index, endpoint::http::Socket, weak_map::WeakMap, workspace::Workspace,
};

/// How long a page waits for the index before it shows what is indexed so far.
const INDEX_WAIT: Duration = Duration::from_millis(500);

/// How the console is run.
pub(crate) enum Role {
    /// The console is served beside `/mcp`. If `profile` is set, no other profile is served.
    Endpoint { profile: Option<Arc<str>> },
    /// `mcpbay console` has asked for the console, from this workspace.
    Standalone(Arc<Workspace>),
}

/// The state that all pages share.
pub(crate) struct Console {
    app: Arc<App>,
    role: Role,
    scheme: &'static str,
    socket: SocketAddr,
    sessions: Sessions,
    index: Index,
    /// Held while the index is updated, so that only one update runs at a time.
    indexing: Arc<Mutex<()>>,
    /// Limits how many pages are rendered for each user at the same time.
    page_permits: WeakMap<Arc<str>, Semaphore>,
    /// Limits each user to one CSV export at a time.
    export_permits: WeakMap<Arc<str>, Semaphore>,
}

impl Console {
    pub(crate) fn new(app: &Arc<App>, socket: &Socket, role: Role) -> Self {
        Self {
            app: app.clone(),
            role,
            scheme: socket.scheme(),
            socket: socket.address,
            sessions: Sessions::new(&app.gateway.state),
            index: Index::new(&app.gateway.state),
            indexing: Arc::default(),
            page_permits: WeakMap::default(),
            export_permits: WeakMap::default(),
        }
    }

    pub(crate) fn address(&self) -> String {
        self.base_url(None) + "/console/"
    }

    /// Creates a one-time link that signs in the user who runs the gateway.
    pub(crate) fn create_sign_in_link(&self) -> String {
        format!("{}enter?key={}", self.address(), self.sessions.create_link_key())
    }

    /// The URL that `/console` and `/mcp` are under, for a browser that asked for this `host`.
    fn base_url(&self, host: Option<&str>) -> String {
        let config = self.app.gateway.config.get();
        match (config.http.public_url.as_ref().filter(|_| !self.is_standalone()), host) {
            (Some(url), _) => url.base().to_owned(),
            (None, Some(host)) => format!("{}://{host}", self.scheme),
            (None, None) => format!("{}://{}", self.scheme, self.socket),
        }
    }

    fn is_standalone(&self) -> bool {
        matches!(self.role, Role::Standalone(_))
    }

    fn workspace(&self) -> Option<&Arc<Workspace>> {
        if let Role::Standalone(workspace) = &self.role { Some(workspace) } else { None }
    }

    fn only_profile(&self) -> Option<&str> {
        match &self.role {
            Role::Endpoint { profile } => profile.as_deref(),
            Role::Standalone(_) => None,
        }
    }

    /// Updates the audit index, and returns whether that finished within `INDEX_WAIT`. If it did
    /// not, the update continues in the background.
    async fn update_index(&self) -> Result<bool> {
        let index = self.index.clone();
        let update = async {
            let guard = self.indexing.clone().lock_owned().await;
            let task = tokio::spawn(async move {
                let _guard = guard;
                index.catch_up(|_, _| {}).await
            });
            task.await?
        };
        timeout(INDEX_WAIT, update).await.map_or(Ok(false), |done| done.map(|()| true))
    }
}
