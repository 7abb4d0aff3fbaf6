//! The connector for sysmon, which runs in this process behind an in-memory pipe.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use rmcp::ServiceExt;

use super::Connector;
use crate::{
    identity::ViewSelector,
    sysmon::{GatewayStatus, Monitor, Sysmon, Viewer},
    upstream::{
        Failure,
        rpc::{Connection, LinkContext, Pipe},
    },
};

/// Returns the part of the gateway's status that one caller may see.
pub(crate) type StatusSource =
    Arc<dyn Fn(ViewSelector) -> BoxFuture<'static, GatewayStatus> + Send + Sync>;

pub(super) struct BuiltinConnector {
    monitor: Arc<Monitor>,
    viewer: Viewer,
}

impl BuiltinConnector {
    pub(crate) fn new(
        monitor: &Arc<Monitor>,
        status: &StatusSource,
        selector: &ViewSelector,
    ) -> Self {
        let (status, selector) = (status.clone(), selector.clone());
        let viewer = Viewer {
            sees_processes: selector.access.user.is_admin,
            gateway: Arc::new(move || status(selector.clone())),
        };
        Self { monitor: monitor.clone(), viewer }
    }
}

#[async_trait]
impl Connector for BuiltinConnector {
    async fn connect(&self, context: &Arc<LinkContext>) -> Result<Connection, Failure> {
        let server = Sysmon::new(self.monitor.clone(), self.viewer.clone());
        let (connection, stream) = Pipe::in_memory(context);
        tokio::spawn(async move {
            if let Ok(running) = server.serve(stream).await {
                let _ = running.waiting().await;
            }
        });
        Ok(connection)
    }

    fn has_fixed_lists(&self) -> bool {
        true
    }
}
