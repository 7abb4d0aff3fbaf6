//! A well-behaved server on rmcp, which shares no code with the gateway's relay.

use std::sync::Arc;

use rmcp::{
    RoleServer, ServerHandler, ServiceExt,
    handler::server::tool::InputResponses,
    model::*,
    service::RequestContext,
    tool, tool_handler, tool_router,
    transport::{
        StreamableHttpService, streamable_http_server::session::local::LocalSessionManager,
    },
};
use serde_json::json;
use tokio::net::TcpListener;

use crate::server::Server;

type Context = RequestContext<RoleServer>;

#[derive(Clone)]
struct Sdk(Arc<Server>);

pub async fn serve(server: Arc<Server>, listener: Option<TcpListener>) {
    let sdk = Sdk(server);
    let Some(listener) = listener else {
        sdk.serve(rmcp::transport::stdio()).await.unwrap().waiting().await.unwrap();
        std::process::exit(0);
    };
    let service = StreamableHttpService::new(
        move || Ok(sdk.clone()),
        Arc::new(LocalSessionManager::default()),
        Default::default(),
    );
    axum::serve(listener, axum::Router::new().route_service("/mcp", service)).await.unwrap();
}

#[tool_router]
impl Sdk {
    #[tool]
    fn era(&self, context: Context) -> String {
        if context.meta.protocol_version().is_some() { "modern" } else { "legacy" }.into()
    }

    /// Reports progress, and then waits to be cancelled.
    #[tool]
    async fn wait(&self, context: Context) -> String {
        // Watch for the cancellation first: rmcp drops this future when it comes, which may be
        // before the progress report has been sent.
        let (server, cancellation) = (self.0.clone(), context.ct.clone());
        tokio::spawn(async move {
            cancellation.cancelled().await;
            server.record(json!({ "method": "cancelled" }));
        });
        let progress =
            ProgressNotificationParam::new(context.meta.get_progress_token().unwrap(), 42.0);
        context.peer.notify_progress(progress).await.unwrap();
        std::future::pending().await
    }

    /// Returns the user's answer.
    #[tool]
    async fn ask(
        &self,
        InputResponses(answers): InputResponses,
        context: Context,
    ) -> CallToolResponse {
        let form = json!({ "type": "object", "properties": { "name": { "type": "string" } } });
        let question = json!({ "method": "elicitation/create", "params": { "message": "Who?", "requestedSchema": form } });
        let answer = match answers {
            Some(answers) => json!(answers["name"]),
            None if context.meta.protocol_version().is_some() => {
                let questions = serde_json::from_value(json!({ "name": question })).unwrap();
                return InputRequiredResult::new(Some(questions), None).into();
            }
            None => json!(
                context.peer.send_request(serde_json::from_value(question).unwrap()).await.unwrap()
            ),
        };
        self.0.record(json!({ "method": "answered" }));
        CallToolResult::success(vec![ContentBlock::text(
            answer["content"]["name"].as_str().unwrap(),
        )])
        .into()
    }
}

#[tool_handler]
impl ServerHandler for Sdk {}
