//! A link on which a revision is agreed.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::http::HeaderMap;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    Exchange, Failure,
    link::{Link, Transport},
};
use crate::{
    clock::timeout,
    config::Period,
    wire::{Json, LogLevel, Message, Method, Object, Reply, Revision, meta},
};

/// How long a server may take over a request that is only housekeeping.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// An open link. Dropping it closes the link and ends the child.
pub(super) struct Line {
    pub link: Arc<Link>,
    pub pid: Option<u32>,
    /// Set once a child and its descendants are gone.
    pub gone: CancellationToken,
}

impl Line {
    pub fn without_child(link: Arc<Link>) -> Self {
        Self { gone: link.closed.clone(), link, pid: None }
    }

    /// A successor may need the ports and files that the child held, so this waits for its end.
    pub async fn hang_up(&self) {
        self.link.close(Failure::Stopped);
        self.gone.cancelled().await;
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.link.close(Failure::Stopped);
        if let Transport::Streamable(http) = &self.link.transport {
            self.link.shared.tasks.spawn(http.clone().end_session());
        }
    }
}

pub struct Connection {
    pub revision: Revision,
    pub capabilities: Object,
    pub(super) instructions: Option<Json>,
    pub(super) line: Line,
    /// What the gateway declares in requests of its own to a modern server.
    offered: Json,
    log_level: Mutex<Option<LogLevel>>,
    checking_pulse: Mutex<()>,
}

impl Connection {
    /// `greeting` is the result of `initialize` or of `server/discover`.
    pub(super) fn new(line: Line, revision: Revision, greeting: &Object, offered: Json) -> Self {
        Self {
            revision,
            capabilities: greeting.object("capabilities").unwrap_or_default(),
            instructions: greeting.get("instructions").cloned(),
            line,
            offered,
            log_level: Mutex::default(),
            checking_pulse: Mutex::default(),
        }
    }

    /// Whether the server declared this capability with this flag set.
    pub fn supports(&self, capability: &str, flag: &str) -> bool {
        self.capabilities.object(capability).is_some_and(|capability| capability.flag(flag))
    }

    /// Starts a request of the gateway's own.
    pub(super) fn start(&self, method: Method, mut params: Object) -> Exchange {
        if self.revision.is_modern() {
            params.set(meta::META, modern_meta(self.offered.clone()));
        }
        Exchange::start(&self.line.link, method, None, HeaderMap::new(), |_| params)
    }

    pub(super) async fn ask(&self, method: Method, params: Object) -> Result<Reply, Failure> {
        self.start(method, params).reply().await
    }

    pub fn notify(&self, method: Method, params: Object) {
        self.line.link.post(Message::notification(method, params));
    }

    /// A legacy server has one log level for all its callers, so it gets the lowest asked for.
    pub async fn lower_log_level(&self, level: LogLevel) {
        if self.revision.is_modern() || !self.capabilities.has("logging") {
            return;
        }
        let mut current = self.log_level.lock().await;
        if current.is_none_or(|current| level < current) {
            *current = Some(level);
            let params = Object::new().with("level", level);
            let _ = timeout(PATIENCE, self.ask(Method::SetLevel, params)).await;
        }
    }

    /// Ends a child that now stays silent for all of `grace`. A busy one will have spoken by then.
    pub(super) async fn check_pulse(self: Arc<Self>, grace: Period) {
        let Ok(_only_one) = self.checking_pulse.try_lock() else { return };
        let link = &self.line.link;
        let heard = link.heard.load(Relaxed);
        let ping = if self.revision.is_modern() { Method::Discover } else { Method::Ping };
        let _ = timeout(grace.0, self.ask(ping, Object::new())).await;
        if link.heard.load(Relaxed) == heard {
            let why = format!("it hung: a call timed out, and then it was silent for {grace}");
            link.close(Failure::Broken(why));
        }
    }
}

pub(super) fn modern_meta(capabilities: Json) -> Object {
    Object::new()
        .with(meta::VERSION, Revision::MODERN.as_str())
        .with(meta::CAPABILITIES, capabilities)
        .with(meta::CLIENT_INFO, meta::GATEWAY_INFO.clone())
}
