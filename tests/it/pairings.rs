//! Each era and transport of client with each of server, with rmcp at both ends.

use futures_util::future::join_all;
use rmcp::{
    ClientHandler, ClientLifecycleMode, ClientServiceExt, ErrorData, RoleClient,
    model::*,
    service::{NotificationContext, PeerRequestOptions, RequestContext},
    transport::{
        StreamableHttpClientTransport, TokioChildProcess,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::json;
use tokio::{sync::mpsc, time::timeout};

use crate::support::*;

struct Host(mpsc::UnboundedSender<f64>);

impl ClientHandler for Host {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.capabilities.elicitation =
            Some(ElicitationCapability::new().with_form(FormElicitationCapability::new()));
        info
    }

    async fn on_progress(
        &self,
        report: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        self.0.send(report.progress).unwrap();
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(serde_json::from_value(json!({ "action": "accept", "content": { "name": "访客" } }))
            .unwrap())
    }
}

#[tokio::test]
async fn a_call_progress_cancellation_and_a_question_cross_every_pairing() {
    let sides = [(LEGACY, "stdio"), (LEGACY, "http"), (MODERN, "stdio"), (MODERN, "http")];
    for client in sides {
        join_all(sides.map(async |server| {
            timeout(HANG_TIMEOUT, exercise(client, server))
                .await
                .unwrap_or_else(|_| panic!("{client:?} with {server:?} hung"))
        }))
        .await;
    }
}

async fn exercise(
    (client_era, client_transport): (&str, &str),
    (server_era, server_transport): (&str, &str),
) {
    let (sandbox, script) = (Sandbox::new(), json!({ "sdk": true }));
    let remote = sandbox.remote_puppet("p", script.clone(), 0).await;
    let server = if server_transport == "http" {
        format!("[servers.p]\nurl = '{}'\n", remote.url("/mcp"))
    } else {
        sandbox.puppet("p", script)
    };
    sandbox.configure(&format!("{server}protocol = '{server_era}'"));

    let (reports, mut progress) = mpsc::unbounded_channel();
    let lifecycle = match client_era {
        MODERN => ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        },
        _ => ClientLifecycleMode::Initialize,
    };
    let endpoint = sandbox.http().await;
    let client = if client_transport == "http" {
        let config = StreamableHttpClientTransportConfig::with_uri(endpoint.url("/mcp"));
        Host(reports)
            .serve_with_lifecycle(
                StreamableHttpClientTransport::with_client(Client::plain_http(), config),
                lifecycle,
            )
            .await
    } else {
        let (transport, _) = TokioChildProcess::builder(sandbox.command(&["serve"]))
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        Host(reports).serve_with_lifecycle(transport, lifecycle).await
    };
    let client = client.unwrap();
    let call = async |name| {
        client.call_tool(CallToolRequestParams::new(name)).await.unwrap().content[0]
            .as_text()
            .unwrap()
            .text
            .clone()
    };

    assert_eq!(call("p__era").await, if server_era == MODERN { "modern" } else { "legacy" });
    assert_eq!(call("p__ask").await, "访客");
    assert_eq!(sandbox.received("p", "answered").len(), 1);

    let waiting =
        ClientRequest::CallToolRequest(CallToolRequest::new(CallToolRequestParams::new("p__wait")));
    let waiting =
        client.send_cancellable_request(waiting, PeerRequestOptions::default()).await.unwrap();
    assert_eq!(progress.recv().await, Some(42.0));
    waiting.cancel(None).await.unwrap();
    sandbox.until_received("p", "cancelled", 1).await;
}
