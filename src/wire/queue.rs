//! A message queue that is bounded in bytes.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Chunks, Message, Output};
use crate::quota::{Reservation, Share};

/// The number of bytes at which a queue is full. A queue below this takes a message of any size.
const CAPACITY: usize = 1024 * 1024;

/// The messages that are waiting for one reader.
#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    filled: Notify,
    drained: Notify,
    /// Counts the queued bytes against a user's share.
    reservation: Option<Reservation>,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    bytes: usize,
    closed: bool,
}

impl State {
    fn is_open_and_empty(&self) -> bool {
        !self.closed && self.messages.is_empty()
    }

    fn has_space(&self) -> bool {
        self.closed || self.bytes < CAPACITY
    }
}

impl Queue {
    /// Creates a queue whose bytes count against `share`.
    pub(crate) fn with_share(share: &Share) -> Self {
        Self { reservation: Some(share.reserve(0)), ..Self::default() }
    }

    pub(crate) fn share(&self) -> Option<&Share> {
        self.reservation.as_ref().map(Reservation::share)
    }

    /// Waits for space, then adds the message. Returns false if the queue closed first.
    pub(crate) async fn send(&self, message: Message) -> bool {
        self.wait_for_space().await;
        self.push(message)
    }

    /// Waits until the queue is not full, or is closed.
    pub(crate) async fn wait_for_space(&self) {
        loop {
            let drained = self.drained.notified();
            if self.state.lock().has_space() {
                return;
            }
            drained.await;
        }
    }

    /// Adds the message without waiting, or drops it if the queue is full or the share is used up.
    /// This is for messages that may come in floods, which must not delay anyone.
    pub(crate) fn try_send(&self, message: Message) -> bool {
        let (has_space, queued) = {
            let state = self.state.lock();
            (state.has_space(), state.bytes)
        };
        let fits = |share: &Share| share.check_message(queued + memory_size(&message)).is_ok();
        has_space && self.share().is_none_or(fits) && self.push(message)
    }

    /// Adds the message even if the queue is full. This is for messages whose number is limited
    /// elsewhere. Returns false if the queue is closed.
    pub(crate) fn push(&self, message: Message) -> bool {
        let mut state = self.state.lock();
        if state.closed {
            return false;
        }
        let bytes = memory_size(&message);
        state.bytes += bytes;
        self.reservation.iter().for_each(|reservation| reservation.add(bytes));
        state.messages.push_back(message);
        drop(state);
        self.filled.notify_one();
        true
    }

    /// Returns the next message, or `None` once the queue is closed and empty. Cancel safe.
    pub(crate) async fn next(&self) -> Option<Message> {
        self.wait_for_message().await;
        self.try_next()
    }

    /// Waits until there is a message, or the queue is closed.
    pub(crate) async fn wait_for_message(&self) {
        while self.state.lock().is_open_and_empty() {
            self.filled.notified().await;
        }
    }

    /// Waits until there is a message. Returns false once the queue is closed and empty.
    pub(crate) async fn has_more(&self) -> bool {
        self.wait_for_message().await;
        !self.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().messages.is_empty()
    }

    pub(crate) fn try_next(&self) -> Option<Message> {
        let mut state = self.state.lock();
        let message = state.messages.pop_front()?;
        self.release(&mut state, memory_size(&message));
        Some(message)
    }

    pub(crate) fn take_all(&self) -> VecDeque<Message> {
        let mut state = self.state.lock();
        let all = state.bytes;
        self.release(&mut state, all);
        std::mem::take(&mut state.messages)
    }

    /// Takes all the messages as text, each between `before` and `after`. They count against the
    /// share until the last chunk is dropped.
    pub(crate) fn take_text(&self, before: &[u8], after: &[u8]) -> Vec<Bytes> {
        let messages = self.take_all();
        let size = messages.iter().map(Message::size).sum();
        let reservation = self.share().map(|share| share.reserve(size));
        let mut chunks = Chunks::for_size(size);
        for message in messages {
            chunks.put(before);
            message.write(&mut chunks);
            chunks.put(after);
        }
        chunks.finish(reservation)
    }

    fn release(&self, state: &mut State, bytes: usize) {
        self.reservation.iter().for_each(|reservation| reservation.release(bytes));
        if state.bytes >= CAPACITY {
            self.drained.notify_waiters();
        }
        state.bytes -= bytes;
    }

    /// Refuses further messages. Those already queued are still delivered.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_one();
        self.drained.notify_waiters();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.lock().closed
    }
}

fn memory_size(message: &Message) -> usize {
    message.size() + message.overhead()
}
