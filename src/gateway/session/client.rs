//! What a client says about itself, in `initialize` or in the `_meta` of a modern request.

use std::borrow::Cow;

use rmcp::model::ErrorCode;
use serde_json::json;

use crate::{
    identity::{Access, Handshake, SessionId, ViewSelector},
    wire::{ClientFeatures, Json, LogLevel, Object, Revision, RpcError, meta},
};

/// The largest `capabilities` or `clientInfo` that a session keeps.
const MAX_KEPT_BYTES: usize = 4096;

/// A client's description of itself. None of it is verified.
#[derive(Debug)]
pub(crate) struct Client {
    pub revision: Revision,
    pub name: String,
    pub info: Option<Json>,
    pub capabilities: Object,
    pub features: ClientFeatures,
    /// The log level of a modern request. A legacy client's level is in its session.
    pub log_level: Option<LogLevel>,
}

impl Client {
    pub(crate) fn new(revision: Revision, info: Option<Json>, capabilities: Object) -> Self {
        let name = info.as_ref().and_then(|info| info.object()?.text("name").map(Cow::into_owned));
        Self {
            revision,
            name: name.unwrap_or_default(),
            info,
            features: ClientFeatures::from_capabilities(&capabilities),
            capabilities,
            log_level: None,
        }
    }

    /// Creates a client inside this program. It answers no server requests.
    pub(crate) fn internal(name: &str) -> Self {
        let info = Json::from(json!({ "name": name, "version": env!("CARGO_PKG_VERSION") }));
        Self::new(Revision::NEWEST_LEGACY, Some(info), Object::new())
    }

    /// Reads the `params` of `initialize`. An unsupported revision is answered with the gateway's
    /// newest legacy revision.
    pub(crate) fn from_initialize(params: &Object) -> Result<Self, RpcError> {
        let version =
            params.text("protocolVersion").ok_or_else(|| missing("params", "protocolVersion"))?;
        let revision = Revision::parse(&version).filter(|revision| !revision.is_modern());
        // These values are kept for the whole session, so an oversized one is reduced to its
        // essential parts.
        let is_small = |value: &Json| value.as_bytes().len() <= MAX_KEPT_BYTES;
        let kept = |key, reduce: fn(Object) -> Object| match params.get(key)? {
            value if is_small(value) => Some(value.detached()),
            value => Some(reduce(value.object()?).to_json()).filter(is_small),
        };
        let capabilities =
            kept("capabilities", |all| ClientFeatures::from_capabilities(&all).to_capabilities());
        let info = kept("clientInfo", |info| info.with("icons", json!([])));
        let capabilities = capabilities.and_then(|all| all.object()).unwrap_or_default();
        Ok(Self::new(revision.unwrap_or(Revision::NEWEST_LEGACY), info, capabilities))
    }

    pub(super) fn selector(&self, access: Access, session: Option<SessionId>) -> ViewSelector {
        let handshake = Handshake { era: self.revision.era(), features: self.features };
        ViewSelector { access, handshake, session }
    }

    /// The memory that this value uses, without the message that it was read from.
    pub(crate) fn overhead(&self) -> usize {
        self.name.len() + self.capabilities.overhead()
    }

    /// Returns the request's `_meta` if it names a protocol version, which makes the request
    /// modern.
    pub(crate) fn modern_meta(params: &Object) -> Option<Object> {
        params.object(meta::META).filter(|meta| meta.get(meta::VERSION).is_some())
    }

    pub(crate) fn from_modern_meta(meta: &Object) -> Result<Self, RpcError> {
        let version = meta.text(meta::VERSION).ok_or_else(|| missing(meta::META, meta::VERSION))?;
        let revision = Revision::parse(&version).filter(|revision| revision.is_modern());
        let revision = revision.ok_or_else(|| Self::unsupported(&version))?;
        let capabilities = meta.object(meta::CAPABILITIES);
        let capabilities = capabilities.ok_or_else(|| missing(meta::META, meta::CAPABILITIES))?;
        let log_level = meta.get(meta::LOG_LEVEL).map(parse_log_level).transpose()?;
        let info = meta.get(meta::CLIENT_INFO).cloned();
        Ok(Self { log_level, ..Self::new(revision, info, capabilities) })
    }

    /// Fails unless the client has declared the tasks extension.
    pub(crate) fn require_tasks(&self) -> Result<(), RpcError> {
        let extensions = self.capabilities.object("extensions").unwrap_or_default();
        if self.revision.is_modern() && extensions.has(meta::TASKS_EXTENSION) {
            return Ok(());
        }
        let required =
            json!({ "requiredCapabilities": { "extensions": { meta::TASKS_EXTENSION: {} } } });
        let message = "The request does not declare the tasks extension";
        Err(RpcError::new(ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY, message)
            .with_data(required))
    }

    pub(crate) fn unsupported(version: &str) -> RpcError {
        RpcError::new(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version")
            .with_data(json!({ "supported": Revision::NEWEST_FIRST, "requested": version }))
    }

    /// The error for a request that has no modern metadata and no handshake before it.
    pub(crate) fn missing_handshake() -> RpcError {
        let message = format!("Send `initialize` first, or put `{}` in `_meta`", meta::VERSION);
        RpcError::invalid_params(message)
    }
}

fn missing(parent: &str, key: &str) -> RpcError {
    RpcError::invalid_params(format_args!("`{parent}` lacks a valid `{key}`"))
}

pub(crate) fn parse_log_level(level: &Json) -> Result<LogLevel, RpcError> {
    level.decode().ok_or_else(|| RpcError::invalid_params("Unknown log level"))
}
