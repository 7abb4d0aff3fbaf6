//! What becomes of a server's output that is not a proper message.
//!
//! No call may wait in vain for a reply that was lost in such output, and none may take a line of
//! the server's log for its result. So a doubtful reply is used only if no proper one follows.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::sleep;

use super::{Link, LogKind, SourceRequest, inbound::own_id};
use crate::wire::{
    Malformed, Message, Reply, RpcError, Surroundings, embedded_messages, reply_ids,
};

/// How long a doubtful reply waits for a proper one.
const PROPER_REPLY_WAIT: Duration = Duration::from_secs(1);

impl Link {
    /// Handles a line or a body that could not be read as a whole.
    pub(super) fn recover(
        self: &Arc<Self>,
        text: &Bytes,
        malformed: Malformed,
        source: Option<&SourceRequest>,
    ) {
        let messages = embedded_messages(text);
        let is_all_read = messages.first().is_some_and(|it| it.1 == Surroundings::Nothing);
        let is_reply = messages.is_empty() && malformed.is_response;
        if !is_all_read && !is_reply && self.context.log.admits(LogKind::Output) {
            let text = self.context.secrets.excerpt(text, 200);
            tracing::warn!(server = %self.context.backend.name, "skipped output that is not MCP: {text}");
        }
        if is_reply {
            self.discard(malformed, source);
        }
        for (message, surroundings) in messages {
            match (message, surroundings) {
                (_, Surroundings::Label) => {}
                // The server has logged its input.
                (Message::Request(request), _)
                    if own_id(&request.id).is_some_and(|id| self.pending.lock().has_used(id)) => {}
                (Message::Response { id, reply }, Surroundings::Text) => {
                    own_id(&id).into_iter().for_each(|id| self.fall_back(id, reply.clone()));
                }
                (message, _) => self.sort(message, source),
            }
        }
        for id in reply_ids(text) {
            let why = "It is on one line with other text. A server must print such text to stderr";
            self.fall_back(id, Err(self.unusable(why)));
        }
    }

    /// An unreadable reply fails its own call and no other.
    pub fn discard(self: &Arc<Self>, malformed: Malformed, source: Option<&SourceRequest>) {
        if let Malformed { id: Some(id), is_response: true, error } = malformed {
            let reply = Err(self.unusable(&error.message()));
            self.sort(Message::Response { id, reply }, source);
        }
    }

    /// Ends the request with `reply`, unless it has a proper reply by then.
    pub(super) fn fall_back(self: &Arc<Self>, id: u64, reply: Reply) {
        if !self.pending.lock().set_fallback(id, reply) {
            return;
        }
        let link = self.clone();
        tokio::spawn(async move {
            sleep(PROPER_REPLY_WAIT).await;
            let reply = link.pending.lock().take_fallback(id);
            if let Some(reply) = reply {
                link.sort(Message::Response { id: id.into(), reply }, None);
            }
        });
    }

    fn unusable(&self, why: &str) -> RpcError {
        RpcError::internal(format_args!(
            "The reply of server `{}` is unusable. {why}",
            self.context.backend.name
        ))
    }
}
