//! What must not leave the gateway: spans that were turned off, and secrets in a broken config.

use serde_json::json;
use tokio::net::TcpListener;

use crate::support::*;

#[tokio::test]
async fn opentelemetrys_switches_turn_spans_off() {
    let collector = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", collector.local_addr().unwrap());
    for (name, value, is_on) in [
        ("OTEL_SDK_DISABLED", "TRUE", false),
        ("OTEL_SDK_DISABLED", "1", true),
        ("OTEL_TRACES_EXPORTER", "None", false),
        ("OTEL_TRACES_EXPORTER", "console", false),
        ("OTEL_TRACES_EXPORTER", "console, otlp", true),
        ("OTEL_TRACES_EXPORTER", "", true),
    ] {
        let mut sandbox = Sandbox::with_puppet(json!({}), "");
        sandbox.env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint);
        sandbox.env(name, value);
        // A server is told the span of its call, if there is one.
        let seen = sandbox.stdio(LEGACY).await.ask("p__echo").await;
        assert_eq!(seen.contains("traceparent"), is_on, "{name}={value}");
    }
}

#[tokio::test]
async fn a_slip_in_the_config_shows_no_secret_of_its_line() {
    const SECRET: &str = "sample73915secret";
    let sandbox = Sandbox::new();
    let _client = sandbox.stdio(LEGACY).await;
    let slips = [
        "headers = 'X-Key: §'",
        "headers = { X-Key = § }",
        "headers = { 'X-Key: §' }",
        "headers = { 'X-Key: §' = '' }",
        "'Bearer §' = 1",
        "§ = ''",
        "transport = '§'",
        "oauth = { client_secret = ['§'] }",
    ];
    for (before, slip) in slips.into_iter().enumerate() {
        let slip = slip.replace('§', SECRET);
        sandbox.configure(&format!(
            "[servers.r]\nurl = 'http://127.0.0.1:1'\nenabled = false\n{slip}\n"
        ));
        let is_refused =
            async || (sandbox.stderr().matches("cannot be used").count() > before).then_some(());
        eventually(&slip, is_refused).await;
    }
    sandbox.configure("");
    let events = sandbox.audit(&["--events", "--json"]).await;
    assert_contains(&events, "reload_failed");
    assert!(!(events + &sandbox.stderr()).contains(SECRET));
}
