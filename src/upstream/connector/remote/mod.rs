//! The connector for remote servers, over Streamable HTTP or HTTP+SSE.

mod client;
mod events;
mod sse;
mod streamable;

use std::sync::Arc;

use async_trait::async_trait;

use self::{client::RemoteClient, sse::Sse, streamable::Streamable};
use super::Connector;
use crate::{
    config::{RemoteLaunch, Transport},
    credentials::BearerAuth,
    http_client::HttpClients,
    upstream::{
        Failure,
        rpc::{Connection, Link, LinkContext},
    },
};

#[derive(Clone)]
pub(super) struct RemoteConnector {
    pub launch: RemoteLaunch<String>,
    pub bearer: Option<Arc<BearerAuth>>,
    pub clients: Arc<HttpClients>,
}

#[async_trait]
impl Connector for RemoteConnector {
    async fn connect(&self, context: &Arc<LinkContext>) -> Result<Connection, Failure> {
        let client = RemoteClient::new(self, context).await?;
        let link = match self.is_legacy_only() {
            true => Sse::open(client).await?,
            false => Link::new(context, Arc::new(Streamable::new(client))),
        };
        Ok(Connection::new(link))
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn is_legacy_only(&self) -> bool {
        self.launch.transport == Some(Transport::Sse)
    }

    /// If the config names no transport, the server may turn out to speak HTTP+SSE.
    fn fallback(&self) -> Option<Box<dyn Connector>> {
        let mut over_sse = self.clone();
        let configured = over_sse.launch.transport.replace(Transport::Sse);
        configured.is_none().then(|| Box::new(over_sse) as _)
    }
}
