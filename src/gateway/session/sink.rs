//! The queue of messages to one client.

use std::sync::Arc;

use bytesize::ByteSize;

use crate::{
    quota::Share,
    wire::{Message, Queue, Reply, RpcError},
};

/// Where messages to a client go.
#[derive(Clone, Default)]
pub(crate) struct ClientSink {
    pub queue: Arc<Queue>,
    /// The largest message that may be sent. A larger one would make a stdio client disconnect.
    pub max_message: Option<ByteSize>,
}

impl ClientSink {
    /// Creates a sink whose queued messages count against `share`.
    pub(crate) fn new(share: &Share) -> Self {
        Self { queue: Arc::new(Queue::with_share(share)), max_message: None }
    }

    fn allows_size(&self, size: impl FnOnce() -> usize) -> bool {
        self.max_message.is_none_or(|max_message| size() as u64 <= max_message.as_u64())
    }

    /// Queues a message. Returns false if the client is gone, its queue is full, or the message is
    /// too large.
    pub(crate) fn try_send(&self, message: Message) -> bool {
        self.allows_size(|| message.size()) && self.queue.try_send(message)
    }

    /// Like [`Self::try_send`], but queues the message even if the queue is full.
    pub(crate) fn push(&self, message: Message) -> bool {
        self.allows_size(|| message.size()) && self.queue.push(message)
    }

    /// Replaces a reply that is too large for the client with an error.
    pub(crate) fn fit(&self, reply: Reply) -> Reply {
        let (Ok(body) | Err(RpcError(body))) = &reply;
        let Some(max_message) = self.max_message.filter(|_| !self.allows_size(|| body.size()))
        else {
            return reply;
        };
        Err(RpcError::internal(format_args!(
            "The reply ({}) is larger than limits.stdio_message ({max_message}). Ask for less, or \
             connect over HTTP",
            ByteSize(body.size() as u64),
        )))
    }
}
