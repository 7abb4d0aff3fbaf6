//! The ways to reach a server: as a child, at a URL, or within this process.
//!
//! This is the only place in `upstream` that tells them apart. The rest asks the [`Connector`].

mod builtin;
pub mod child;
mod remote;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::builtin::StatusSource;
use self::{builtin::BuiltinConnector, child::ChildConnector, remote::RemoteConnector};
use super::{
    Failure,
    rpc::{Connection, LinkContext},
};
use crate::{
    config::Launch,
    credentials::{BearerAuth, ResolveError},
    http_client::HttpClients,
    identity::ViewSelector,
    sysmon::Monitor,
};

/// Opens connections to one server, for one instance.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Starts or reaches the server. The handshake is left to the caller.
    async fn connect(&self, context: &Arc<LinkContext>) -> Result<Connection, Failure>;

    /// Whether each connection is a child process. A child counts against the limits on children,
    /// keeps its callers' state in memory, and may hang.
    fn is_child(&self) -> bool {
        false
    }

    /// Whether the server runs elsewhere, and so may change while the gateway is connected.
    fn is_remote(&self) -> bool {
        false
    }

    /// Whether the server's lists are compiled in, so that they need no cache and no check.
    fn has_fixed_lists(&self) -> bool {
        false
    }

    /// Whether the transport carries legacy revisions only.
    fn is_legacy_only(&self) -> bool {
        false
    }

    /// The connector to try next if the server refuses the handshake.
    fn fallback(&self) -> Option<Box<dyn Connector>> {
        None
    }

    /// The last lines of the server's stderr, with secrets masked.
    fn stderr(&self, _context: &LinkContext) -> Vec<String> {
        Vec::new()
    }
}

/// Makes the connector of a new instance. Unit tests have their own, with servers in memory.
pub trait ConnectorFactory: Send + Sync {
    /// `selector` is that of the caller for whom the instance is made.
    fn connector(
        &self,
        launch: Launch<String>,
        bearer: Option<Arc<BearerAuth>>,
        selector: &ViewSelector,
    ) -> Box<dyn Connector>;
}

/// The factory for real servers, with what their connectors share.
pub struct Connectors {
    pub http_clients: Arc<HttpClients>,
    pub monitor: Arc<Monitor>,
    pub status: StatusSource,
}

impl ConnectorFactory for Connectors {
    fn connector(
        &self,
        launch: Launch<String>,
        bearer: Option<Arc<BearerAuth>>,
        selector: &ViewSelector,
    ) -> Box<dyn Connector> {
        match launch {
            Launch::Child(launch) => Box::new(ChildConnector { launch, stderr: Arc::default() }),
            Launch::Remote(launch) => {
                Box::new(RemoteConnector { launch, bearer, clients: self.http_clients.clone() })
            }
            Launch::Sysmon => {
                Box::new(BuiltinConnector::new(&self.monitor, &self.status, selector))
            }
        }
    }
}

/// A server whose settings cannot be filled in fails each time, with the reason.
#[async_trait]
impl Connector for ResolveError {
    async fn connect(&self, _: &Arc<LinkContext>) -> Result<Connection, Failure> {
        Err(Failure::unreachable(self))
    }
}
