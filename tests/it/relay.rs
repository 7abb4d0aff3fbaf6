//! What goes in comes out, and to the right caller.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn stdout_holds_only_messages_at_the_most_verbose_level() {
    let mut sandbox =
        Sandbox::with_puppet(json!({}), "[sysmon]\n[servers.broken]\ncommand = 'no-such-program'");
    sandbox.env("MCPBAY_LOG", "trace");
    let client = sandbox.stdio(LEGACY).await;
    client.tools().await;
    client.ask("p__noise").await;
    client.ask("sysmon__get_gateway_status").await;
    sandbox.until_logged(r#"tool="p__noise""#).await;
    assert_contains(sandbox.stderr(), r#"outcome="ok""#);
    assert!(client.events().await.iter().all(|event| event["jsonrpc"] == "2.0"));
}

#[tokio::test]
async fn definitions_and_results_keep_their_bytes() {
    let schema =
        r#"{"type": "object", "x-odd":[1.0, 1e400], "maximum":123456789012345678901234567890}"#;
    let tool = format!(
        r#"{{"invented":{{"a":  null}},"name":"raw","inputSchema":{schema},"_meta":{{"k":"\u00e9"}}}}"#
    );
    let result = r#"{"content":[],"structuredContent":{"n": 123456789012345678901234567890,"s":"\ud800"},"novel":[ ]}"#;
    let sandbox = Sandbox::with_puppet(json!({ "tools": [tool] }), "");
    let remote = sandbox.remote_puppet("r", json!({ "tools": [tool] }), 0).await;
    let old = sandbox.remote_puppet("s", json!({ "tools": [tool] }), 0).await;
    let remotes = format!(
        "[servers.r]\nurl = '{}'\n[servers.s]\nurl = '{}'",
        remote.url("/mcp"),
        old.url("/sse")
    );
    sandbox.configure(&(sandbox.puppet("p", json!({ "tools": [tool] })) + &remotes));
    let endpoint = sandbox.http().await;

    let sse = Client::http(&endpoint.url("/sse"), LEGACY.into()).await;
    for client in [sandbox.stdio(LEGACY).await, endpoint.client(LEGACY).await, sse] {
        let list = client.exchange(client.compose("tools/list", json!({}))).await;
        for name in ["p__raw", "r__raw", "s__raw"] {
            assert_contains(&list, &tool.replace(r#""raw""#, &format!("{name:?}")));
            let call = client
                .compose("tools/call", json!({ "name": name, "arguments": { "result": result } }));
            assert_eq!(
                client.exchange(&call).await,
                format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, call["id"])
            );
        }
    }
}

#[tokio::test]
async fn a_servers_error_passes_unchanged() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let error =
        json!({ "code": 1234, "message": "无法完成", "data": { "why": [1, 2] }, "extra": true });
    assert_eq!(sandbox.stdio(LEGACY).await.call("p__fail", error.clone()).await["error"], error);
}

#[tokio::test]
async fn a_server_keeps_its_state_from_call_to_call_and_client_to_client() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!([client.ask("p__count").await, client.ask("p__count").await], ["1", "2"]);

    let endpoint = sandbox.http().await;
    assert_eq!(endpoint.client(MODERN).await.ask("p__count").await, "1");
    assert_eq!(endpoint.client(MODERN).await.ask("p__count").await, "2");
    assert_eq!(endpoint.client(LEGACY).await.ask("p__count").await, "3");
}

#[tokio::test]
async fn clients_with_the_same_ids_and_tokens_each_get_their_own() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let endpoint = sandbox.http().await;
    let clients = join_all((0..16).map(|n| endpoint.client([LEGACY, MODERN][n % 2]))).await;
    join_all(clients.iter().enumerate().map(async |(n, client)| {
        let (mine, token) = (format!("client {n}"), [json!(0), json!("0")][n / 8].clone());
        let arguments = json!({ "steps": 3, "every": 20, "text": mine });
        let params = json!({ "name": "p__progress", "arguments": arguments, "_meta": { "progressToken": token } });
        let (_, slept) = tokio::join!(client.request("tools/call", params), client.call("p__sleep", json!({ "ms": 160 - 10 * n, "text": mine })));
        assert_eq!(text(&slept), mine);
        let reports: Vec<_> = client.events().await.into_iter().map(|event| event["params"].clone()).collect();
        assert_eq!(reports, [1, 2, 3].map(|step| json!({ "progressToken": token, "progress": step, "message": mine })));
    }))
    .await;
}

#[tokio::test]
async fn ids_come_back_as_they_were_written() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    for id in ["0", "-1", r#""1""#, r#""""#, r#""\u0041""#, "123456789012345678901234567890"] {
        let response = client.exchange(format!(r#"{{"id":{id},"jsonrpc":"2.0","method":"tools/call","params":{{"name":"p__pid"}}}}"#)).await;
        assert!(
            response.starts_with(&format!(r#"{{"jsonrpc":"2.0","id":{id},"result""#)),
            "{response}"
        );
    }
}

#[tokio::test]
async fn a_silent_call_times_out_and_is_cancelled() {
    let sandbox = Sandbox::with_puppet(json!({}), "timeout = '300ms'");
    let response = sandbox.stdio(LEGACY).await.call("p__sleep", json!({ "ms": 600_000 })).await;
    assert_eq!(response["result"]["isError"], true);
    assert_contains(text(&response), "`timeout` (300ms)");
}

#[tokio::test]
async fn progress_for_three_times_the_timeout_keeps_a_call_alive_up_to_the_hard_limit() {
    let sandbox = Sandbox::with_puppet(json!({}), "timeout = '1s'\n[limits]\ncall_time = '6s'");
    let client = sandbox.stdio(LEGACY).await;
    let call = |steps: u32| json!({ "name": "p__progress", "arguments": { "steps": steps, "every": 100 }, "_meta": { "progressToken": steps } });
    let (long, endless) = tokio::join!(
        client.request("tools/call", call(31)),
        client.request("tools/call", call(10_000))
    );
    assert_eq!(text(&long), "done");
    assert_contains(text(&endless), "limits.call_time (6s)");
    sandbox.until_received("p", "notifications/cancelled", 1).await;
}

#[tokio::test]
async fn the_hard_limit_covers_the_wait_for_a_server_that_was_never_listed() {
    let script = json!({ "starts_on_cue": true });
    let sandbox = Sandbox::with_puppet(script, "[limits]\ncall_time = '300ms'");
    let response = sandbox.stdio(LEGACY).await.call("p__pid", json!({})).await;
    assert_contains(text(&response), "did not start within limits.call_time (300ms)");
}

#[tokio::test]
async fn keys_that_a_server_might_read_otherwise_are_refused() {
    let sandbox = Sandbox::with_puppet(json!({}), "deny = ['crash']");
    let client = sandbox.stdio(LEGACY).await;
    let call = async |params: &str| -> Value {
        serde_json::from_str(
            &client
                .exchange(format!(
                    r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{{{params}}}}}"#
                ))
                .await,
        )
        .unwrap()
    };
    for params in [
        r#""name":"crash","name":"p__pid""#,
        r#""name":"p__pid","Name":"crash""#,
        r#""n\u0061me":"crash","name":"p__pid""#,
        r#""name":"p__pid","argumentſ":{}"#,
        r#""name":"p__pid","_meta":{"PROGRESSTOKEN":1}"#,
    ] {
        assert_contains(
            &call(params).await["error"]["message"],
            "repeated, or spelled in another case",
        );
    }
    assert_eq!(sandbox.received("p", "tools/call"), [] as [Value; 0]);
    assert_contains(text(&call(r#""n\u0061me":"p__\u0065cho""#).await), r#""echo""#);
}

#[tokio::test]
async fn line_breaks_between_tokens_never_reach_a_pipe() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let endpoint = sandbox.http().await;
    let client = endpoint.client(LEGACY).await;
    let arguments = json!({ "smuggled": { "jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": { "name": "crash" } } });
    let pretty = format!(
        "{:#}",
        client.compose("tools/call", json!({ "name": "p__echo", "arguments": arguments }))
    );
    let response: Value =
        serde_json::from_str(&client.exchange(pretty.replace('\n', "\r\n")).await).unwrap();
    assert_eq!(serde_json::from_str::<Value>(text(&response)).unwrap()["arguments"], arguments);
    assert_eq!(sandbox.received("p", "tools/call").len(), 1);
}
