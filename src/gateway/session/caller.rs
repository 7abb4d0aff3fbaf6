//! Who makes a request, and how to reach them while it runs.

use std::sync::Arc;

use axum::http::HeaderMap;

use super::{Client, ClientSink, Session};
use crate::{
    identity::{Access, Requester, User, ViewSelector},
    quota::{OverQuota, Reservation, Share},
    wire::{Json, LogLevel, Message, Method, Notification, Object, Reply, RpcError},
};

/// All that the gateway knows about the sender of one request.
pub struct Caller {
    pub selector: ViewSelector,
    pub client: Arc<Client>,
    pub session: Option<Arc<Session>>,
    /// The user's quota.
    pub share: Share,
    /// Gets the notifications and server requests that come before the reply.
    pub sink: ClientSink,
    /// The `Mcp-Param-*` headers of a modern HTTP request.
    pub mirrored: Option<HeaderMap>,
    /// The memory of the request and its reply, if it came through an endpoint. The endpoint holds
    /// it until the reply has been sent.
    pub reservation: Option<Arc<Reservation>>,
}

impl Caller {
    pub fn new(
        access: Access,
        client: Arc<Client>,
        session: Option<Arc<Session>>,
        share: Share,
        sink: ClientSink,
    ) -> Self {
        let selector = client.selector(access, session.as_ref().map(|session| session.id));
        Self { selector, client, session, share, sink, mirrored: None, reservation: None }
    }

    pub fn access(&self) -> &Access {
        &self.selector.access
    }

    pub fn user(&self) -> &User {
        &self.selector.access.user
    }

    pub fn requester(&self) -> Requester {
        self.selector.requester()
    }

    /// Counts a reply against the user's share, unless that is used up.
    pub fn reserve_reply(&self, reply: &Reply) -> Result<(), OverQuota> {
        let (Ok(body) | Err(RpcError(body))) = reply;
        let size = body.size() + body.overhead();
        self.reservation.iter().try_for_each(|reservation| {
            reservation.share().check_message(size)?;
            reservation.share().charge_reply(size);
            reservation.add(size);
            Ok(())
        })
    }

    /// Opens a member of a request's `params` that is to stay open while the request waits.
    pub fn open(&self, params: &Object, key: &str) -> Result<Option<Object>, OverQuota> {
        let object = params.object(key);
        let overhead = object.as_ref().map_or(0, Object::overhead);
        self.reservation.iter().try_for_each(|reservation| reservation.add_request(overhead))?;
        Ok(object)
    }

    pub fn is_large(&self) -> bool {
        self.reservation.as_ref().is_some_and(|reservation| reservation.is_large())
    }

    pub fn is_modern(&self) -> bool {
        self.client.revision.is_modern()
    }

    /// The level that the client has asked for.
    pub fn log_level(&self) -> Option<LogLevel> {
        if self.is_modern() { self.client.log_level } else { self.session.as_ref()?.log_level() }
    }

    /// Passes on a server's log message, or a notification of its own invention.
    pub fn notify(&self, notification: Notification) {
        let is_wanted = match (&notification.method, self.log_level()) {
            (Method::Log, Some(least)) => notification
                .params
                .get("level")
                .and_then(Json::decode)
                .is_none_or(|level: LogLevel| level >= least),
            (Method::Log, None) => !self.is_modern(),
            (method, _) => {
                !self.is_modern() || method.as_str() != "notifications/elicitation/complete"
            }
        };
        if is_wanted {
            self.sink.try_send(Message::Notification(notification));
        }
    }
}
