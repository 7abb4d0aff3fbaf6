//! Sorting what a server sends: to the call that it belongs to, to the instance, or to nobody.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;

use super::{Link, ServerEvent, SourceRequest, pending::Ownership, server_request::unanswerable};
use crate::wire::{Frame, Json, Message, Method, Notification, Object, meta};

impl Link {
    pub async fn receive(self: &Arc<Self>, text: &Bytes, source: Option<&SourceRequest>) {
        self.received.fetch_add(1, Relaxed);
        let whole = text.clone();
        match self
            .context
            .share
            .run_sized(text.len(), move || Frame::parse(&whole, usize::MAX))
            .await
        {
            Ok(frame) => frame.into_messages().for_each(|message| match message {
                Ok(message) => self.sort(message, source),
                Err(malformed) => self.discard(malformed, source),
            }),
            Err(malformed) => self.recover(text, malformed, source),
        }
    }

    pub(super) fn sort(self: &Arc<Self>, message: Message, source: Option<&SourceRequest>) {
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
                let refused = pending.take_matched();
                drop(pending);
                if let Some(inbox) = inbox {
                    self.throttle.credit_reply(message.size());
                    inbox.push(message);
                }
                refused.into_iter().for_each(|(id, error)| self.fall_back(id, Err(error)));
            }
            Message::Request(request) => match request.method {
                Method::Ping => {
                    self.post(Message::Response { id: request.id, reply: Ok(Object::new()) })
                }
                _ if !self.context.backend.may_request(&request.method) => self.refuse(request.id),
                _ => self.sort_by_owner(Message::Request(request), source),
            },
            Message::Notification(notification) => self.sort_notification(notification, source),
            Message::Batch(_) => {}
        }
    }

    fn sort_notification(
        self: &Arc<Self>,
        notification: Notification,
        source: Option<&SourceRequest>,
    ) {
        let Notification { method, params } = &notification;
        let addressee = match method {
            Method::Progress => params.get(meta::PROGRESS_TOKEN).and_then(own_id),
            Method::Acknowledged => subscription_of(params).or(source.map(|source| source.id)),
            Method::Cancelled => {
                let Some(id) = params.get("requestId") else { return };
                self.server_requests.lock().withdraw(id);
                // This is also how a modern server ends a subscription.
                own_id(id)
            }
            Method::Log | Method::Other(_) => {
                return self.sort_by_owner(Message::Notification(notification), source);
            }
            _ => return self.unsolicited(ServerEvent::Notification(notification)),
        };
        if let Some(inbox) = addressee.and_then(|id| self.pending.lock().acknowledge(id)) {
            inbox.try_send(Message::Notification(notification));
        }
    }

    fn sort_by_owner(self: &Arc<Self>, message: Message, source: Option<&SourceRequest>) {
        let refusal = match &message {
            Message::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let mut pending = self.pending.lock();
        let of_call = source.filter(|source| pending.has_requester(source.id));
        let delivered = match of_call
            .map_or_else(|| pending.ownership(), |source| Ownership::Call(&source.inbox))
        {
            Ownership::Call(inbox) => inbox.try_send(message),
            Ownership::Uncertain => false,
            Ownership::NoCall => {
                drop(pending);
                return ServerEvent::from_message(self, message)
                    .map_or((), |event| self.unsolicited(event));
            }
        };
        if let Some(id) = refusal.filter(|_| !delivered) {
            self.refuse(id);
        }
    }

    fn refuse(self: &Arc<Self>, id: Json) {
        self.post(Message::Response { id, reply: Err(unanswerable()) });
    }

    fn unsolicited(&self, event: ServerEvent) {
        (self.context.on_unsolicited)(event);
    }
}

/// One of the gateway's request ids or progress tokens, which some servers echo in quotes.
pub(super) fn own_id(id: &Json) -> Option<u64> {
    id.as_str().trim_matches('"').parse().ok()
}

fn subscription_of(params: &Object) -> Option<u64> {
    own_id(params.object(meta::META)?.get(meta::SUBSCRIPTION_ID)?)
}
