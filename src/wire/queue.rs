//! Messages on their way to one reader, bounded in bytes.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Message;

/// A queue is full from this many bytes on, so a message of any size fits an empty one.
const CAPACITY: usize = 1024 * 1024;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    filled: Notify,
    drained: Notify,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    bytes: usize,
    closed: bool,
}

impl State {
    fn awaits_more(&self) -> bool {
        !self.closed && self.messages.is_empty()
    }

    fn has_room(&self) -> bool {
        self.closed || self.bytes < CAPACITY
    }
}

impl Queue {
    /// Waits for room. False if the queue closed first.
    pub async fn send(&self, message: Message) -> bool {
        self.room().await;
        self.push(message)
    }

    /// Waits until the queue is not full, or is closed.
    pub async fn room(&self) {
        loop {
            let drained = self.drained.notified();
            if self.state.lock().has_room() {
                return;
            }
            drained.await;
        }
    }

    /// Drops the message if the reader is behind: for floods, which must delay nobody.
    pub fn offer(&self, message: Message) -> bool {
        let has_room = self.state.lock().has_room();
        has_room && self.push(message)
    }

    /// Adds the message even to a full queue: for those whose number is bounded elsewhere.
    pub fn push(&self, message: Message) -> bool {
        let mut state = self.state.lock();
        if state.closed {
            return false;
        }
        state.bytes += message.size();
        state.messages.push_back(message);
        drop(state);
        self.filled.notify_one();
        true
    }

    /// The next message, or `None` once the queue is closed and empty. Cancel safe.
    pub async fn next(&self) -> Option<Message> {
        self.filled().await;
        self.try_next()
    }

    /// Waits until there is a message, or the queue is closed.
    pub async fn filled(&self) {
        while self.state.lock().awaits_more() {
            self.filled.notified().await;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().messages.is_empty()
    }

    pub fn try_next(&self) -> Option<Message> {
        let mut state = self.state.lock();
        let message = state.messages.pop_front()?;
        let remaining = state.bytes - message.size();
        self.shrink(&mut state, remaining);
        Some(message)
    }

    pub fn take_all(&self) -> VecDeque<Message> {
        let mut state = self.state.lock();
        self.shrink(&mut state, 0);
        std::mem::take(&mut state.messages)
    }

    fn shrink(&self, state: &mut State, bytes: usize) {
        if std::mem::replace(&mut state.bytes, bytes) >= CAPACITY {
            self.drained.notify_waiters();
        }
    }

    /// Refuses further messages. Those already queued are still delivered.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_one();
        self.drained.notify_waiters();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }
}
