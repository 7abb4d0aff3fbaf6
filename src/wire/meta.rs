//! The keys of `_meta`, and the name and version that the gateway reports.

use std::sync::LazyLock;

use rmcp::model::Implementation;

use super::{Json, Object};

pub const META: &str = "_meta";
pub const PROGRESS_TOKEN: &str = "progressToken";
pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";

pub static GATEWAY_INFO: LazyLock<Json> = LazyLock::new(|| {
    Json::of(&Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")))
});

/// Changes the `_meta` of `body`. If the change leaves `_meta` empty, it is removed.
pub fn edit(body: &mut Object, change: impl FnOnce(&mut Object)) {
    let before = body.object(META).unwrap_or_default();
    let mut after = before.clone();
    change(&mut after);
    if after != before {
        if after.is_empty() { drop(body.remove(META)) } else { body.set(META, after) }
    }
}
