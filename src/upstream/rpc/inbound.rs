//! Routes each message from a server to the call that owns it, or to the instance if it is
//! unsolicited. A message is never delivered if its owner is uncertain.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::{
    Link, LogKind, ServerEvent, ServerRequest, SourceRequest,
    pending::{Ownership, own_id},
};
use crate::wire::{Frame, Message, Method, Notification, Object, Queue, Request, meta};

/// How long a server request waits for its owner to become clear. It is shorter than the time for
/// which a cancelled call counts as a possible owner, and than a server waits for an answer.
const OWNER_WAIT: Duration = Duration::from_secs(20);
const OWNER_CHECK_INTERVAL: Duration = Duration::from_millis(20);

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
                pending.failures += u64::from(reply.as_ref().map_or(true, |it| it.flag("isError")));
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
                _ if !self.context.backend.may_request(&request.method) => {
                    self.respond(request.id, &request.method, None)
                }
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
        let mut pending = self.pending.lock();
        let (last_id, failures) = (pending.last_id(), pending.failures);
        let ownership = match source.filter(|source| pending.has_requester(source.id)) {
            Some(source) => Ownership::Call(source.inbox.clone()),
            None => pending.ownership(last_id),
        };
        drop(pending);
        match (ownership, message) {
            (Ownership::Call(inbox), message) => self.deliver(&inbox, message),
            (Ownership::NoCall, message)
            | (Ownership::Cancelled, message @ Message::Notification(_)) => {
                ServerEvent::from_message(self, message).map_or((), &self.context.on_unsolicited)
            }
            (Ownership::Uncertain, Message::Request(request))
                if self.may_wait_for_owner(&request) =>
            {
                if let Some(request) = ServerRequest::open(self, request) {
                    self.spawn(self.clone().wait_for_owner(request, last_id, failures));
                }
            }
            (_, Message::Request(request)) => self.respond(request.id, &request.method, None),
            _ => {}
        }
    }

    fn deliver(self: &Arc<Self>, inbox: &Arc<Queue>, message: Message) {
        let request = match &message {
            Message::Request(request) => Some((request.id.clone(), request.method.clone())),
            _ => None,
        };
        if let Some((id, _)) = request.as_ref().filter(|_| self.context.serves_hosts()) {
            self.pending.lock().open_question(inbox, id.clone());
        }
        if !inbox.try_send(message)
            && let Some((id, method)) = request
        {
            self.pending.lock().close_question(&id, true);
            self.respond(id, &method, None);
        }
    }

    /// Hosts that share a server must be asked as if each had its own. Roots need no owner.
    fn may_wait_for_owner(&self, request: &Request) -> bool {
        self.context.serves_hosts() && request.method != Method::ListRoots
    }

    /// Delivers a request once only one of the calls up to `last_id` is left. The call that has
    /// caused the request needs the answer, whereas the others can end. If one fails, it may have
    /// given up waiting, so the request is refused.
    async fn wait_for_owner(self: Arc<Self>, request: ServerRequest, last_id: u64, failures: u64) {
        let owner = async {
            loop {
                sleep(OWNER_CHECK_INTERVAL).await;
                let mut pending = self.pending.lock();
                match pending.ownership(last_id) {
                    _ if pending.failures != failures => return None,
                    Ownership::Call(inbox) => return Some(inbox),
                    Ownership::NoCall | Ownership::Cancelled => return None,
                    Ownership::Uncertain => {}
                }
            }
        };
        let owner = tokio::select! {
            biased;
            () = request.cancelled() => return,
            owner = timeout(OWNER_WAIT, owner) => owner,
        };
        match owner {
            Ok(Some(inbox)) => self.deliver(&inbox, request.into_message()),
            Err(_) if self.context.log.allows(LogKind::Failures) => tracing::warn!(
                "server `{}` asked for {} during several calls, and was refused because it is not \
                 known whose request that is; scope = \"session\" gives each host its own server",
                self.context.backend.name,
                request.method
            ),
            _ => {}
        }
    }
}

fn subscription_of(params: &Object) -> Option<u64> {
    own_id(params.object(meta::META)?.get(meta::SUBSCRIPTION_ID)?)
}
