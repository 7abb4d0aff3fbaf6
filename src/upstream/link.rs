//! A way to one server, over any transport.

use std::sync::{
    Arc, OnceLock, Weak,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use axum::http::HeaderMap;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Semaphore,
};
use tokio_util::sync::CancellationToken;

use super::{
    Failure, Instance,
    pending::Pending,
    pool::Shared,
    question::OpenQuestions,
    remote::{Sse, Streamable},
    secrets::ServerSecrets,
    server_log::ServerLog,
    throttle::Throttle,
};
use crate::{
    config::Backend,
    quota::Share,
    wire::{LineReader, Message, Queue, write_lines},
};

/// Messages that need no reply and are still on their way, to a server that may not be reading.
const MOST_POSTS: usize = 1024;

pub(super) enum Transport {
    Pipe(Arc<Queue>),
    Streamable(Arc<Streamable>),
    Sse(Arc<Sse>),
}

pub(super) struct Link {
    pub backend: Arc<Backend>,
    pub transport: Transport,
    pub shared: Arc<Shared>,
    pub secrets: Arc<ServerSecrets>,
    pub log: Arc<ServerLog>,
    pub throttle: Throttle,
    /// That of the instance.
    pub share: Share,
    pub pending: Mutex<Pending>,
    pub questions: Mutex<OpenQuestions>,
    pub closed: CancellationToken,
    /// Counts what came in, which tells a busy server from a dead one.
    pub heard: AtomicU64,
    /// False while the reader of a pipe waits for a line.
    pub is_handling_line: AtomicBool,
    pub instance: Weak<Instance>,
    failure: OnceLock<Failure>,
    posts: Arc<Semaphore>,
}

/// The request on whose HTTP response a message arrived.
#[derive(Clone)]
pub(super) struct Origin {
    pub id: u64,
    pub inbox: Arc<Queue>,
}

impl Link {
    pub fn new(instance: &Arc<Instance>, transport: Transport) -> Arc<Self> {
        Arc::new(Self {
            backend: instance.backend.clone(),
            transport,
            shared: instance.shared.clone(),
            secrets: instance.secrets.clone(),
            log: instance.log.clone(),
            throttle: Throttle::default(),
            share: instance.share.clone(),
            pending: Mutex::new(Pending::new()),
            questions: Mutex::default(),
            closed: CancellationToken::new(),
            heard: AtomicU64::new(0),
            is_handling_line: AtomicBool::new(false),
            instance: Arc::downgrade(instance),
            failure: OnceLock::new(),
            posts: Arc::new(Semaphore::new(MOST_POSTS)),
        })
    }

    /// Over HTTP this also reads the response, so it lasts as long as the call.
    pub fn send(
        self: &Arc<Self>,
        message: Message,
        headers: HeaderMap,
        origin: Option<Origin>,
    ) -> BoxFuture<'static, Result<(), Failure>> {
        if !matches!(message, Message::Request(_)) {
            self.pending.lock().note_post();
        }
        let link = self.clone();
        match &self.transport {
            Transport::Pipe(outbox) => {
                let outbox = outbox.clone();
                async move { outbox.send(message).await.then_some(()).ok_or_else(|| link.failure()) }.boxed()
            }
            Transport::Streamable(http) => {
                http.clone().send(link, message, headers, origin).boxed()
            }
            Transport::Sse(sse) => sse.clone().send(message).boxed(),
        }
    }

    pub fn awaits(&self, origin: &Origin) -> bool {
        self.pending.lock().inbox(origin.id).is_some()
    }

    /// Sends a notification or a response without waiting.
    pub fn post(self: &Arc<Self>, message: Message) {
        let Ok(permit) = self.posts.clone().try_acquire_owned() else { return };
        let permit = (permit, self.share.reserve(message.size()));
        let link = self.clone();
        // It is noted only as it goes out, since later requests may pass it until then.
        let sending = async move { link.send(message, HeaderMap::new(), None).await };
        let closed = self.closed.clone();
        self.shared.tasks.spawn(closed.run_until_cancelled_owned(sending.map(|_| drop(permit))));
    }

    /// Carries messages both ways until the server closes its end.
    pub async fn pump(
        self: &Arc<Self>,
        outbox: Arc<Queue>,
        output: impl AsyncRead + Unpin,
        input: impl AsyncWrite + Unpin + Send + 'static,
    ) {
        // A task of its own, so that a full pipe one way never stalls the other.
        let writing = async move { write_lines(&outbox, input).await };
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(writing));
        self.throttled(self.read_lines(output)).await;
    }

    /// Runs a future that reads from the server, with pauses if the server floods it.
    pub async fn throttled<T>(&self, reader: impl Future<Output = T>) -> T {
        self.throttle.run(reader, || !self.pending.lock().is_empty()).await
    }

    async fn read_lines(self: &Arc<Self>, output: impl AsyncRead + Unpin) {
        let mut lines = LineReader::new(output);
        while let Some(line) = lines.next(self.shared.message_limit()).await {
            self.is_handling_line.store(true, Relaxed);
            match line {
                Ok(line) => self.receive(&line, None).await,
                Err(oversized) => self.discard(oversized, None),
            }
            // Lets callers drain a burst before their queues overflow.
            tokio::task::coop::consume_budget().await;
            self.is_handling_line.store(false, Relaxed);
        }
    }

    /// The first reason given is the one that callers hear.
    pub fn close(&self, failure: Failure) {
        self.failure.get_or_init(|| failure);
        self.closed.cancel();
        if let Transport::Pipe(outbox) = &self.transport {
            outbox.close();
        }
        // A call over Streamable HTTP has a response of its own, which may yet bring its reply.
        if !matches!(
            (&self.transport, self.failure()),
            (Transport::Streamable(_), Failure::SessionLost | Failure::Unreachable(_))
        ) {
            self.pending.lock().close_inboxes();
        }
    }

    /// What a request hears that was under way when the link closed: it may have run.
    pub fn failure_in_flight(&self) -> Failure {
        Failure::Broken(self.failure().to_string())
    }

    pub fn failure(&self) -> Failure {
        self.failure.get().cloned().unwrap_or(Failure::Stopped)
    }
}
