//! Negotiates a revision with a server. If the server supports both eras, the caller's era is used.
//!
//! A legacy handshake opens with `initialize`. A modern one opens with `server/discover`, which is
//! called the probe here.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use rmcp::model::ErrorCode;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::{
    Connector, Failure,
    rpc::{Connection, HOUSEKEEPING_TIMEOUT, LinkContext, modern_meta},
};
use crate::{
    identity::Handshake,
    wire::{Era, Json, Message, Method, Object, Revision, RpcError, meta},
};

/// How long a running child may take to answer the probe before it is treated as legacy.
const PROBE_WAIT: Duration = Duration::from_secs(3);

/// The eras that a server is known to support. This is stored in the cache, so the field names must
/// not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownEras {
    pub legacy: Option<bool>,
    pub modern: Option<bool>,
    /// How long the server took to agree to 2025-11-25, if it ever did. A server of that revision
    /// does not crash on the probe.
    pub agreed_after: Option<Duration>,
}

/// The agreed revision, and the result of `initialize` or of the probe.
type Agreement = (Revision, Object);

/// The reason why `initialize` or the probe failed.
enum HandshakeError {
    Rpc(RpcError),
    /// The server did not answer in time, or its answer does not list the modern revision.
    NoModernRevision,
    Failure(Failure),
}

impl From<Failure> for HandshakeError {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl HandshakeError {
    fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Rpc(error) if error.is(code))
    }

    fn into_failure(self, method: Method) -> Failure {
        let modern = Revision::MODERN;
        match self {
            Self::Rpc(error) => Failure::Broken(format!("it refused {method}: {error}")),
            Self::NoModernRevision => Failure::Broken(format!("it does not speak {modern}")),
            Self::Failure(failure) => failure,
        }
    }
}

/// Connects to a server and agrees on a revision. That may take several connections.
pub(super) struct Negotiation<'a> {
    pub connector: &'a dyn Connector,
    pub context: &'a Arc<LinkContext>,
    pub handshake: Handshake,
    /// Updated with what the negotiation finds out.
    pub eras: KnownEras,
}

impl Negotiation<'_> {
    pub(crate) async fn connect(&mut self) -> Result<Connection, Failure> {
        if self.connector.is_legacy_only() {
            return self.connect_legacy(self.connector).await;
        }
        let (configured, began) = (self.context.backend.protocol, Instant::now());
        let mut connection = self.connector.connect(self.context).await?;

        let probes_first = configured.map_or_else(|| self.probes_first(), Revision::is_modern);
        if probes_first {
            match self.discover(&connection, self.probe_wait()).await {
                Ok(agreement) => return Ok(self.agree(connection, agreement)),
                // The unknown method may cause a 5xx status in an old server, but so may a
                // temporary fault in any server. Try `initialize`, and record nothing.
                Err(HandshakeError::Failure(Failure::Refused { status, .. }))
                    if status.is_server_error()
                        && configured.is_none()
                        && self.eras.modern.is_none() => {}
                Err(HandshakeError::Failure(failure)) if failure.is_inconclusive() => {
                    return Err(failure);
                }
                Err(error) if configured.is_some() => {
                    return Err(error.into_failure(Method::Discover));
                }
                Err(error) => {
                    self.eras.modern = Some(false);
                    // Some servers crash on an unknown method, at once or on the next message.
                    if !error.is(ErrorCode::METHOD_NOT_FOUND) {
                        connection.close().await;
                        connection = self.connector.connect(self.context).await?;
                    }
                }
            }
        }

        let error = match self.initialize(&connection).await {
            Ok((revision, server_info)) => {
                if revision == Revision::NEWEST_LEGACY {
                    self.eras.agreed_after.get_or_insert(began.elapsed());
                } else if !self.connector.is_remote() {
                    self.eras.modern = Some(false);
                }
                if configured.is_none() && self.must_restart_as_modern(&connection).await {
                    connection.close().await;
                    return Box::pin(self.connect()).await;
                }
                if self.handshake.features.roots {
                    connection.wait_for_roots().await;
                }
                return Ok(self.agree(connection, (revision, server_info)));
            }
            Err(HandshakeError::Failure(failure))
                if !self.connector.is_remote() || failure.is_inconclusive() =>
            {
                return Err(failure);
            }
            Err(error) => error,
        };

        if configured.is_none()
            && !probes_first
            && let Ok(agreement) = self.discover(&connection, HOUSEKEEPING_TIMEOUT).await
        {
            self.eras.legacy = Some(false);
            return Ok(self.agree(connection, agreement));
        }
        let refusal = error.into_failure(Method::Initialize);
        match self.connector.fallback() {
            Some(fallback) => self.connect_legacy(&*fallback).await.map_err(|_| refusal),
            None => Err(refusal),
        }
    }

    fn wants_modern(&self) -> bool {
        self.handshake.era == Era::Modern
    }

    /// Whether to send the probe before `initialize`. An unknown child gets `initialize` first,
    /// because the probe crashes some old servers.
    fn probes_first(&self) -> bool {
        match self.eras.modern {
            Some(true) => self.wants_modern() || self.eras.legacy == Some(false),
            Some(false) => false,
            None => {
                let is_unknown = self.connector.is_child() && self.eras.agreed_after.is_none();
                self.wants_modern() && !is_unknown
            }
        }
    }

    /// How long to wait for the answer to the probe. The wait must cover a slow start, and still
    /// leave time for `initialize` if the server ignores the probe.
    fn probe_wait(&self) -> Duration {
        let start_timeout = self.context.backend.start_timeout.0;
        match self.eras {
            _ if self.context.backend.protocol.is_some() => start_timeout,
            KnownEras { modern: Some(true), .. } => start_timeout / 2,
            KnownEras { agreed_after: Some(start), .. } if !self.connector.is_remote() => {
                2 * start + PROBE_WAIT
            }
            _ => (start_timeout / 2).min(HOUSEKEEPING_TIMEOUT / 2),
        }
    }

    /// Whether a child that has just agreed to a legacy revision must be restarted for a modern
    /// caller. Probing it now avoids the restart for most children, because the answer shows
    /// whether the child supports both eras.
    async fn must_restart_as_modern(&mut self, connection: &Connection) -> bool {
        if !self.wants_modern() || self.eras.modern.is_some() {
            return false;
        }
        let Err(error) = self.discover(connection, PROBE_WAIT).await else { return true };
        if error.is(ErrorCode::INVALID_REQUEST) || error.is(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION)
        {
            return true;
        }
        // After `initialize`, this error proves little, so the next start will probe first.
        if error.is(ErrorCode::METHOD_NOT_FOUND) {
            return false;
        }
        self.eras.modern = Some(false);
        !matches!(error, HandshakeError::Rpc(_))
    }

    async fn connect_legacy(&mut self, connector: &dyn Connector) -> Result<Connection, Failure> {
        let connection = connector.connect(self.context).await?;
        let agreed = self.initialize(&connection).await;
        let agreement = agreed.map_err(|error| error.into_failure(Method::Initialize))?;
        self.eras.modern = Some(false);
        Ok(self.agree(connection, agreement))
    }

    async fn initialize(&self, connection: &Connection) -> Result<Agreement, HandshakeError> {
        let configured = self.context.backend.protocol.filter(|configured| !configured.is_modern());
        let params = Object::new()
            .with("protocolVersion", configured.unwrap_or(Revision::NEWEST_LEGACY).as_str())
            .with("capabilities", self.offered())
            .with("clientInfo", meta::GATEWAY_INFO.clone());
        let server_info =
            connection.request(Method::Initialize, params).await?.map_err(HandshakeError::Rpc)?;
        let version = server_info.text("protocolVersion").unwrap_or_default();
        let revision = Revision::parse(&version).filter(|revision| !revision.is_modern());
        let unknown = || Failure::Broken(format!("it wants the unknown revision {version:?}"));
        let revision = revision.ok_or_else(unknown)?;

        let link = &connection.link;
        link.transport.set_legacy_revision(revision);
        let initialized = Message::notification(Method::Initialized, Object::new());
        link.send(initialized).await?;
        link.transport.clone().on_initialized(link);
        Ok((revision, server_info))
    }

    async fn discover(
        &self,
        connection: &Connection,
        wait: Duration,
    ) -> Result<Agreement, HandshakeError> {
        let has_modern = |versions: Vec<Json>| versions.contains(&Revision::MODERN.as_str().into());
        let probe = || async {
            let params = Object::new().with(meta::META, modern_meta(self.offered()));
            let reply = timeout(wait, connection.request(Method::Discover, params)).await;
            reply.map_err(|_| HandshakeError::NoModernRevision)??.map_err(HandshakeError::Rpc)
        };
        let mut answer = probe().await;
        // The error may list the versions to retry with. Retry if the modern one is among them.
        if let Err(HandshakeError::Rpc(error)) = &answer
            && error.0.object("data").is_some_and(|data| has_modern(data.items("supported")))
        {
            answer = probe().await;
        }
        match answer? {
            info if has_modern(info.items("supportedVersions")) => Ok((Revision::MODERN, info)),
            _ => Err(HandshakeError::NoModernRevision),
        }
    }

    /// The client capabilities that the gateway declares to the server.
    fn offered(&self) -> Json {
        self.handshake.features.to_capabilities().into()
    }

    fn agree(&mut self, connection: Connection, (revision, server_info): Agreement) -> Connection {
        match revision.era() {
            Era::Legacy => self.eras.legacy = Some(true),
            Era::Modern => self.eras.modern = Some(true),
        }
        connection.agreed(revision, &server_info, self.offered())
    }
}
