//! A two-way channel of messages to one server.

use std::sync::{Arc, OnceLock, atomic::AtomicU64};

use async_trait::async_trait;
use axum::http::HeaderMap;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    LinkContext,
    pending::{OpenRequests, Pending},
    throttle::Throttle,
};
use crate::{
    upstream::Failure,
    wire::{Message, Queue, Revision},
};

/// How many notifications and responses may wait to be sent. The server may not be reading them.
const MAX_POSTS: usize = 1024;

/// Carries a link's messages: a pipe, Streamable HTTP, or HTTP+SSE. A transport hands what it reads
/// to [`Link::receive`].
#[async_trait]
pub(crate) trait Transport: Send + Sync {
    /// Sends one message. If the message has its own HTTP response, this also reads that response.
    async fn send(self: Arc<Self>, link: Arc<Link>, outgoing: Outgoing) -> Result<(), Failure>;

    /// Whether the server must be notified that a request is cancelled. `is_sent` says whether
    /// [`Self::send`] has finished for that request.
    fn needs_cancellation(&self, is_sent: bool) -> bool;

    /// Called when the server has answered `initialize`, before anything else is sent.
    fn set_legacy_revision(&self, _revision: Revision) {}

    /// Called when a legacy handshake is complete.
    fn on_initialized(self: Arc<Self>, _link: &Arc<Link>) {}

    /// Called when the link closes. Returns whether requests in flight may still get their replies.
    fn on_close(&self, _failure: &Failure) -> bool {
        false
    }

    /// Called when the connection is dropped, to end the server's session.
    fn end_session(self: Arc<Self>) {}
}

pub(crate) struct Link {
    pub context: Arc<LinkContext>,
    pub transport: Arc<dyn Transport>,
    pub throttle: Throttle,
    pub closed: CancellationToken,
    /// The number of messages received. It distinguishes a busy server from a hung one.
    pub received: AtomicU64,
    /// The version of the package that a child was started from, once that is known.
    pub package_version: OnceLock<String>,
    pub(super) pending: Mutex<Pending>,
    pub(super) server_requests: Mutex<OpenRequests>,
    failure: OnceLock<Failure>,
    posts: Arc<Semaphore>,
}

/// A message to send, with what an HTTP transport needs to send it.
pub(crate) struct Outgoing {
    pub message: Message,
    pub headers: HeaderMap,
    /// Set if the message is a request.
    pub source: Option<SourceRequest>,
}

/// The request on whose HTTP response a message arrived.
pub(crate) struct SourceRequest {
    pub id: u64,
    pub inbox: Arc<Queue>,
}

impl Link {
    pub(crate) fn new(context: &Arc<LinkContext>, transport: Arc<dyn Transport>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            transport,
            throttle: Throttle::default(),
            closed: CancellationToken::new(),
            received: AtomicU64::new(0),
            package_version: OnceLock::new(),
            pending: Mutex::new(Pending::new()),
            server_requests: Mutex::default(),
            failure: OnceLock::new(),
            posts: Arc::new(Semaphore::new(MAX_POSTS)),
        })
    }

    /// Sends a notification or a response.
    pub(crate) fn send(
        self: &Arc<Self>,
        message: Message,
    ) -> BoxFuture<'static, Result<(), Failure>> {
        self.pending.lock().record_post();
        let outgoing = Outgoing { message, headers: HeaderMap::new(), source: None };
        self.transport.clone().send(self.clone(), outgoing)
    }

    /// Whether the request still waits for its reply.
    pub(crate) fn is_pending(&self, source: &SourceRequest) -> bool {
        self.pending.lock().contains(source.id)
    }

    /// Sends a notification or a response without waiting.
    pub(crate) fn send_in_background(self: &Arc<Self>, message: Message) {
        let Ok(permit) = self.posts.clone().try_acquire_owned() else { return };
        let permit = (permit, self.context.share.reserve(message.size()));
        let link = self.clone();
        // `send` is called inside the task, because later requests may overtake the message until
        // the task runs.
        let sending = async move { link.send(message).await };
        let closed = self.closed.clone();
        self.context.tasks.spawn(closed.run_until_cancelled_owned(sending.map(|_| drop(permit))));
    }

    /// Runs a task until it ends or the link closes.
    pub(crate) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Runs a future that reads from the server, with pauses if the server floods it.
    pub(crate) async fn throttled<T>(&self, reader: impl Future<Output = T>) -> T {
        self.throttle.run(reader, || !self.pending.lock().is_empty()).await
    }

    /// Closes the link. If this is called several times, callers get the first failure.
    pub(crate) fn close(&self, failure: Failure) {
        let failure = self.failure.get_or_init(|| failure);
        self.closed.cancel();
        if !self.transport.on_close(failure) {
            self.pending.lock().close_inboxes();
        }
    }

    /// The failure of a request that was in flight when the link closed. The request may have run.
    pub(crate) fn failure_in_flight(&self) -> Failure {
        let failure = self.failure();
        let (reason, stderr) = failure.parts();
        Failure::Server { reason, stderr: stderr.into() }
    }

    /// Returns the reason why the link has closed.
    pub(crate) fn failure(&self) -> Failure {
        self.failure.get().cloned().unwrap_or(Failure::Stopped)
    }
}
