//! The sender of a request, and how to reach them while the request runs.

use std::sync::Arc;

use axum::http::HeaderMap;

use super::{Client, ClientSink, Listener, Session};
use crate::{
    identity::{Access, Requester, User, ViewSelector},
    quota::{OverQuota, Reservation, Share},
    wire::{Json, LogLevel, Message, Method, Notification, Object, Reply, RpcError},
};

/// All that the gateway knows about the sender of one request.
pub(crate) struct Caller {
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
    pub(crate) fn new(
        access: Access,
        client: Arc<Client>,
        session: Option<Arc<Session>>,
        share: Share,
        sink: ClientSink,
    ) -> Self {
        let selector = client.selector(access, session.as_ref().map(|session| session.id));
        Self { selector, client, session, share, sink, mirrored: None, reservation: None }
    }

    pub(crate) fn access(&self) -> &Access {
        &self.selector.access
    }

    pub(crate) fn user(&self) -> &User {
        &self.selector.access.user
    }

    /// The listener of the caller's session, if a legacy client has initialized it.
    pub(crate) fn listener(&self) -> Option<&Arc<Listener>> {
        self.session.as_ref()?.listener.get()
    }

    pub(crate) fn requester(&self) -> Requester {
        self.selector.requester()
    }

    /// Counts a reply against the user's share. Fails if the share is used up.
    pub(crate) fn reserve_reply(&self, reply: &Reply) -> Result<(), OverQuota> {
        let Some(reservation) = &self.reservation else { return Ok(()) };
        let (Ok(body) | Err(RpcError(body))) = reply;
        let size = body.size() + body.overhead();
        reservation.share().check_message(size)?;
        reservation.share().charge_reply(size);
        reservation.add(size);
        Ok(())
    }

    /// Parses a member of the request's `params` as an object, and counts its memory against the
    /// user's share. Use this for an object that is kept while the request waits.
    pub(crate) fn open(&self, params: &Object, key: &str) -> Result<Option<Object>, OverQuota> {
        let object = params.object(key);
        let overhead = object.as_ref().map_or(0, Object::overhead);
        self.reservation.iter().try_for_each(|reservation| reservation.add_request(overhead))?;
        Ok(object)
    }

    /// Whether the request and its reply are large enough to be processed on a worker thread.
    pub(crate) fn is_large(&self) -> bool {
        self.reservation.as_ref().is_some_and(|reservation| reservation.is_large())
    }

    pub(crate) fn is_modern(&self) -> bool {
        self.client.revision.is_modern()
    }

    /// The level that the client has asked for.
    pub(crate) fn log_level(&self) -> Option<LogLevel> {
        if self.is_modern() { self.client.log_level } else { self.session.as_ref()?.log_level() }
    }

    /// Forwards a server's log message or custom notification, unless the client does not want it.
    pub(crate) fn notify(&self, notification: Notification) {
        let level = || notification.params.get("level").and_then(Json::decode::<LogLevel>);
        let is_wanted = match (&notification.method, self.log_level()) {
            (Method::Log, Some(min_level)) => level().is_none_or(|level| level >= min_level),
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
