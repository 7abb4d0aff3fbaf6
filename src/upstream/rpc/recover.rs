//! Recovers messages from server output that is not well-formed JSON-RPC.
//!
//! A call must not wait forever for a reply that is buried in such output, and must not mistake a
//! line of the server's log for its result. So a reply that is found there is only a fallback,
//! which is used if no well-formed reply follows.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::sleep;

use super::{Link, LogKind, SourceRequest, pending::own_id};
use crate::wire::{
    Malformed, Message, Reply, RpcError, Surroundings, embedded_messages, reply_ids,
};

/// How long a call with a fallback reply waits for a well-formed one.
const FALLBACK_WAIT: Duration = Duration::from_secs(1);

impl Link {
    /// Handles a line or a body that could not be parsed as a whole.
    pub(super) fn recover(
        self: &Arc<Self>,
        text: &Bytes,
        malformed: Malformed,
        source: Option<&SourceRequest>,
    ) {
        let messages = embedded_messages(text);
        let is_all_read = messages.first().is_some_and(|it| it.1 == Surroundings::Nothing);
        let is_reply = messages.is_empty() && malformed.is_response;
        if !is_all_read && !is_reply && self.context.log.allows(LogKind::Output) {
            let text = self.context.secrets.excerpt(text, 200);
            let server = &self.context.backend.name;
            tracing::warn!(%server, "skipped output that is not MCP: {text}");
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
                (message, _) => self.route(message, source),
            }
        }
        for id in reply_ids(text) {
            let why = "It is on one line with other text. A server must print such text to stderr";
            self.fall_back(id, Err(self.unusable(why)));
        }
    }

    /// Drops a malformed message. If it is a reply with an id, only that request fails.
    pub(crate) fn discard(self: &Arc<Self>, malformed: Malformed, source: Option<&SourceRequest>) {
        if let Malformed { id: Some(id), is_response: true, error } = malformed {
            let reply = Err(self.unusable(&error.message()));
            self.route(Message::Response { id, reply }, source);
        }
    }

    /// Ends the request with `reply` after a short wait, unless a well-formed reply arrives first.
    pub(super) fn fall_back(self: &Arc<Self>, id: u64, reply: Reply) {
        if !self.pending.lock().set_fallback(id, reply) {
            return;
        }
        let link = self.clone();
        tokio::spawn(async move {
            sleep(FALLBACK_WAIT).await;
            let reply = link.pending.lock().take_fallback(id);
            if let Some(reply) = reply {
                link.route(Message::Response { id: id.into(), reply }, None);
            }
        });
    }

    fn unusable(&self, why: &str) -> RpcError {
        let server = &self.context.backend.name;
        RpcError::internal(format_args!("The reply of server `{server}` is unusable. {why}"))
    }
}
