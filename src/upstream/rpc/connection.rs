//! An open link, with the revision and the capabilities that the handshake agreed on.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::http::HeaderMap;
use tokio::{sync::Mutex, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{Exchange, Link};
use crate::{
    clock::timeout,
    config::Period,
    upstream::Failure,
    wire::{Json, LogLevel, Message, Method, Object, Reply, Revision, meta},
};

/// How long a server may take to answer a request that the gateway makes for its own purposes.
pub(crate) const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a server is given to apply its roots, and how long it is waited for in all.
const ROOTS_SETTLING: Duration = Duration::from_millis(100);
const ROOTS_TIMEOUT: Duration = Duration::from_secs(2);

/// The owner of a link. Dropping it closes the link and ends the child.
pub(crate) struct Connection {
    pub link: Arc<Link>,
    /// Until the handshake has ended, this is the revision that `initialize` proposes.
    pub revision: Revision,
    pub capabilities: Object,
    pub(super) instructions: Option<Json>,
    pub pid: Option<u32>,
    /// Cancelled once the server is gone. For a child, that includes all its descendants.
    ended: CancellationToken,
    /// The client capabilities that the gateway declares in its own requests to a modern server.
    offered: Json,
    log_level: Mutex<Option<LogLevel>>,
    hang_check: Mutex<()>,
}

impl Connection {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self::with_process(None, link.closed.clone(), link)
    }

    /// Creates the connection to a child. `ended` must be cancelled once the process and its
    /// descendants are gone.
    pub(crate) fn with_process(
        pid: Option<u32>,
        ended: CancellationToken,
        link: Arc<Link>,
    ) -> Self {
        Self {
            link,
            revision: Revision::NEWEST_LEGACY,
            capabilities: Object::new(),
            instructions: None,
            pid,
            ended,
            offered: Json::NULL,
            log_level: Mutex::default(),
            hang_check: Mutex::default(),
        }
    }

    /// Records the outcome of the handshake. `server_info` is the result of `initialize` or of
    /// `server/discover`.
    pub(crate) fn agreed(
        mut self,
        revision: Revision,
        server_info: &Object,
        offered: Json,
    ) -> Self {
        (self.revision, self.offered) = (revision, offered);
        self.capabilities = server_info.object("capabilities").unwrap_or_default();
        self.instructions = server_info.get("instructions").cloned();
        self
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.link.closed.is_cancelled()
    }

    /// Lets a legacy server that has just started get its roots. Otherwise the first call could
    /// reach it before they do, and be refused.
    pub(crate) async fn wait_for_roots(&self) {
        let asked = async {
            // A server asks as soon as it has read `notifications/initialized`, before the ping.
            let _ = self.request(Method::Ping, Object::new()).await;
            let last_wait = || self.link.server_requests.lock().waited_until();
            while last_wait().is_some_and(|until| until.elapsed() < ROOTS_SETTLING) {
                sleep(ROOTS_SETTLING / 4).await;
            }
        };
        let _ = timeout(ROOTS_TIMEOUT, asked).await;
    }

    /// Closes the link, and waits until the child has ended. The next child may need its ports and
    /// files.
    pub(crate) async fn close(&self) {
        self.link.close(Failure::Stopped);
        self.ended.cancelled().await;
    }

    /// Whether the server declared this capability with this flag set.
    pub(crate) fn supports(&self, capability: &str, flag: &str) -> bool {
        self.capabilities.object(capability).is_some_and(|capability| capability.flag(flag))
    }

    /// Starts a request of the gateway's own.
    pub(crate) fn start(&self, method: Method, mut params: Object) -> Exchange {
        if self.revision.is_modern() {
            params.set(meta::META, modern_meta(self.offered.clone()));
        }
        Exchange::start(&self.link, method, None, None, HeaderMap::new(), |_| params)
    }

    pub(crate) async fn request(&self, method: Method, params: Object) -> Result<Reply, Failure> {
        self.start(method, params).reply().await
    }

    pub(crate) fn notify(&self, method: Method, params: Object) {
        self.link.send_in_background(Message::notification(method, params));
    }

    /// Lowers a legacy server's log level to `level`. Such a server has one level for all its
    /// callers, so it gets the lowest level that any of them asks for.
    pub(crate) async fn lower_log_level(&self, level: LogLevel) {
        if self.revision.is_modern() || !self.capabilities.has("logging") {
            return;
        }
        let mut current = self.log_level.lock().await;
        if current.is_none_or(|current| level < current) {
            *current = Some(level);
            let params = Object::new().with("level", level);
            let _ = timeout(HOUSEKEEPING_TIMEOUT, self.request(Method::SetLevel, params)).await;
        }
    }

    /// Pings the server, and closes the link if no message at all arrives within `grace`. A server
    /// that is only busy is expected to send something in that time.
    pub(crate) async fn close_if_hung(self: Arc<Self>, grace: Period) {
        let Ok(_guard) = self.hang_check.try_lock() else { return };
        let link = &self.link;
        let received = link.received.load(Relaxed);
        let ping = if self.revision.is_modern() { Method::Discover } else { Method::Ping };
        let _ = timeout(grace.0, self.request(ping, Object::new())).await;
        if link.received.load(Relaxed) == received {
            let why = format!("it hung: a call timed out, and then it was silent for {grace}");
            link.close(Failure::Broken(why));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.close(Failure::Stopped);
        self.link.transport.clone().end_session();
    }
}

/// The `_meta` of a modern request that the gateway makes for its own purposes.
pub(crate) fn modern_meta(capabilities: Json) -> Object {
    Object::new()
        .with(meta::VERSION, Revision::MODERN.as_str())
        .with(meta::CAPABILITIES, capabilities)
        .with(meta::CLIENT_INFO, meta::GATEWAY_INFO.clone())
}
