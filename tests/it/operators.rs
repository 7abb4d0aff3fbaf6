//! Health, metrics and JSON logs. `tests/interop` has the Prometheus parser and the OTLP receiver.

use serde_json::{Value, json};

use crate::support::*;

async fn get(url: String, token: &str) -> (u16, String) {
    let request = Client::plain_http().get(url);
    let response = if token.is_empty() { request } else { request.bearer_auth(token.trim()) }
        .send()
        .await
        .unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn metrics_count_outcomes_under_labels_that_no_caller_chooses() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let endpoint = sandbox.http().await;
    let client = endpoint.client(MODERN).await;
    for tool in ["p__pid", "p__pid", "p__fail", "made-up-1", "made-up-2"] {
        client.call(tool, json!({ "code": 1, "message": "" })).await;
    }
    let (_, page) = get(endpoint.url("/metrics"), "").await;
    for counted in [
        r#"server="p",outcome="ok"} 2"#,
        r#"server="p",outcome="error"} 1"#,
        r#"server="",outcome="denied"} 2"#,
    ] {
        assert_contains(&page, &format!("mcpbay_call_duration_seconds_count{{{counted}"));
    }
    assert_contains(&page, r#"mcpbay_instances{server="p",state="running"} 1"#);
    assert!(!page.contains("made-up"));
}

#[tokio::test]
async fn on_a_team_health_is_open_and_metrics_are_for_administrators() {
    let sandbox = Sandbox::new();
    let (member, admin) = (
        sandbox.run(&["user", "add", "member"]).await.stdout,
        sandbox.run(&["user", "add", "scraper", "--admin"]).await.stdout,
    );
    let endpoint = sandbox.http().await;
    for (path, token, status) in [
        ("/healthz", "", 200),
        ("/readyz", "", 200),
        ("/metrics", "", 401),
        ("/metrics", &member, 403),
        ("/metrics", &admin, 200),
    ] {
        assert_eq!(get(endpoint.url(path), token).await.0, status, "{path}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_draining_gateway_is_healthy_and_not_ready() {
    let sandbox = Sandbox::with_puppet(json!({}), "[http]\ndrain = '1h'");
    let endpoint = sandbox.http().await;
    let client = endpoint.client(MODERN).await;
    let probes = async {
        sandbox.until_received("p", "tools/call", 1).await;
        signal(endpoint.pid(), rustix::process::Signal::TERM);
        eventually("it was not ready", async || {
            (get(endpoint.url("/readyz"), "").await.0 == 503).then_some(())
        })
        .await;
        assert_eq!(get(endpoint.url("/healthz"), "").await.0, 200);
    };
    tokio::select! {
        _ = client.call("p__sleep", json!({ "ms": 600_000 })) => panic!("it ended"),
        () = probes => {}
    }
}

#[tokio::test]
async fn every_line_of_a_json_log_is_json() {
    let mut sandbox =
        Sandbox::with_puppet(json!({}), "[servers.broken]\ncommand = 'no-such-program'");
    sandbox.env("MCPBAY_LOG_FORMAT", "json");
    let client = sandbox.stdio(LEGACY).await;
    client.tools().await;
    client.ask("p__noise").await;
    client.close().await;
    let lines: Vec<Value> =
        sandbox.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(
        lines.iter().any(|line| line["tool"] == "p__noise" && line["outcome"] == "ok"),
        "{lines:?}"
    );
}

#[tokio::test]
async fn administrative_changes_are_on_record() {
    let sandbox = Sandbox::new();
    sandbox.run(&["add", "extra", "--", "some-program"]).await;
    sandbox.run(&["remove", "extra"]).await;
    std::fs::write(sandbox.path("value"), "planted-secret").unwrap();
    let value = std::fs::File::open(sandbox.path("value")).unwrap();
    sandbox.command(&["secret", "set", "TOKEN"]).stdin(value).status().await.unwrap();
    sandbox.run(&["secret", "remove", "TOKEN"]).await;
    let events = sandbox.run(&["audit", "--events", "--json"]).await.stdout;
    for event in ["server_added", "server_removed", "secret_set", "secret_removed"] {
        assert_contains(&events, event);
    }
    assert!(!events.contains("planted-secret"));
}
