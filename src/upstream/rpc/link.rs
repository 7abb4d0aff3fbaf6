//! A two-way channel of messages to one server.

use std::sync::{Arc, OnceLock, atomic::AtomicU64};

use axum::http::HeaderMap;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{LinkContext, pending::Pending, server_request::OpenRequests, throttle::Throttle};
use crate::{
    upstream::Failure,
    wire::{Message, Queue, Revision},
};

/// How many notifications and responses may wait to be sent. The server may not be reading them.
const MAX_POSTS: usize = 1024;

/// Carries a link's messages: a pipe, Streamable HTTP, or HTTP+SSE. A transport hands what it reads
/// to [`Link::receive`].
pub trait Transport: Send + Sync {
    /// Sends one message. If the message has an HTTP response of its own, this reads that too.
    fn send(
        self: Arc<Self>,
        link: Arc<Link>,
        message: Message,
        headers: HeaderMap,
        source: Option<SourceRequest>,
    ) -> BoxFuture<'static, Result<(), Failure>>;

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

pub struct Link {
    pub context: Arc<LinkContext>,
    pub transport: Arc<dyn Transport>,
    pub throttle: Throttle,
    pub closed: CancellationToken,
    /// How many messages have come in. This tells a busy server from a hung one.
    pub received: AtomicU64,
    pub(super) pending: Mutex<Pending>,
    pub(super) server_requests: Mutex<OpenRequests>,
    failure: OnceLock<Failure>,
    posts: Arc<Semaphore>,
}

/// The request on whose HTTP response a message arrived.
#[derive(Clone)]
pub struct SourceRequest {
    pub id: u64,
    pub inbox: Arc<Queue>,
}

impl Link {
    pub fn new(context: &Arc<LinkContext>, transport: Arc<dyn Transport>) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            transport,
            throttle: Throttle::default(),
            closed: CancellationToken::new(),
            received: AtomicU64::new(0),
            pending: Mutex::new(Pending::new()),
            server_requests: Mutex::default(),
            failure: OnceLock::new(),
            posts: Arc::new(Semaphore::new(MAX_POSTS)),
        })
    }

    /// Sends a message. Over HTTP this also reads the response, so it lasts as long as the call.
    pub fn send(
        self: &Arc<Self>,
        message: Message,
        headers: HeaderMap,
        source: Option<SourceRequest>,
    ) -> BoxFuture<'static, Result<(), Failure>> {
        if !matches!(message, Message::Request(_)) {
            self.pending.lock().record_post();
        }
        self.transport.clone().send(self.clone(), message, headers, source)
    }

    /// Whether the request still waits for its reply.
    pub fn awaits(&self, source: &SourceRequest) -> bool {
        self.pending.lock().inbox(source.id).is_some()
    }

    /// Sends a notification or a response without waiting.
    pub fn post(self: &Arc<Self>, message: Message) {
        let Ok(permit) = self.posts.clone().try_acquire_owned() else { return };
        let permit = (permit, self.context.share.reserve(message.size()));
        let link = self.clone();
        // `send` is called only in the task, since later requests may overtake the message until then.
        let sending = async move { link.send(message, HeaderMap::new(), None).await };
        let closed = self.closed.clone();
        self.context.tasks.spawn(closed.run_until_cancelled_owned(sending.map(|_| drop(permit))));
    }

    /// Runs a task until it ends or the link closes.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Runs a future that reads from the server, with pauses if the server floods it.
    pub async fn throttled<T>(&self, reader: impl Future<Output = T>) -> T {
        self.throttle.run(reader, || !self.pending.lock().is_empty()).await
    }

    /// Closes the link. If this is called several times, callers get the first failure.
    pub fn close(&self, failure: Failure) {
        let failure = self.failure.get_or_init(|| failure);
        self.closed.cancel();
        if !self.transport.on_close(failure) {
            self.pending.lock().close_inboxes();
        }
    }

    /// The failure of a request that was in flight when the link closed. The request may have run.
    pub fn failure_in_flight(&self) -> Failure {
        Failure::Broken(self.failure().to_string())
    }

    /// Why the link has closed.
    pub fn failure(&self) -> Failure {
        self.failure.get().cloned().unwrap_or(Failure::Stopped)
    }
}
