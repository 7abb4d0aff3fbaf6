//! The stdio transport: one message on each line, over a pair of byte streams.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};

use super::{Connection, Link, LinkContext, Outgoing, Transport};
use crate::{
    upstream::Failure,
    wire::{LineReader, Queue, write_lines},
};

pub(crate) struct Pipe {
    outbox: Queue,
    /// Whether the reader is processing a line, as opposed to waiting for one.
    pub is_handling_line: AtomicBool,
}

impl Pipe {
    pub(crate) fn new(outbox: Queue) -> Arc<Self> {
        Arc::new(Self { outbox, is_handling_line: AtomicBool::new(false) })
    }

    /// Connects to a server in this process, which reads and writes the returned stream.
    pub(crate) fn in_memory(context: &Arc<LinkContext>) -> (Connection, DuplexStream) {
        let (ours, theirs) = tokio::io::duplex(64 * 1024);
        let pipe = Self::new(Queue::default());
        let link = Link::new(context, pipe.clone());
        let connection = Connection::new(link.clone());
        connection.link.spawn(async move {
            let (output, input) = tokio::io::split(ours);
            pipe.run(&link, output, input).await;
            link.close(Failure::Broken("it ended".into()));
        });
        (connection, theirs)
    }

    /// Carries messages both ways until the server closes its `output`.
    pub(crate) async fn run(
        self: &Arc<Self>,
        link: &Arc<Link>,
        output: impl AsyncRead + Unpin,
        input: impl AsyncWrite + Unpin + Send + 'static,
    ) {
        // Writing has its own task, so that a full pipe in one direction never stalls the other.
        let pipe = self.clone();
        link.spawn(async move { write_lines(&pipe.outbox, input).await });
        link.throttled(self.read_lines(link, output)).await;
    }

    async fn read_lines(&self, link: &Arc<Link>, output: impl AsyncRead + Unpin) {
        let mut lines = LineReader::new(output);
        while let Some(line) = lines.next(link.context.message_limit()).await {
            self.is_handling_line.store(true, Relaxed);
            match line {
                Ok(line) => link.receive(&line, None).await,
                Err(oversized) => link.discard(oversized, None),
            }
            // Lets callers drain a burst before their queues overflow.
            tokio::task::coop::consume_budget().await;
            self.is_handling_line.store(false, Relaxed);
        }
    }
}

#[async_trait]
impl Transport for Pipe {
    async fn send(self: Arc<Self>, link: Arc<Link>, outgoing: Outgoing) -> Result<(), Failure> {
        if self.outbox.send(outgoing.message).await { Ok(()) } else { Err(link.failure()) }
    }

    /// A request that never got into the outbox is unknown to the server.
    fn needs_cancellation(&self, is_sent: bool) -> bool {
        is_sent
    }

    fn on_close(&self, _: &Failure) -> bool {
        self.outbox.close();
        false
    }
}
