//! The HTTP endpoint's own rules: who may call, sessions, hanging up and stopping.

use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::support::*;

async fn ping_status(client: &Client, headers: &[(&'static str, &str)]) -> u16 {
    let headers = headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    let request = client
        .http_request(Method::POST)
        .headers(headers)
        .body(client.compose("ping", json!({})).to_string());
    request.send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn web_pages_are_kept_out() {
    let sandbox = Sandbox::new();
    sandbox.configure("http.allowed_origins = ['https://App.example.com/']");
    let endpoint = sandbox.http().await;
    let client = endpoint.client(LEGACY).await;
    for (headers, status) in [
        (&[("origin", &*endpoint.origin)][..], 200),
        (&[("origin", "https://app.example.com")], 200),
        (&[("host", "localhost:1")], 200),
        (&[("origin", "https://evil.example")], 403),
        (&[("origin", "http://localhost:1")], 403),
        (&[("origin", "null")], 403),
        (&[("host", "evil.example"), ("origin", "http://evil.example")], 403),
        (&[("host", "127.0.0.1.evil.example")], 403),
        (&[("content-type", "text/plain")], 415),
    ] {
        assert_eq!(ping_status(&client, headers).await, status, "{headers:?}");
    }
}

#[tokio::test]
async fn a_profile_on_the_command_line_is_the_only_one_served() {
    let sandbox =
        Sandbox::with_puppet(json!({}), "[profiles.narrow]\nallow = ['p__pid']\n[profiles.wide]");
    let endpoint = sandbox.http_with(&["serve", "--http", "0", "--profile", "narrow"]).await;
    assert_eq!(endpoint.client(LEGACY).await.tools().await, ["p__pid"]);
    assert_eq!(
        ping_status(&Client::http(&endpoint.url("/mcp/wide"), MODERN.into()).await, &[]).await,
        404
    );
}

#[tokio::test]
async fn a_session_is_needed_survives_a_restart_and_ends_when_deleted() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let mut endpoint = sandbox.http().await;
    let client = endpoint.client(LEGACY).await;
    assert_eq!(ping_status(&client, &[("mcp-session-id", "made-up")]).await, 404);
    assert_eq!(ping_status(&client, &[("mcp-protocol-version", "1999-01-01")]).await, 400);
    let session = client.session.lock().take();
    assert_eq!(ping_status(&client, &[]).await, 400);
    *client.session.lock() = session;

    endpoint.process.kill().await.unwrap();
    let _restarted = sandbox.http_with(&["serve", "--http", &endpoint.port().to_string()]).await;
    assert_eq!(client.ask("p__count").await, "1");
    let mut stream = client.http_request(Method::GET).send().await.unwrap();
    while !String::from_utf8_lossy(&stream.chunk().await.unwrap().unwrap())
        .contains("tools/list_changed")
    {}
    assert_eq!(client.http_request(Method::DELETE).send().await.unwrap().status(), 200);
    assert_eq!(ping_status(&client, &[]).await, 404);
}

#[tokio::test]
async fn a_session_scoped_child_ends_with_its_abandoned_session() {
    let sandbox =
        Sandbox::with_puppet(json!({}), "scope = 'session'\n[http]\nsession_timeout = '1s'");
    let endpoint = sandbox.http().await;
    let (leaver, stayer) = (endpoint.client(LEGACY).await, endpoint.client(LEGACY).await);
    let (left, stayed) = (leaver.ask("p__pid").await, stayer.ask("p__pid").await);
    assert_ne!(left, stayed);
    drop(leaver);
    until_exited(left.parse().unwrap()).await;
    assert_eq!(stayer.ask("p__pid").await, stayed);
}

#[tokio::test]
async fn hanging_up_cancels_a_modern_call_and_not_a_legacy_one() {
    let sandbox = Sandbox::with_puppet(json!({ "legacy": "2025-06-18" }), "");
    let endpoint = sandbox.http().await;
    for (calls, revision) in [(1, LEGACY), (2, MODERN)] {
        let client = endpoint.client(revision).await;
        tokio::select! {
            _ = client.call("p__sleep", json!({ "ms": 600_000 })) => panic!("it ended"),
            _ = sandbox.until_received("p", "tools/call", calls) => {}
        }
    }
    sandbox.until_received("p", "notifications/cancelled", 1).await;
    endpoint.client(LEGACY).await.ask("p__pid").await;
    assert_eq!(sandbox.received("p", "notifications/cancelled").len(), 1);
}

#[tokio::test]
async fn silent_and_half_sent_connections_expire() {
    let sandbox = Sandbox::new();
    sandbox.configure("http.connection_timeout = '500ms'");
    let endpoint = sandbox.http().await;
    let half_a_body = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{";
    for sent in ["", "POST /mcp HTT", half_a_body] {
        let mut stream = TcpStream::connect(("127.0.0.1", endpoint.port())).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        assert!(timeout(HANG_TIMEOUT, stream.read_to_end(&mut Vec::new())).await.is_ok(), "{sent}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_lets_calls_finish_up_to_the_deadline() {
    let sandbox = Sandbox::with_puppet(json!({}), "[http]\ndrain = '4s'");
    let mut endpoint = sandbox.http().await;
    let (client, old) =
        (endpoint.client(LEGACY).await, Client::http(&endpoint.url("/sse"), LEGACY.into()).await);
    old.send(
        old.compose("tools/call", json!({ "name": "p__sleep", "arguments": { "ms": 600_000 } })),
    )
    .await;
    let stop = async {
        sandbox.until_received("p", "tools/call", 3).await;
        signal(endpoint.pid(), rustix::process::Signal::TERM);
        let readiness = || Client::plain_http().get(endpoint.url("/readyz")).send();
        let is_draining = async || (readiness().await.unwrap().status() == 503).then_some(());
        eventually("it began to drain", is_draining).await;
        sandbox.cue("draining");
    };
    let short = json!({ "until": "draining", "text": "finished" });
    let (first, second, ()) =
        tokio::join!(client.call("p__sleep", short.clone()), old.call("p__sleep", short), stop);
    assert_eq!([text(&first), text(&second)], ["finished"; 2]);
    assert!(timeout(HANG_TIMEOUT, endpoint.process.wait()).await.unwrap().unwrap().success());
    assert!(!is_alive(sandbox.starts("p")[0]));
}
