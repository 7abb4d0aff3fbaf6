//! What is recorded, and what is kept out.

use super::*;

#[tokio::test]
async fn each_kind_of_call_is_recorded_with_its_outcome() {
    let sandbox = sandbox("deny = ['pid']");
    let client = sandbox.stdio(LEGACY).await;
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let meta = json!({ "traceparent": format!("00-{trace}-b7ad6b7169203331-01") });
    let params = json!({ "name": "p__count", "arguments": { "a": 1 }, "_meta": meta });
    client.request("tools/call", params).await;
    client.call("p__raw", tool_error("no such city")).await;
    client.call("p__fail", json!({ "code": -32000, "message": "it broke" })).await;
    client.call("p__pid", json!({})).await;
    client.request("prompts/get", json!({ "name": "p__greet" })).await;
    let resources = client.request("resources/list", json!({})).await;
    let uri = &resources["result"]["resources"][0]["uri"];
    client.request("resources/read", json!({ "uri": uri })).await;

    let slow = json!({ "name": "p__sleep", "arguments": { "ms": 600_000 } });
    let slow = client.compose("tools/call", slow);
    client.send(&slow).await;
    sandbox.until_received("p", "tools/call", 4).await;
    assert_eq!(sandbox.audited(&["--limit", "1"]).await[0]["outcome"], "running");
    client.notify("notifications/cancelled", json!({ "requestId": slow["id"] })).await;
    client.close().await;
    sandbox.configure(&(sandbox.puppet("p", json!({})) + "timeout = 0.05"));
    sandbox.run(&["call", "p__sleep", r#"{"ms": 600000}"#]).await;

    let calls = sandbox.audited(&[]).await;
    let outcomes = ["ok", "tool_error", "error", "denied", "ok", "ok", "cancelled", "timeout"];
    assert_eq!(column(&calls, "outcome"), outcomes);
    let expected = json!({
        "user": "local", "client": "test", "server": "p", "method": "tools/call", "tool": "p__count",
        "arguments": { "a": 1 }, "bytes_in": 7, "trace_id": trace, "result": null,
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&calls[0][field], value, "{field}");
    }
    assert_eq!([&calls[1]["error"], &calls[2]["error"]], ["no such city", "it broke"]);
    assert_eq!([&calls[4]["method"], &calls[5]["method"]], ["prompts/get", "resources/read"]);
    assert_eq!(&calls[5]["tool"], uri);
    assert!(calls[7]["duration_us"].as_u64().unwrap() >= 50_000);
}

#[tokio::test]
async fn a_call_that_asks_a_question_is_unfinished_until_it_is_answered() {
    let sandbox = Sandbox::with_puppet(json!({ "probe": "modern" }), "");
    let client = sandbox.stdio(Options::offering(MODERN, json!({ "elicitation": {} }))).await;
    let mut params = json!({ "name": "p__ask", "arguments": { "text": "Sure?" } });
    let asked = client.request("tools/call", params.clone()).await;
    assert_eq!(column(&sandbox.audited(&[]).await, "outcome"), ["paused"]);

    params["requestState"] = asked["result"]["requestState"].clone();
    params["inputResponses"] = json!({ "q": { "action": "accept", "content": {} } });
    assert_contains(text(&client.request("tools/call", params).await), "accept");
    assert_eq!(column(&sandbox.audited(&[]).await, "outcome"), ["ok"]);
}

#[tokio::test]
async fn ten_megabytes_each_way_leave_small_records() {
    let sandbox = sandbox("[audit]\nresults = true");
    let endpoint = sandbox.http().await;
    let large = "x".repeat(10_000_000);
    let reply = endpoint.client(LEGACY).await.call("p__sleep", json!({ "text": large })).await;
    assert!(text(&reply) == large);

    let call = &sandbox.audited(&[]).await[0];
    assert_eq!(call["bytes_in"], 10_000_011);
    assert!(call["bytes_out"].as_u64().unwrap() > 10_000_000);
    assert_contains(&call["arguments"]["text"], "xxx…");
    assert_contains(&call["result"]["content"][0]["text"], "xxx…");
    assert!(fs::metadata(&sandbox.segments()[0]).unwrap().len() < 10_000);
}

#[tokio::test]
async fn planted_secrets_are_relayed_but_reach_neither_the_state_folder_nor_stderr() {
    let mut sandbox =
        sandbox("env = { API_KEY = '${THE_KEY}' }\n[audit]\nresults = true\nredact = ['EMP-\\w+']");
    sandbox.env("THE_KEY", "known-PLANTED-value");
    sandbox.env("MCPBAY_LOG", "trace");
    let client = sandbox.stdio(LEGACY).await;
    let nested = json!({ "a": [{ "password": "PLANTED" }] });
    assert_contains(text(&client.call("p__echo", nested).await), "PLANTED");
    assert_contains(client.ask("p__env").await, "PLANTED");
    for secret in [
        "known-PLANTED-value",
        "ghp_PLANTED0123456789abcdefghijklmnopqrs",
        "postgres://app:PLANTED@db/main",
        "https://example.com/?token=PLANTED",
        "EMP-PLANTED",
    ] {
        assert_eq!(text(&client.call("p__sleep", json!({ "text": secret })).await), secret);
        client.call("p__raw", tool_error(secret)).await;
        client.call("p__fail", json!({ "code": 1, "message": secret })).await;
        client.call(secret, json!({ secret: 1 })).await;
        client.request("resources/read", json!({ "uri": secret })).await;
    }
    client.close().await;

    assert_eq!(column(&sandbox.audited(&[]).await, "id").len(), 27);
    for file in files_under(sandbox.path("state")).into_iter().chain([sandbox.path("logs/stderr")])
    {
        let contents = fs::read(&file).unwrap();
        assert_eq!(memchr::memmem::find(&contents, b"PLANTED"), None, "{}", file.display());
    }
}

#[tokio::test]
async fn a_reload_is_recorded_and_changes_what_is() {
    let sandbox = sandbox("");
    let client = sandbox.stdio(LEGACY).await;
    client.call("p__count", json!({ "a": 1 })).await;
    sandbox.configure(&(sandbox.puppet("p", json!({})) + "[audit]\narguments = false"));
    sandbox.until_logged("the config was reloaded").await;
    client.call("p__count", json!({ "a": 2 })).await;

    let calls = sandbox.audited(&[]).await;
    assert_eq!(
        [&calls[0]["arguments"], &calls[1]["arguments"]],
        [&json!({ "a": 1 }), &Value::Null]
    );
    assert_eq!(calls[1]["bytes_in"], 7);
    assert_eq!(sandbox.audited(&["--events"]).await[0]["event"], "reload");
}
