//! Servers behind a URL, and the network on the way to them.

use axum::{Router, http::Uri, response::Redirect, routing::any};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::*;

async fn until_counted(client: &Client) {
    eventually("it recovered", async || {
        (text(&client.call("p__count", json!({})).await) == "1").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_forgotten_session_costs_one_handshake_and_the_call_runs_once() {
    let sandbox = Sandbox::new();
    let remote = sandbox.remote_puppet("p", json!({}), 0).await;
    sandbox.configure(&format!("servers.p.url = '{}'", remote.url("/mcp")));
    let client = sandbox.stdio(LEGACY).await;
    client.ask("p__forget").await;
    let (first, second) = tokio::join!(client.ask("p__count"), client.ask("p__count"));
    assert_eq!(first.parse::<u32>().unwrap() + second.parse::<u32>().unwrap(), 3);
    assert_eq!(sandbox.received("p", "initialize").len(), 2);
}

#[tokio::test]
async fn a_server_that_dies_in_a_call_or_comes_up_late_recovers_by_itself() {
    for path in ["/mcp", "/sse"] {
        let sandbox = Sandbox::new();
        let mut remote = sandbox.remote_puppet("p", json!({}), 0).await;
        remote.process.kill().await.unwrap();
        sandbox.configure(&format!("servers.p.url = '{}?key=planted-secret'", remote.url(path)));
        let client = sandbox.stdio(LEGACY).await;
        assert_eq!(client.tools().await, [] as [&str; 0]);
        assert_contains(
            text(&client.call("p__count", json!({})).await),
            &format!("cannot connect to {}:", remote.origin),
        );

        let _late = sandbox.remote_puppet("p", json!({}), remote.port()).await;
        client.event_of("notifications/tools/list_changed").await;
        assert_eq!(client.call("p__crash", json!({})).await["result"]["isError"], true);
        let _again = sandbox.remote_puppet("p", json!({}), remote.port()).await;
        until_counted(&client).await;
        assert_eq!(
            sandbox
                .received("p", "tools/call")
                .iter()
                .filter(|call| call["name"] == "crash")
                .count(),
            1
        );
        assert!(!sandbox.stderr().contains("planted-secret"));
    }
}

#[tokio::test]
async fn proxies_are_honoured_and_loopback_is_direct() {
    let mut sandbox = Sandbox::new();
    // A request through a proxy names the whole URL, which the puppet serves like any other.
    let (proxy, direct) = (
        sandbox.remote_puppet("proxy", json!({ "tools": ["who"] }), 0).await,
        sandbox.remote_puppet("direct", json!({ "tools": ["who"] }), 0).await,
    );
    sandbox.env("HTTP_PROXY", &proxy.origin);
    sandbox.env("NO_PROXY", "127.0.0.2");
    let child = sandbox.puppet("child", json!({})) + "proxy = 'http://127.0.0.1:9'";
    sandbox.configure(&format!(
        "servers.far.url = 'http://far.invalid/mcp'\nservers.near.url = '{near}'\n\
         servers.own = {{ url = '{near}', proxy = '{}' }}\n{child}",
        proxy.origin,
        near = direct.url("/mcp"),
    ));
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(
        [client.ask("far__who").await, client.ask("near__who").await, client.ask("own__who").await],
        ["proxy:who", "direct:who", "proxy:who"]
    );
    let env: Value = serde_json::from_str(&client.ask("child__env").await).unwrap();
    assert_eq!([&env["HTTPS_PROXY"], &env["NO_PROXY"]], ["http://127.0.0.1:9", "127.0.0.2"]);
}

#[tokio::test]
async fn headers_reach_their_server_and_follow_no_redirect_elsewhere() {
    let sandbox = Sandbox::new();
    let remote = sandbox.remote_puppet("p", json!({}), 0).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mover, target) = (listener.local_addr().unwrap(), remote.origin.clone());
    let redirect = any(async move |uri: Uri| Redirect::temporary(&format!("{target}{uri}")));
    tokio::spawn(axum::serve(listener, Router::new().fallback(redirect)).into_future());
    sandbox.configure(&format!(
        "servers.p = {{ url = '{}', headers.X-Api-Key = 'mine' }}\nservers.moved = {{ url = 'http://{mover}/mcp', headers.X-Api-Key = 'other' }}",
        remote.url("/mcp"),
    ));
    let client = sandbox.stdio(LEGACY).await;
    assert_contains(client.ask("p__headers").await, r#""x-api-key":"mine""#);
    assert_contains(text(&client.call("moved__headers", json!({})).await), "HTTP 307");
    assert_eq!(sandbox.received("p", "initialize").len(), 1);
}

/// Linux only, since macOS and Windows ignore `SSL_CERT_FILE`.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_company_root_certificate_is_trusted_and_a_stranger_is_not() {
    // Another gateway is the server, since it can speak TLS.
    let inner =
        Sandbox::with_puppet(json!({}), "[http]\ntls = { cert = 'cert.pem', key = 'key.pem' }");
    let [company, stranger] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    std::fs::write(inner.path("cert.pem"), company.cert.pem()).unwrap();
    std::fs::write(inner.path("key.pem"), company.signing_key.serialize_pem()).unwrap();
    let server = inner.http().await;
    for (root, expected) in [(stranger, "invalid peer certificate"), (company, "1")] {
        let mut outer = Sandbox::new();
        std::fs::write(outer.path("root.pem"), root.cert.pem()).unwrap();
        outer.env("SSL_CERT_FILE", outer.path("root.pem").to_str().unwrap());
        outer
            .configure(&format!("servers.far = {{ url = '{}', prefix = '' }}", server.url("/mcp")));
        assert_contains(outer.run(&["call", "p__count"]).await.stdout, expected);
    }
    assert_eq!(inner.received("p", "tools/call").len(), 1);
}
