//! Negotiating each side by itself, and what is translated in between.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

fn modern_only() -> Value {
    json!({ "legacy": "none", "probe": "modern" })
}

async fn meta_seen_by_server(client: &Client) -> Value {
    let response =
        client.request("tools/call", json!({ "name": "p__echo", "_meta": { "custom": 1 } })).await;
    serde_json::from_str::<Value>(text(&response)).unwrap()["_meta"].take()
}

#[tokio::test]
async fn each_legacy_revision_is_echoed_and_an_unknown_one_gets_the_newest() {
    let sandbox = Sandbox::with_puppet(modern_only(), "");
    for (asked, agreed) in [
        ("2024-11-05", "2024-11-05"),
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("1999-01-01", LEGACY),
    ] {
        let client = sandbox.stdio(asked).await;
        assert_eq!(client.greeting["protocolVersion"], agreed);
        assert_eq!(client.ask("p__count").await, "1");
    }
}

#[tokio::test]
async fn a_server_with_both_eras_is_spoken_to_in_the_callers_unless_it_is_pinned() {
    for (revision, pin, is_modern) in [
        (LEGACY, "", false),
        (MODERN, "", true),
        (LEGACY, "protocol = '2026-07-28'", true),
        (MODERN, "protocol = '2025-03-26'", false),
    ] {
        let sandbox = Sandbox::with_puppet(json!({ "probe": "modern" }), pin);
        let client = sandbox
            .stdio(Options::offering(revision, json!({ "elicitation": {}, "roots": {} })))
            .await;
        let meta = meta_seen_by_server(&client).await;
        if is_modern {
            assert_eq!(meta["io.modelcontextprotocol/protocolVersion"], MODERN);
            assert_eq!(
                meta["io.modelcontextprotocol/clientCapabilities"],
                json!({ "elicitation": {} })
            );
        } else {
            assert_eq!(meta, json!({ "custom": 1 }));
            let handshake = &sandbox.received("p", "initialize")[0];
            assert_eq!(
                handshake["protocolVersion"],
                if pin.is_empty() { LEGACY } else { "2025-03-26" }
            );
            assert_eq!(handshake["capabilities"], json!({ "elicitation": { "form": {} } }));
        }
    }
}

#[tokio::test]
async fn a_failed_probe_falls_back_and_is_remembered() {
    let trials = ["invalid", "silence", "empty", "exit"].map(async |probe| {
        let sandbox = Sandbox::with_puppet(json!({ "probe": probe }), "");
        for _ in 0..2 {
            assert_eq!(sandbox.stdio(MODERN).await.ask("p__count").await, "1", "{probe}");
        }
        assert_eq!(sandbox.received("p", "server/discover").len(), 1, "{probe}");
    });
    futures_util::future::join_all(trials).await;
}

#[tokio::test]
async fn a_remote_server_that_fails_the_probe_is_remembered_too() {
    // Over HTTP the puppet's silence is a stream that ends with nothing in it.
    for probe in ["invalid", "silence", "empty"] {
        let sandbox = Sandbox::new();
        let remote = sandbox.remote_puppet("p", json!({ "probe": probe }), 0).await;
        sandbox.configure(&format!("servers.p.url = '{}'", remote.url("/mcp")));
        for count in ["1", "2"] {
            assert_eq!(sandbox.stdio(MODERN).await.ask("p__count").await, count);
        }
        assert_eq!(sandbox.received("p", "server/discover").len(), 1, "{probe}");
    }
}

#[tokio::test]
async fn an_old_child_is_never_probed() {
    let sandbox = Sandbox::with_puppet(json!({ "legacy": "2025-03-26", "probe": "exit" }), "");
    for _ in 0..2 {
        assert_eq!(sandbox.stdio(MODERN).await.ask("p__count").await, "1");
    }
    assert_eq!((sandbox.received("p", "server/discover").len(), sandbox.starts("p").len()), (0, 2));
}

#[tokio::test]
async fn modern_results_are_labelled_and_legacy_ones_are_not() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(MODERN).await;
    for (method, params) in [
        ("server/discover", json!({})),
        ("tools/list", json!({})),
        ("resources/read", json!({ "uri": "p+memo:x" })),
    ] {
        let result = &client.request(method, params).await["result"];
        assert_eq!(
            [&result["resultType"], &result["ttlMs"], &result["cacheScope"]],
            [&json!("complete"), &json!(0), &json!("private")]
        );
        assert_eq!(result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "mcpbay");
    }
    for removed in ["ping", "initialize", "logging/setLevel", "resources/subscribe"] {
        assert_eq!(client.request(removed, json!({})).await["error"]["code"], -32601);
    }

    let sandbox = Sandbox::with_puppet(modern_only(), "");
    let result = json!({ "resultType": "complete", "content": [], "_meta": { "io.modelcontextprotocol/serverInfo": {} } });
    assert_eq!(
        sandbox.stdio(LEGACY).await.call("p__raw", json!({ "result": result.to_string() })).await["result"],
        json!({ "content": [] })
    );
}

#[tokio::test]
async fn older_clients_get_what_they_lack_as_text() {
    let listy = json!({ "name": "raw", "inputSchema": { "type": "object" }, "outputSchema": { "type": "array" } });
    let sandbox = Sandbox::with_puppet(
        json!({ "legacy": "none", "probe": "modern", "tools": [listy.to_string()] }),
        "",
    );
    let blocks = json!([{ "type": "audio", "data": "AA==", "mimeType": "audio/wav" }, { "type": "resource_link", "name": "n", "uri": "memo:x" }]);
    for (revision, types) in [
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ] {
        let client = sandbox.stdio(revision).await;
        let returning = async |result: Value| {
            client.call("p__raw", json!({ "result": result.to_string() })).await["result"].take()
        };
        let content = &returning(json!({ "content": blocks })).await["content"];
        assert_eq!(column(content, "type"), types);
        assert_contains(&content[1], "p+memo:x");
        assert_eq!(
            returning(json!({ "content": [], "structuredContent": [1] })).await,
            json!({ "content": [{ "type": "text", "text": "[1]" }] })
        );
        assert_eq!(
            client.request("tools/list", json!({})).await["result"]["tools"][0].get("outputSchema"),
            None
        );
    }
    assert_eq!(
        sandbox.stdio(MODERN).await.request("tools/list", json!({})).await["result"]["tools"][0]["outputSchema"]
            ["type"],
        "array"
    );
}

#[tokio::test]
async fn batches_belong_to_2025_03_26_and_each_member_is_checked() {
    let sandbox = Sandbox::with_puppet(json!({}), "deny = ['crash']");
    let endpoint = sandbox.http().await;
    let call = |id, name| json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": name } });
    let batch = json!([call(101, "p__pid"), call(102, "p__crash"), { "jsonrpc": "2.0", "method": "notifications/initialized" }, 7]);
    for client in [sandbox.stdio("2025-03-26").await, endpoint.client("2025-03-26").await] {
        client.send(&batch).await;
        let responses = client.event().await;
        let summary: Vec<_> = responses
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["id"], one["error"]["code"]]))
            .collect();
        assert_eq!(summary, [json!([101, null]), json!([102, -32602]), json!([null, -32600])]);
    }
    for client in [
        sandbox.stdio("2025-06-18").await,
        endpoint.client(LEGACY).await,
        endpoint.client(MODERN).await,
    ] {
        client.send(&batch).await;
        assert_eq!(client.event().await["error"]["code"], -32600);
    }
    assert_eq!(sandbox.received("p", "tools/call").len(), 2);
}

#[tokio::test]
async fn a_malformed_message_gets_its_error_and_the_connection_lives_on() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let endpoint = sandbox.http().await;
    let (piped, posting) = (sandbox.stdio(LEGACY).await, endpoint.client(LEGACY).await);
    for (message, id, code) in [
        ("not json", json!(null), -32700),
        (r#"{"jsonrpc":"2.0","id":"a","method":"ping""#, json!("a"), -32700),
        ("{\"jsonrpc\":\"2.0\",\"id\":\"b\",\"method\":\"pi\tng\"}", json!("b"), -32700),
        ("[]", json!(null), -32600),
        ("42", json!(null), -32600),
        (r#"{"id":"c","method":"ping"}"#, json!("c"), -32600),
        (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, json!(null), -32600),
        (r#"{"jsonrpc":"2.0","id":"d","method":7}"#, json!("d"), -32600),
        (r#"{"jsonrpc":"2.0","id":"e","method":"ping","params":[]}"#, json!("e"), -32600),
        (r#"{"jsonrpc":"2.0","id":"f","method":"ping","method":"tools/list"}"#, json!("f"), -32600),
    ] {
        piped.send(message).await;
        let response = posting.http_request(Method::POST).body(message).send().await.unwrap();
        assert_eq!(response.status(), 400, "{message}");
        for error in
            [piped.event().await, serde_json::from_str(&response.text().await.unwrap()).unwrap()]
        {
            assert_eq!((&error["id"], &error["error"]["code"]), (&id, &json!(code)), "{message}");
        }
    }
    for client in [piped, posting] {
        assert_eq!(client.request("no/such", json!({})).await["error"]["code"], -32601);
        assert_eq!(
            client.request("tools/call", json!({ "name": 5 })).await["error"]["code"],
            -32602
        );
        assert_eq!(client.ask("p__count").await, "1");
    }
}

#[tokio::test]
async fn modern_headers_are_checked_against_the_public_name_and_rebuilt_for_the_server() {
    let sandbox = Sandbox::new();
    let annotated = |name, kind| {
        json!({ "name": name, "inputSchema": { "type": "object", "properties": { "city": { "type": kind, "x-mcp-header": "City" } } } }).to_string()
    };
    let script = json!({ "legacy": "none", "probe": "modern", "tools": [annotated("headers", "string"), annotated("invalid", "array")] });
    let remote = sandbox.remote_puppet("p", script, 0).await;
    sandbox.configure(&format!("servers.p.url = '{}'", remote.url("/mcp")));
    let encoded = "=?base64?5YyX5Lqs?=";
    let sent_on = |response: &Value| {
        let headers: Value = serde_json::from_str(text(response)).unwrap();
        assert_eq!(
            [&headers["mcp-method"], &headers["mcp-name"], &headers["mcp-param-city"]],
            ["tools/call", "headers", encoded]
        );
    };

    let legacy = sandbox.stdio(LEGACY).await;
    assert_eq!(legacy.tools().await, ["p__headers"]);
    sent_on(&legacy.call("p__headers", json!({ "city": "北京" })).await);

    let endpoint = sandbox.http().await;
    let modern = endpoint.client(MODERN).await;
    let call = modern
        .compose("tools/call", json!({ "name": "p__headers", "arguments": { "city": "北京" } }));
    for (name, city, status) in [
        ("p__headers", Some(encoded), 200),
        ("headers", Some(encoded), 400),
        ("p__headers", Some("Paris"), 400),
        ("p__headers", None, 400),
    ] {
        let request = modern
            .http_request(Method::POST)
            .header("mcp-method", "tools/call")
            .header("mcp-name", name);
        let response = city
            .iter()
            .fold(request, |request, city| request.header("mcp-param-city", *city))
            .body(call.to_string())
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), status);
        let response: Value = serde_json::from_str(&response.text().await.unwrap()).unwrap();
        if status == 200 {
            sent_on(&response)
        } else {
            assert_eq!(response["error"]["code"], -32020)
        }
    }
}

#[tokio::test]
async fn a_legacy_servers_result_is_final_whatever_it_calls_itself() {
    let sandbox = Sandbox::with_puppet(json!({ "legacy": "2025-06-18" }), "");
    for (revision, kind) in [(LEGACY, "input_required"), (MODERN, "complete")] {
        let result = json!({ "result": r#"{"content":[],"resultType":"input_required"}"# });
        assert_eq!(
            sandbox.stdio(revision).await.call("p__raw", result).await["result"]["resultType"],
            kind
        );
    }
    assert_eq!(sandbox.received("p", "tools/call").len(), 2);
}

#[tokio::test]
async fn a_remote_server_that_stumbles_over_the_probe_gets_the_handshake() {
    let sandbox = Sandbox::new();
    let remote = sandbox.remote_puppet("p", json!({ "probe": "crash" }), 0).await;
    sandbox.configure(&format!("servers.p.url = '{}'", remote.url("/mcp")));
    assert_eq!(sandbox.stdio(MODERN).await.ask("p__count").await, "1");
}
