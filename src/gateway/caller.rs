//! Who makes a request, and how to reach them while it runs.

use std::{borrow::Cow, sync::Arc};

use axum::http::HeaderMap;
use bytesize::ByteSize;
use rmcp::model::ErrorCode;
use serde_json::json;

use super::Session;
use crate::{
    quota::{OverQuota, Reservation, Share},
    upstream::{Handshake, Patron, SessionId, User, Viewpoint},
    wire::{
        Json, LogLevel, Message, Method, Notification, Object, Offers, Queue, Reply, Revision,
        RpcError, meta,
    },
};

const MOST_KEPT: usize = 4096;

/// What the endpoint has established about a caller.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub user: User,
    pub profile: Option<Arc<str>>,
}

impl Access {
    /// Whoever runs the gateway, where nobody is asked who they are.
    pub fn local(profile: Option<&str>) -> Self {
        Self {
            user: User { name: "local".into(), is_admin: true, added: None },
            profile: profile.map(Arc::from),
        }
    }

    pub(super) fn viewpoint(&self, client: &Client, session: Option<SessionId>) -> Viewpoint {
        let handshake = Handshake { era: client.revision.era(), offers: client.offers };
        Viewpoint { user: self.user.clone(), profile: self.profile.clone(), handshake, session }
    }
}

/// What a client says of itself. None of it is proof of anything.
#[derive(Debug)]
pub struct Client {
    pub revision: Revision,
    pub name: String,
    pub info: Option<Json>,
    pub capabilities: Object,
    pub(super) offers: Offers,
    /// A modern request's own; a legacy client's is in its session.
    log_level: Option<LogLevel>,
}

impl Client {
    pub fn new(revision: Revision, info: Option<Json>, capabilities: Object) -> Self {
        let name = info.as_ref().and_then(|info| info.object()?.text("name").map(Cow::into_owned));
        Self {
            revision,
            name: name.unwrap_or_default(),
            info,
            offers: Offers::declared(&capabilities),
            capabilities,
            log_level: None,
        }
    }

    /// From `initialize`. A revision that we lack is answered with our newest legacy one.
    pub fn of_handshake(params: &Object) -> Result<Self, RpcError> {
        let version =
            params.text("protocolVersion").ok_or_else(|| missing("params", "protocolVersion"))?;
        let revision = Revision::parse(&version).filter(|revision| !revision.is_modern());
        // These last as long as the session. Of huge ones the gist will do.
        let kept = |key, gist: fn(Object) -> Object| match params.get(key)? {
            small if small.as_bytes().len() <= MOST_KEPT => Some(small.detached()),
            huge => huge
                .object()
                .map(|huge| gist(huge).to_json())
                .filter(|gist| gist.as_bytes().len() <= MOST_KEPT),
        };
        let capabilities = kept("capabilities", |all| Offers::declared(&all).to_capabilities());
        let info = kept("clientInfo", |info| info.with("icons", json!([])));
        let capabilities = capabilities.and_then(|all| all.object()).unwrap_or_default();
        Ok(Self::new(revision.unwrap_or(Revision::NEWEST_LEGACY), info, capabilities))
    }

    /// The memory that it takes, beside that of the message which it was read from.
    pub(super) fn overhead(&self) -> usize {
        self.name.len() + self.capabilities.overhead()
    }

    /// The `_meta` of a modern request, which is one that names a version there.
    pub fn modern_meta(params: &Object) -> Option<Object> {
        params.object(meta::META).filter(|meta| meta.get(meta::VERSION).is_some())
    }

    pub fn of_modern_request(meta: &Object) -> Result<Self, RpcError> {
        let version = meta.text(meta::VERSION).ok_or_else(|| missing(meta::META, meta::VERSION))?;
        let revision = Revision::parse(&version).filter(|revision| revision.is_modern());
        let revision = revision.ok_or_else(|| Self::unsupported(&version))?;
        let capabilities = meta
            .object(meta::CAPABILITIES)
            .ok_or_else(|| missing(meta::META, meta::CAPABILITIES))?;
        let log_level = meta.get(meta::LOG_LEVEL).map(log_level).transpose()?;
        Ok(Self {
            log_level,
            ..Self::new(revision, meta.get(meta::CLIENT_INFO).cloned(), capabilities)
        })
    }

    pub fn unsupported(version: &str) -> RpcError {
        RpcError::new(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version")
            .with_data(json!({ "supported": Revision::NEWEST_FIRST, "requested": version }))
    }

    /// What a request is told that has neither modern metadata nor a handshake before it.
    pub fn anonymous() -> RpcError {
        RpcError::invalid_params(format_args!(
            "Send `initialize` first, or put `{}` in `_meta`",
            meta::VERSION
        ))
    }
}

fn missing(holder: &str, key: &str) -> RpcError {
    RpcError::invalid_params(format_args!("`{holder}` lacks a valid `{key}`"))
}

pub(super) fn log_level(level: &Json) -> Result<LogLevel, RpcError> {
    level.decode().ok_or_else(|| RpcError::invalid_params("Unknown log level"))
}

/// Where messages to a client go.
#[derive(Clone, Default)]
pub struct Outlet {
    pub queue: Arc<Queue>,
    /// A larger message would make a stdio client hang up.
    pub largest: Option<ByteSize>,
}

impl Outlet {
    /// What waits in it counts against `share`.
    pub fn new(share: &Share) -> Self {
        Self { queue: Arc::new(Queue::counted_in(share)), largest: None }
    }

    fn takes(&self, size: impl FnOnce() -> usize) -> bool {
        self.largest.is_none_or(|largest| size() as u64 <= largest.as_u64())
    }

    /// False if the client is gone or behind, or could not take it.
    pub(super) fn offer(&self, message: Message) -> bool {
        self.takes(|| message.size()) && self.queue.offer(message)
    }

    /// As [`Self::offer`], for a client that is behind too.
    pub(super) fn push(&self, message: Message) -> bool {
        self.takes(|| message.size()) && self.queue.push(message)
    }

    pub(super) fn fit(&self, reply: Reply) -> Reply {
        let (Ok(body) | Err(RpcError(body))) = &reply;
        match self.largest {
            Some(largest) if !self.takes(|| body.size()) => Err(RpcError::internal(format_args!(
                "The reply ({}) is larger than limits.stdio_message ({largest}). Ask for less, or connect over HTTP",
                ByteSize(body.size() as u64),
            ))),
            _ => reply,
        }
    }
}

pub struct Caller {
    pub access: Access,
    pub client: Arc<Client>,
    pub session: Option<Arc<Session>>,
    pub outlet: Outlet,
    /// The `Mcp-Param-*` headers of a modern HTTP request.
    pub mirrored: Option<HeaderMap>,
    /// The memory of the request and its reply, if it came through an endpoint. The endpoint holds
    /// it until the reply has been sent.
    pub reservation: Option<Arc<Reservation>>,
}

impl Caller {
    /// A caller within this program, which answers no questions.
    pub fn internal(access: Access, name: &str) -> Self {
        let info = Json::from(json!({ "name": name, "version": env!("CARGO_PKG_VERSION") }));
        let client = Arc::new(Client::new(Revision::NEWEST_LEGACY, Some(info), Object::new()));
        let outlet = Outlet::default();
        Self { access, client, session: None, outlet, mirrored: None, reservation: None }
    }

    /// Counts a reply against the user's share, unless that is used up.
    pub(super) fn reserve_reply(&self, reply: &Reply) -> Result<(), OverQuota> {
        let (Ok(body) | Err(RpcError(body))) = reply;
        let size = body.size() + body.overhead();
        self.reservation.iter().try_for_each(|reservation| {
            reservation.share().admits(size)?;
            reservation.share().charge_reply(size);
            reservation.add(size);
            Ok(())
        })
    }

    /// Opens a member of a request's `params` that is to stay open while the request waits.
    pub(super) fn open(&self, params: &Object, key: &str) -> Result<Option<Object>, OverQuota> {
        let object = params.object(key);
        let overhead = object.as_ref().map_or(0, Object::overhead);
        self.reservation.iter().try_for_each(|reservation| reservation.add_request(overhead))?;
        Ok(object)
    }

    pub(super) fn is_large(&self) -> bool {
        self.reservation.as_ref().is_some_and(|reservation| reservation.is_large())
    }

    pub fn viewpoint(&self) -> Viewpoint {
        self.access.viewpoint(&self.client, self.patron().session)
    }

    pub fn patron(&self) -> Patron {
        Patron {
            session: self.session.as_ref().map(|session| session.id),
            era: self.client.revision.era(),
        }
    }

    pub(super) fn is_modern(&self) -> bool {
        self.client.revision.is_modern()
    }

    /// The level that the client has asked for.
    pub(super) fn log_level(&self) -> Option<LogLevel> {
        if self.is_modern() { self.client.log_level } else { self.session.as_ref()?.log_level() }
    }

    /// Passes on a server's log message, or a notification of its own invention.
    pub(super) fn tell(&self, notification: Notification) {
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
            self.outlet.offer(Message::Notification(notification));
        }
    }
}
