//! The keys of `_meta`, and the name and version that the gateway reports.

use std::sync::LazyLock;

use rmcp::model::Implementation;

use super::{Json, Object};

pub(crate) const META: &str = "_meta";
pub(crate) const PROGRESS_TOKEN: &str = "progressToken";
pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

pub(crate) const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
pub(crate) const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

pub(crate) static GATEWAY_INFO: LazyLock<Json> = LazyLock::new(|| {
    Json::of(&Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")))
});

/// Changes the `_meta` of `body`. If the change leaves `_meta` empty, it is removed.
pub(crate) fn edit(body: &mut Object, change: impl FnOnce(&mut Object)) {
    let before = body.object(META).unwrap_or_default();
    let mut after = before.clone();
    change(&mut after);
    if after != before {
        if after.is_empty() { drop(body.remove(META)) } else { body.set(META, after) }
    }
}
