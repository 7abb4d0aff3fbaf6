//! A server with one tool, over Streamable HTTP: you start it, and the gateway connects to it.

use std::sync::Arc;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::transport::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::{tool, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpListener;

#[derive(Deserialize, JsonSchema)]
struct Guest {
    /// Who to greet.
    name: String,
}

struct Greeter;

#[tool_router(server_handler)]
impl Greeter {
    /// Greet someone by name.
    #[tool(annotations(read_only_hint = true))]
    fn greet(&self, Parameters(Guest { name }): Parameters<Guest>) -> String {
        format!("Hello, {name}!")
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(|| Ok(Greeter), sessions, Default::default());
    let listener = TcpListener::bind("127.0.0.1:7718").await?;
    eprintln!("listening on http://{}/mcp", listener.local_addr()?);
    axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await?;
    Ok(())
}
