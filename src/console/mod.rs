//! The web console: pages rendered on the server, under `/console/`.
//!
//! All pages lie in that one folder and link to each other relatively, so a proxy may put any path
//! before it. Text reaches a page only through `maud`, which escapes it. A session holds a
//! credential and no rights: those are worked out from the config for each request.

mod access;
mod approvals;
mod audit;
mod browser;
mod call;
mod chart;
mod credentials;
mod export;
mod filters;
mod form;
mod frame;
mod machine;
mod overview;
mod parts;
mod quota;
mod routes;
mod servers;
mod sessions;
mod sign_in;
mod switches;
mod tools;
mod trial;
mod usage;
mod visit;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};

use self::sessions::Sessions;
use crate::{
    audit::Index, config::Location, endpoint::http::Socket, gateway::Gateway, weak_map::WeakMap,
};

/// How long a page waits for the index before it shows what there is.
const INDEX_WAIT: Duration = Duration::from_millis(500);

pub enum Role {
    /// Beside `/mcp`, which may serve only one `profile`.
    Endpoint { profile: Option<Arc<str>> },
    /// On a gateway of its own, for someone whose hosts start theirs over stdio.
    Companion,
}

pub struct Console {
    gateway: Arc<Gateway>,
    location: Location,
    role: Role,
    scheme: &'static str,
    socket: SocketAddr,
    sessions: Sessions,
    index: Index,
    indexing: Arc<Mutex<()>>,
    /// For each user, the pages that are being made and the exports that are being sent.
    pages: WeakMap<Arc<str>, Semaphore>,
    exports: WeakMap<Arc<str>, Semaphore>,
}

impl Console {
    pub fn new(gateway: &Arc<Gateway>, location: Location, socket: &Socket, role: Role) -> Self {
        Self {
            gateway: gateway.clone(),
            location,
            role,
            scheme: socket.scheme(),
            socket: socket.address,
            sessions: Sessions::new(&gateway.state),
            index: Index::new(&gateway.state),
            indexing: Arc::default(),
            pages: WeakMap::default(),
            exports: WeakMap::default(),
        }
    }

    pub fn address(&self) -> String {
        self.base(None) + "/console/"
    }

    /// A link that signs in whoever runs the gateway, once.
    pub fn invite(&self) -> String {
        format!("{}enter?key={}", self.address(), self.sessions.invite())
    }

    /// Where `/console` and `/mcp` are found, for a browser that asked for this `host`.
    fn base(&self, host: Option<&str>) -> String {
        let config = self.gateway.catalog.config();
        match (config.http.public_url.as_ref().filter(|_| !self.is_companion()), host) {
            (Some(url), _) => url.base().to_owned(),
            (None, Some(host)) => format!("{}://{host}", self.scheme),
            (None, None) => format!("{}://{}", self.scheme, self.socket),
        }
    }

    fn is_companion(&self) -> bool {
        matches!(self.role, Role::Companion)
    }

    fn only_profile(&self) -> Option<&str> {
        match &self.role {
            Role::Endpoint { profile } => profile.as_deref(),
            Role::Companion => None,
        }
    }

    /// Brings the index up to date. False if that takes long, and goes on in the background.
    async fn catch_up(&self) -> Result<bool> {
        let index = self.index.clone();
        let catching_up = async {
            let turn = self.indexing.clone().lock_owned().await;
            let task = tokio::spawn(async move {
                let _turn = turn;
                index.catch_up(|_, _| {}).await
            });
            task.await?
        };
        timeout(INDEX_WAIT, catching_up).await.map_or(Ok(false), |done| done.map(|()| true))
    }
}
