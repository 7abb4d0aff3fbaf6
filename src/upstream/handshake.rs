//! Finding a revision that a server speaks, in the caller's era if it has both.

use std::{sync::Arc, time::Duration};

use axum::http::HeaderMap;
use rmcp::model::ErrorCode;
use tokio::time::{Instant, timeout};

use super::{
    Connection, Exchange, Failure, Instance, builtin, child,
    connection::{Line, PATIENCE, modern_meta},
    link::Transport,
    remote,
    verdict::Verdict,
};
use crate::{
    config::{self, Launch},
    wire::{Era, Json, Message, Method, Object, Offers, Reply, Revision, RpcError, meta},
};

/// How long a running child may leave the probe unanswered before it counts as legacy.
const PROBE_WAIT: Duration = Duration::from_secs(3);

/// What a caller needs fixed when an instance starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handshake {
    pub era: Era,
    pub offers: Offers,
}

/// Why an opening request got no agreement.
enum Rebuff {
    Error(RpcError),
    /// Silence, or an answer without the modern revision in it.
    Nothing,
    Failure(Failure),
}

impl From<Failure> for Rebuff {
    fn from(failure: Failure) -> Self {
        Self::Failure(failure)
    }
}

impl Rebuff {
    fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Error(error) if error.is(code))
    }

    fn of(self, method: Method) -> Failure {
        match self {
            Self::Error(error) => Failure::Broken(format!("it refused {method}: {error}")),
            Self::Nothing => Failure::Broken(format!("it does not speak {}", Revision::MODERN)),
            Self::Failure(failure) => failure,
        }
    }
}

pub(super) struct Negotiation<'a> {
    pub instance: &'a Arc<Instance>,
    pub launch: &'a Launch<String>,
    pub verdict: Verdict,
}

impl Negotiation<'_> {
    pub async fn connect(&mut self) -> Result<Connection, Failure> {
        let pin = self.instance.backend.protocol;
        let transport = match self.launch {
            Launch::Remote(remote) => remote.transport,
            _ => None,
        };
        if transport == Some(config::Transport::Sse) {
            return self.connect_by_sse().await;
        }
        let began = Instant::now();
        let mut line = self.dial().await?;

        let probes_first = pin.map_or_else(|| self.probes_first(), Revision::is_modern);
        if probes_first {
            match self.discover(&line, self.probe_wait()).await {
                Ok(greeting) => return Ok(self.agree(line, Revision::MODERN, &greeting)),
                // An old server may stumble over the unknown method, or any server be unwell.
                Err(Rebuff::Failure(Failure::Refused { status, .. }))
                    if status.is_server_error()
                        && pin.is_none()
                        && self.verdict.modern.is_none() => {}
                Err(Rebuff::Failure(failure)) if failure.is_inconclusive() => return Err(failure),
                Err(rebuff) if pin.is_some() => return Err(rebuff.of(Method::Discover)),
                Err(rebuff) => {
                    self.verdict.modern = Some(false);
                    // Some servers die of an unknown method, at once or on the next message.
                    if !rebuff.is(ErrorCode::METHOD_NOT_FOUND) {
                        line.hang_up().await;
                        line = self.dial().await?;
                    }
                }
            }
        }

        let rebuff = match self.initialize(&line).await {
            Ok((revision, greeting)) => {
                if revision == Revision::NEWEST_LEGACY {
                    self.verdict.agreed_after.get_or_insert(began.elapsed());
                } else if self.is_child() {
                    self.verdict.modern = Some(false);
                }
                if pin.is_none() && self.needs_second_look(&line).await {
                    line.hang_up().await;
                    return Box::pin(self.connect()).await;
                }
                return Ok(self.agree(line, revision, &greeting));
            }
            Err(Rebuff::Failure(failure)) if self.is_child() || failure.is_inconclusive() => {
                return Err(failure);
            }
            Err(rebuff) => rebuff,
        };

        if pin.is_none()
            && !probes_first
            && let Ok(greeting) = self.discover(&line, PATIENCE).await
        {
            self.verdict.legacy = Some(false);
            return Ok(self.agree(line, Revision::MODERN, &greeting));
        }
        let refusal = rebuff.of(Method::Initialize);
        if !self.is_child() && transport.is_none() {
            return self.connect_by_sse().await.map_err(|_| refusal);
        }
        Err(refusal)
    }

    fn is_child(&self) -> bool {
        !matches!(self.launch, Launch::Remote(_))
    }

    fn wants_modern(&self) -> bool {
        self.instance.handshake.era == Era::Modern
    }

    /// An unknown child gets `initialize` first, because the probe kills some old servers.
    fn probes_first(&self) -> bool {
        match self.verdict.modern {
            Some(true) => self.wants_modern() || self.verdict.legacy == Some(false),
            Some(false) => false,
            None => {
                let is_stranger =
                    matches!(self.launch, Launch::Child(_)) && self.verdict.agreed_after.is_none();
                self.wants_modern() && !is_stranger
            }
        }
    }

    /// Silence must not be mistaken for a slow start, nor the other way round.
    fn probe_wait(&self) -> Duration {
        let start_timeout = self.instance.backend.start_timeout.0;
        match self.verdict {
            _ if self.instance.backend.protocol.is_some() => start_timeout,
            Verdict { modern: Some(true), .. } => start_timeout / 2,
            Verdict { agreed_after: Some(start), .. } if self.is_child() => 2 * start + PROBE_WAIT,
            _ => (start_timeout / 2).min(PATIENCE / 2),
        }
    }

    /// Whether a child that has just agreed to a legacy revision must start again for a modern
    /// caller. Asking it now spares most children that: one with both eras gives itself away.
    async fn needs_second_look(&mut self, line: &Line) -> bool {
        if !self.wants_modern() || self.verdict.modern.is_some() {
            return false;
        }
        let Err(rebuff) = self.discover(line, PROBE_WAIT).await else { return true };
        if rebuff.is(ErrorCode::INVALID_REQUEST)
            || rebuff.is(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION)
        {
            return true;
        }
        // After `initialize` this proves little, so the next start will probe.
        if rebuff.is(ErrorCode::METHOD_NOT_FOUND) {
            return false;
        }
        self.verdict.modern = Some(false);
        !matches!(rebuff, Rebuff::Error(_))
    }

    async fn dial(&self) -> Result<Line, Failure> {
        match self.launch {
            Launch::Child(launch) => child::spawn(self.instance, launch).await,
            Launch::Remote(launch) => remote::streamable(self.instance, launch).await,
            Launch::Sysmon => Ok(builtin::sysmon(self.instance)),
        }
    }

    async fn connect_by_sse(&mut self) -> Result<Connection, Failure> {
        let Launch::Remote(launch) = self.launch else {
            unreachable!("only a URL has a transport")
        };
        let line = remote::sse(self.instance, launch).await?;
        let agreed = self.initialize(&line).await;
        let (revision, greeting) = agreed.map_err(|rebuff| rebuff.of(Method::Initialize))?;
        self.verdict.modern = Some(false);
        Ok(self.agree(line, revision, &greeting))
    }

    async fn initialize(&self, line: &Line) -> Result<(Revision, Object), Rebuff> {
        let pin = self.instance.backend.protocol.filter(|pin| !pin.is_modern());
        let params = Object::new()
            .with("protocolVersion", pin.unwrap_or(Revision::NEWEST_LEGACY).as_str())
            .with("capabilities", self.offered())
            .with("clientInfo", meta::GATEWAY_INFO.clone());
        let greeting = open_with(line, Method::Initialize, params).await?.map_err(Rebuff::Error)?;
        let version = greeting.text("protocolVersion").unwrap_or_default();
        let revision = Revision::parse(&version).filter(|revision| !revision.is_modern());
        let unknown = || Failure::Broken(format!("it wants the unknown revision {version:?}"));
        let revision = revision.ok_or_else(unknown)?;

        let link = &line.link;
        if let Transport::Streamable(http) = &link.transport {
            http.agree_on_legacy(revision);
        }
        link.send(
            Message::notification(Method::Initialized, Object::new()),
            HeaderMap::new(),
            None,
        )
        .await?;
        if let Transport::Streamable(http) = &link.transport {
            tokio::spawn(
                link.closed.clone().run_until_cancelled_owned(http.clone().listen(link.clone())),
            );
        }
        Ok((revision, greeting))
    }

    async fn discover(&self, line: &Line, patience: Duration) -> Result<Object, Rebuff> {
        let has_modern = |versions: Vec<Json>| versions.contains(&Revision::MODERN.as_str().into());
        let probe = || async {
            let params = Object::new().with(meta::META, modern_meta(self.offered()));
            let reply = timeout(patience, open_with(line, Method::Discover, params)).await;
            reply.map_err(|_| Rebuff::Nothing)??.map_err(Rebuff::Error)
        };
        let greeting = match probe().await {
            // It names the versions to try again with, and ours is among them.
            Err(Rebuff::Error(error))
                if error
                    .0
                    .object("data")
                    .is_some_and(|data| has_modern(data.items("supported"))) =>
            {
                probe().await?
            }
            answer => answer?,
        };
        has_modern(greeting.items("supportedVersions")).then_some(greeting).ok_or(Rebuff::Nothing)
    }

    fn offered(&self) -> Json {
        self.instance.handshake.offers.to_capabilities().into()
    }

    fn agree(&mut self, line: Line, revision: Revision, greeting: &Object) -> Connection {
        match revision.era() {
            Era::Legacy => self.verdict.legacy = Some(true),
            Era::Modern => self.verdict.modern = Some(true),
        }
        Connection::new(line, revision, greeting, self.offered())
    }
}

async fn open_with(line: &Line, method: Method, params: Object) -> Result<Reply, Failure> {
    Exchange::start(&line.link, method, None, HeaderMap::new(), |_| params).reply().await
}
