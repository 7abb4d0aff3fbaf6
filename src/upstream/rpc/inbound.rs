//! Routes each message from a server to the call that owns it, or to the instance if it is
//! unsolicited. A message whose owner is uncertain is dropped or refused.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;

use super::{
    Link, ServerEvent, SourceRequest,
    pending::{Ownership, own_id},
    server_request::no_owner_error,
};
use crate::wire::{Frame, Json, Message, Method, Notification, Object, meta};

impl Link {
    /// Parses one line, event or HTTP body, and routes its messages.
    pub(crate) async fn receive(self: &Arc<Self>, text: &Bytes, source: Option<&SourceRequest>) {
        self.received.fetch_add(1, Relaxed);
        let whole = text.clone();
        let parse = move || Frame::parse(&whole, usize::MAX);
        match self.context.share.run_sized(text.len(), parse).await {
            Ok(frame) => frame.into_messages().for_each(|message| match message {
                Ok(message) => self.route(message, source),
                Err(malformed) => self.discard(malformed, source),
            }),
            Err(malformed) => self.recover(text, malformed, source),
        }
    }

    pub(super) fn route(self: &Arc<Self>, message: Message, source: Option<&SourceRequest>) {
        match message {
            Message::Response { ref id, ref reply } => {
                let mut pending = self.pending.lock();
                // An HTTP server may refuse a request before it has read the id.
                let inbox = match (own_id(id).or(source.map(|source| source.id)), reply) {
                    (Some(id), _) => pending.finish(id),
                    (None, Err(error)) if id.is_null() => {
                        pending.record_unmatched(error.clone());
                        None
                    }
                    (None, _) => None,
                };
                let matched = pending.take_matched();
                drop(pending);
                if let Some(inbox) = inbox {
                    self.throttle.credit_reply(message.size());
                    inbox.push(message);
                }
                matched.into_iter().for_each(|(id, error)| self.fall_back(id, Err(error)));
            }
            Message::Request(request) => match request.method {
                Method::Ping => self.send_in_background(Message::Response {
                    id: request.id,
                    reply: Ok(Object::new()),
                }),
                _ if !self.context.backend.may_request(&request.method) => self.refuse(request.id),
                _ => self.route_by_owner(Message::Request(request), source),
            },
            Message::Notification(notification) => self.route_notification(notification, source),
            Message::Batch(_) => {}
        }
    }

    fn route_notification(
        self: &Arc<Self>,
        notification: Notification,
        source: Option<&SourceRequest>,
    ) {
        let Notification { method, params } = &notification;
        let request_id = match method {
            Method::Progress => params.get(meta::PROGRESS_TOKEN).and_then(own_id),
            Method::Acknowledged => subscription_of(params).or(source.map(|source| source.id)),
            Method::Cancelled => {
                let Some(id) = params.get("requestId") else { return };
                self.server_requests.lock().cancel(id);
                // This is also how a modern server ends a subscription.
                own_id(id)
            }
            Method::Log | Method::Other(_) => {
                return self.route_by_owner(Message::Notification(notification), source);
            }
            _ => return (self.context.on_unsolicited)(ServerEvent::Notification(notification)),
        };
        if let Some(inbox) = request_id.and_then(|id| self.pending.lock().acknowledge(id)) {
            inbox.try_send(Message::Notification(notification));
        }
    }

    /// Routes a message that names no request. A server request that cannot be delivered is
    /// refused.
    fn route_by_owner(self: &Arc<Self>, message: Message, source: Option<&SourceRequest>) {
        let request_id = match &message {
            Message::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let mut pending = self.pending.lock();
        let call_source = source.filter(|source| pending.has_requester(source.id));
        let ownership = match call_source {
            Some(source) => Ownership::Call(&source.inbox),
            None => pending.ownership(),
        };
        let delivered = match ownership {
            Ownership::Call(inbox) => inbox.try_send(message),
            Ownership::Uncertain => false,
            Ownership::NoCall => {
                drop(pending);
                let event = ServerEvent::from_message(self, message);
                return event.map_or((), &self.context.on_unsolicited);
            }
        };
        if let Some(id) = request_id.filter(|_| !delivered) {
            self.refuse(id);
        }
    }

    fn refuse(self: &Arc<Self>, id: Json) {
        self.send_in_background(Message::Response { id, reply: Err(no_owner_error()) });
    }
}

fn subscription_of(params: &Object) -> Option<u64> {
    own_id(params.object(meta::META)?.get(meta::SUBSCRIPTION_ID)?)
}
