//! Sorting what a server sends: to the call that it belongs to, to the instance, or to nobody.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;

use super::{
    Event,
    link::{Link, Origin},
    pending::Ownership,
    question::unanswerable,
};
use crate::wire::{Frame, Json, Message, Method, Notification, Object, meta};

impl Link {
    pub async fn receive(self: &Arc<Self>, text: &Bytes, origin: Option<&Origin>) {
        self.heard.fetch_add(1, Relaxed);
        let whole = text.clone();
        match self.share.run_sized(text.len(), move || Frame::parse(&whole, usize::MAX)).await {
            Ok(frame) => frame.into_messages().for_each(|message| match message {
                Ok(message) => self.sort(message, origin),
                Err(malformed) => self.discard(malformed, origin),
            }),
            Err(malformed) => self.recover(text, malformed, origin),
        }
    }

    pub(super) fn sort(self: &Arc<Self>, message: Message, origin: Option<&Origin>) {
        match message {
            Message::Response { ref id, ref reply } => {
                let mut pending = self.pending.lock();
                // An HTTP server may refuse a request before it has read the id.
                let inbox = match (own_id(id).or(origin.map(|origin| origin.id)), reply) {
                    (Some(id), _) => pending.finish(id),
                    (None, Err(error)) if id.is_null() => {
                        pending.note_unmatched(error.clone());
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
                _ if !self.backend.may_ask(&request.method) => self.refuse(request.id),
                _ => self.sort_by_owner(Message::Request(request), origin),
            },
            Message::Notification(notification) => self.sort_notification(notification, origin),
            Message::Batch(_) => {}
        }
    }

    fn sort_notification(self: &Arc<Self>, notification: Notification, origin: Option<&Origin>) {
        let Notification { method, params } = &notification;
        let addressee = match method {
            Method::Progress => params.get(meta::PROGRESS_TOKEN).and_then(own_id),
            Method::Acknowledged => subscription_of(params).or(origin.map(|origin| origin.id)),
            Method::Cancelled => {
                let Some(id) = params.get("requestId") else { return };
                self.questions.lock().withdraw(id);
                // This is also how a modern server ends a subscription.
                own_id(id)
            }
            Method::Log | Method::Other(_) => {
                return self.sort_by_owner(Message::Notification(notification), origin);
            }
            _ => return self.stray(Event::Notification(notification)),
        };
        if let Some(inbox) = addressee.and_then(|id| self.pending.lock().acknowledge(id)) {
            inbox.offer(Message::Notification(notification));
        }
    }

    fn sort_by_owner(self: &Arc<Self>, message: Message, origin: Option<&Origin>) {
        let refusal = match &message {
            Message::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let mut pending = self.pending.lock();
        let of_call = origin.filter(|origin| pending.has_patron(origin.id));
        let delivered = match of_call
            .map_or_else(|| pending.ownership(), |origin| Ownership::Call(&origin.inbox))
        {
            Ownership::Call(inbox) => inbox.offer(message),
            Ownership::Uncertain => false,
            Ownership::NoCall => {
                drop(pending);
                return Event::from_message(self, message).map_or((), |event| self.stray(event));
            }
        };
        if let Some(id) = refusal.filter(|_| !delivered) {
            self.refuse(id);
        }
    }

    fn refuse(self: &Arc<Self>, id: Json) {
        self.post(Message::Response { id, reply: Err(unanswerable()) });
    }

    fn stray(&self, event: Event) {
        if let Some(instance) = self.instance.upgrade() {
            instance.stray(event);
        }
    }
}

/// One of the gateway's request ids or progress tokens, which some servers echo in quotes.
pub(super) fn own_id(id: &Json) -> Option<u64> {
    id.as_str().trim_matches('"').parse().ok()
}

fn subscription_of(params: &Object) -> Option<u64> {
    own_id(params.object(meta::META)?.get(meta::SUBSCRIPTION_ID)?)
}
