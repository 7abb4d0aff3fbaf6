//! The queue of messages to one client.

use std::sync::Arc;

use bytesize::ByteSize;

use crate::{
    quota::Share,
    wire::{Message, Queue, Reply, RpcError},
};

/// Where messages to a client go.
#[derive(Clone, Default)]
pub struct ClientSink {
    pub queue: Arc<Queue>,
    /// A larger message would make a stdio client hang up.
    pub largest: Option<ByteSize>,
}

impl ClientSink {
    /// What waits in it counts against `share`.
    pub fn new(share: &Share) -> Self {
        Self { queue: Arc::new(Queue::with_share(share)), largest: None }
    }

    fn takes(&self, size: impl FnOnce() -> usize) -> bool {
        self.largest.is_none_or(|largest| size() as u64 <= largest.as_u64())
    }

    /// False if the client is gone or behind, or could not take it.
    pub fn try_send(&self, message: Message) -> bool {
        self.takes(|| message.size()) && self.queue.try_send(message)
    }

    /// As [`Self::try_send`], for a client that is behind too.
    pub fn push(&self, message: Message) -> bool {
        self.takes(|| message.size()) && self.queue.push(message)
    }

    pub fn fit(&self, reply: Reply) -> Reply {
        let (Ok(body) | Err(RpcError(body))) = &reply;
        match self.largest {
            Some(largest) if !self.takes(|| body.size()) => Err(RpcError::internal(format_args!(
                "The reply ({}) is larger than limits.stdio_message ({largest}). Ask for less, or connect over HTTP",
                ByteSize(body.size() as u64),
            ))),
            _ => reply,
        }
    }
}
