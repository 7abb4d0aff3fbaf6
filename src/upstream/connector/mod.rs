//! The ways to reach a server: as a child process, at a URL, or within this process.
//!
//! This is the only module in `upstream` that distinguishes them. All other code asks the
//! [`Connector`].

mod builtin;
pub(crate) mod child;
mod remote;

use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::builtin::StatusSource;
use self::{
    builtin::BuiltinConnector,
    child::{ChildConnector, ChildSettings},
    remote::RemoteConnector,
};
use super::{
    Failure,
    rpc::{Connection, LinkContext},
};
use crate::{
    config::Launch,
    credentials::{BearerAuth, ResolveError},
    http_client::HttpClients,
    identity::ViewSelector,
    store::State,
    sysmon::Monitor,
};

/// Opens connections to one server, for one instance.
#[async_trait]
pub(crate) trait Connector: Send + Sync {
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

    /// Whether the server runs among files that belong to one user alone. This reads the disk.
    fn has_user_files(&self, _context: &LinkContext) -> bool {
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

    /// Lets the server's launcher fetch the newest allowed version. A running child is left alone.
    async fn update(&self, _context: &Arc<LinkContext>) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether the server is a package that [`Self::update`] can update. This reads the disk.
    fn has_package(&self, _context: &LinkContext) -> bool {
        false
    }

    /// The version of the package that the server's launcher has installed, if that is known. This
    /// reads the disk.
    fn version(&self, _context: &LinkContext) -> Option<String> {
        None
    }

    /// The masked lines of stderr from the number `start` on, over all restarts, and the number of
    /// the first. That is higher than `start` if some lines are no longer kept.
    fn stderr_from(&self, start: u64, _context: &LinkContext) -> (u64, Vec<String>) {
        (start, Vec::new())
    }

    /// The last lines of the server's stderr, with secrets masked.
    fn stderr(&self, _context: &LinkContext) -> Vec<String> {
        Vec::new()
    }
}

/// Creates the connector of a new instance. Unit tests use a factory of in-memory servers.
pub(crate) trait ConnectorFactory: Send + Sync {
    /// `selector` identifies the caller for whom the instance is created.
    fn connector(
        &self,
        launch: Launch<String>,
        bearer: Option<Arc<BearerAuth>>,
        selector: &ViewSelector,
    ) -> Box<dyn Connector>;
}

/// The factory for real servers. It holds the resources that their connectors share.
pub(crate) struct Connectors {
    pub http_clients: Arc<HttpClients>,
    pub monitor: Arc<Monitor>,
    pub status: StatusSource,
    pub state: State,
}

impl ConnectorFactory for Connectors {
    fn connector(
        &self,
        launch: Launch<String>,
        bearer: Option<Arc<BearerAuth>>,
        selector: &ViewSelector,
    ) -> Box<dyn Connector> {
        let Self { http_clients, monitor, status, state } = self;
        match launch {
            Launch::Child(launch) => {
                let (user, state) = (selector.access.user.name.clone(), state.clone());
                let settings = ChildSettings { launch, user, state };
                Box::new(ChildConnector { settings, stderr: Arc::default() })
            }
            Launch::Remote(launch) => {
                Box::new(RemoteConnector { launch, bearer, clients: http_clients.clone() })
            }
            Launch::Sysmon => Box::new(BuiltinConnector::new(monitor, status, selector)),
        }
    }
}

/// The connector of a server whose settings could not be resolved. Every connect fails with the
/// reason.
#[async_trait]
impl Connector for ResolveError {
    async fn connect(&self, _: &Arc<LinkContext>) -> Result<Connection, Failure> {
        Err(Failure::unreachable(self))
    }
}
