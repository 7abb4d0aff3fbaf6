//! Resources, prompts, completions, subscriptions, logs and tasks.

use serde_json::{Value, json};

use crate::support::*;

fn two_servers(rest: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let app = json!({ "name": "show", "inputSchema": { "type": "object" }, "_meta": { "ui": { "resourceUri": "ui://panel" } } });
    let script = |name: &str| {
        let resources = ["memo:notes", "ui://panel", &format!("memo:only-{name}")];
        json!({ "tools": ["raw", "touch", app.to_string()], "prompts": ["greet"], "resources": resources, "templates": ["file:///{path}"] })
    };
    sandbox.configure(&(["a", "b"].map(|name| sandbox.puppet(name, script(name))).concat() + rest));
    sandbox
}

async fn read(client: &Client, uri: &str) -> Value {
    let mut response = client.request("resources/read", json!({ "uri": uri })).await;
    response
        .get_mut("error")
        .map(Value::take)
        .unwrap_or_else(|| response["result"]["contents"][0].take())
}

#[tokio::test]
async fn two_servers_with_the_same_uris_can_both_be_read() {
    let sandbox = two_servers("");
    for revision in [LEGACY, MODERN] {
        let client = sandbox.stdio(revision).await;
        for (uri, text) in [
            ("a+memo:notes", "a:memo:notes"),
            ("b+memo:notes", "b:memo:notes"),
            ("ui://a/panel", "a:ui://panel"),
            ("ui://b/panel", "b:ui://panel"),
            ("b+file:///x/y", "b:file:///x/y"),
            ("memo:only-b", "b:memo:only-b"),
        ] {
            assert_eq!(read(&client, uri).await, json!({ "uri": uri, "text": text }));
        }
        let listed = async |method, key, member| {
            column(&client.request(method, json!({})).await["result"][key], member)
        };
        assert_eq!(
            listed("resources/list", "resources", "uri").await[..4],
            ["a+memo:notes", "ui://a/panel", "a+memo:only-a", "b+memo:notes"]
        );
        assert_eq!(
            listed("resources/templates/list", "resourceTemplates", "uriTemplate").await,
            ["a+file:///{path}", "b+file:///{path}"]
        );
        assert_eq!(
            client.request("tools/list", json!({})).await["result"]["tools"][5]["_meta"]["ui"]["resourceUri"],
            "ui://b/panel"
        );

        let not_found = if revision == MODERN { -32602 } else { -32002 };
        for uri in ["memo:notes", "a+memo:missing"] {
            let error = read(&client, uri).await;
            assert_eq!((&error["code"], &error["data"]["uri"]), (&json!(not_found), &json!(uri)));
        }
    }
}

#[tokio::test]
async fn links_in_results_can_be_read_back() {
    let sandbox = two_servers("");
    let client = sandbox.stdio(LEGACY).await;
    let content = json!([
        { "type": "resource_link", "name": "n", "uri": "memo:unlisted" },
        { "type": "resource_link", "name": "n", "uri": "https://example.com/page" },
        { "type": "resource", "resource": { "uri": "memo:inside", "text": "memo:inside" } },
    ]);
    let response =
        client.call("b__raw", json!({ "result": json!({ "content": content }).to_string() })).await;
    let content = &response["result"]["content"];
    assert_eq!(content[2]["resource"], json!({ "uri": "b+memo:inside", "text": "memo:inside" }));
    assert_eq!(content[1]["uri"], "https://example.com/page");
    assert_eq!(read(&client, content[0]["uri"].as_str().unwrap()).await["text"], "b:memo:unlisted");
    client.tools().await;
    assert_eq!(
        read(&client, "https://example.com/page").await["text"],
        "b:https://example.com/page"
    );

    let prompt = client.request("prompts/get", json!({ "name": "a__greet" })).await;
    assert_eq!(
        prompt["result"]["messages"][0]["content"],
        json!({ "type": "resource_link", "name": "greet", "uri": "a+memo:from-prompt" })
    );
}

#[tokio::test]
async fn completions_reach_the_owner_under_its_own_names() {
    let sandbox = two_servers("");
    let client = sandbox.stdio(MODERN).await;
    for (kind, key, exposed, original) in [
        ("ref/prompt", "name", "b__greet", "greet"),
        ("ref/resource", "uri", "b+file:///{path}", "file:///{path}"),
    ] {
        let params = json!({ "ref": { "type": kind, key: exposed }, "argument": { "name": "x", "value": "" } });
        let response = client.request("completion/complete", params).await;
        assert_eq!(
            response["result"]["completion"]["values"][0],
            json!({ "type": kind, key: original }).to_string()
        );
    }
    assert_eq!(
        (
            sandbox.received("a", "completion/complete").len(),
            sandbox.received("b", "completion/complete").len()
        ),
        (0, 2)
    );
}

#[tokio::test]
async fn resources_are_no_way_round_a_profile() {
    let sandbox = two_servers(
        "[profiles.default]\nallow = ['a__show', 'b__raw']\n[profiles.granted]\nallow = []\nresources = ['b']",
    );
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(
        column(&client.request("resources/list", json!({})).await["result"]["resources"], "uri"),
        ["ui://a/panel"]
    );
    assert_eq!(read(&client, "ui://a/panel").await["text"], "a:ui://panel");
    assert_eq!(client.ask("show").await, "a:show", "an app calls tools by their own names");
    for uri in ["a+memo:notes", "memo:only-a", "ui://b/panel", "b+file:///x"] {
        assert_eq!(read(&client, uri).await["code"], -32002);
        assert_eq!(
            client.request("resources/subscribe", json!({ "uri": uri })).await["error"]["code"],
            -32002
        );
    }
    assert_eq!(
        client.request("prompts/get", json!({ "name": "a__greet" })).await["error"]["code"],
        -32602
    );
    let hidden = json!({ "ref": { "type": "ref/prompt", "name": "a__greet" } });
    assert_eq!(client.request("completion/complete", hidden).await["error"]["code"], -32602);

    let granted =
        Client::stdio(sandbox.command(&["serve", "--profile", "granted"]), LEGACY.into()).await;
    assert_eq!(read(&granted, "b+memo:notes").await["text"], "b:memo:notes");
}

#[tokio::test]
async fn a_subscription_is_shared_renewed_after_a_crash_and_ended_with_its_last_client() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let endpoint = sandbox.http().await;
    let (legacy, modern, bystander) = (
        endpoint.client(LEGACY).await,
        endpoint.client(MODERN).await,
        endpoint.client(LEGACY).await,
    );
    // Once it is known to have one era only, both clients get the same instance.
    sandbox.puppet("p", json!({ "legacy": "2025-06-18" }));
    let uri = json!({ "uri": "p+memo:dir" });
    assert_eq!(legacy.request("resources/subscribe", uri.clone()).await["result"], json!({}));

    let mut listen = modern.compose(
        "subscriptions/listen",
        json!({ "notifications": { "resourceSubscriptions": ["p+memo:dir", "q+nothing"] } }),
    );
    listen["id"] = "mine".into();
    let scene = async {
        let ack = modern.event().await;
        assert_eq!(ack["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], "mine");
        assert_eq!(ack["params"]["notifications"]["resourceSubscriptions"][0], "p+memo:dir");

        legacy.call("p__crash", json!({})).await;
        let subscribed_twice = async || {
            Some(()).filter(|()| {
                sandbox
                    .received("p", "resources/subscribe")
                    .iter()
                    .filter(|params| params["uri"] == "memo:dir")
                    .count()
                    == 2
            })
        };
        eventually("it was renewed", subscribed_twice).await;
        for touched in ["memo:directory", "memo:dir/file"] {
            legacy.call("p__touch", json!({ "uri": touched })).await;
        }
        assert_eq!(
            legacy.event_of("notifications/resources/updated").await["params"],
            json!({ "uri": "p+memo:dir/file" })
        );
        let tagged = json!({ "uri": "p+memo:dir/file", "_meta": { "io.modelcontextprotocol/subscriptionId": "mine" } });
        assert_eq!(modern.event().await["params"], tagged);
        legacy.request("resources/unsubscribe", uri).await;
        assert_eq!(sandbox.received("p", "resources/unsubscribe").len(), 0);
    };
    tokio::select! {
        () = modern.send(listen) => panic!("the stream ended"),
        () = scene => {}
    }
    sandbox.until_received("p", "resources/unsubscribe", 1).await;
    assert_eq!(bystander.events().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_legacy_client_can_subscribe_to_a_modern_server() {
    let sandbox = Sandbox::with_puppet(json!({ "legacy": "none", "probe": "modern" }), "");
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(
        client.request("resources/subscribe", json!({ "uri": "p+memo:x" })).await["result"],
        json!({})
    );
    client.call("p__touch", json!({ "uri": "memo:x" })).await;
    assert_eq!(client.event().await["params"], json!({ "uri": "p+memo:x" }));
}

#[tokio::test]
async fn logs_follow_the_level_that_each_client_asked_for() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let levels = async |client: &Client, meta: Value| {
        client
            .request("tools/call", json!({ "name": "p__log", "arguments": {}, "_meta": meta }))
            .await;
        client.events().await.iter().map(|log| log["params"]["level"].clone()).collect::<Vec<_>>()
    };
    let legacy = sandbox.stdio(LEGACY).await;
    assert_eq!(levels(&legacy, json!({})).await, ["debug", "error"]);
    legacy.request("logging/setLevel", json!({ "level": "warning" })).await;
    assert_eq!(levels(&legacy, json!({})).await, ["error"]);
    assert_eq!(sandbox.received("p", "logging/setLevel"), [json!({ "level": "warning" })]);

    let modern = sandbox.stdio(MODERN).await;
    assert_eq!(levels(&modern, json!({})).await, [] as [&str; 0]);
    assert_eq!(
        levels(&modern, json!({ "io.modelcontextprotocol/logLevel": "info" })).await,
        ["error"]
    );
}

#[tokio::test]
async fn a_task_is_followed_under_a_sealed_id() {
    let sandbox = Sandbox::with_puppet(json!({ "legacy": "none", "probe": "modern" }), "");
    let endpoint = sandbox.http().await;
    let client = endpoint
        .client(Options::offering(
            MODERN,
            json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } }),
        ))
        .await;
    let task = json!({ "resultType": "task", "taskId": "t1", "status": "working" });
    let id = client.call("p__raw", json!({ "result": task.to_string() })).await["result"]["taskId"]
        .take();

    let status = &client.request("tasks/get", json!({ "taskId": id })).await["result"];
    assert_eq!((&status["taskId"], &status["statusMessage"]), (&id, &json!("t1")));
    assert_eq!(status["result"]["content"][0]["uri"], "p+memo:made");
    assert_eq!(
        client.request("tasks/get", json!({ "taskId": "t1" })).await["error"]["code"],
        -32602
    );
    assert_eq!(
        endpoint.client(MODERN).await.request("tasks/get", json!({ "taskId": id })).await["error"]
            ["code"],
        -32021
    );
}

#[tokio::test]
async fn a_slow_list_of_resources_arrives_in_the_end_and_is_never_cancelled() {
    let script = json!({ "resources": ["memo:x"], "resources_ms": 5500, "resources_until": "go" });
    let sandbox = Sandbox::with_puppet(script, "");
    let client = sandbox.stdio(LEGACY).await;
    client.request("resources/list", json!({})).await;
    sandbox.cue("go");
    client.event_of("notifications/resources/list_changed").await;
    assert_eq!(
        column(&client.request("resources/list", json!({})).await["result"]["resources"], "uri"),
        ["p+memo:x"]
    );
    assert_eq!(sandbox.received("p", "notifications/cancelled").len(), 0);
}

#[tokio::test]
async fn a_tasks_end_is_heard_by_its_listener_and_put_on_record() {
    let sandbox = Sandbox::with_puppet(json!({ "legacy": "none", "probe": "modern" }), "");
    let tasks = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let client = sandbox.stdio(Options::offering(MODERN, tasks)).await;
    let task = json!({ "resultType": "task", "taskId": "t1", "status": "working" });
    let id = client.call("p__raw", json!({ "result": task.to_string() })).await["result"]["taskId"]
        .take();
    client
        .send(
            client.compose(
                "subscriptions/listen",
                json!({ "notifications": { "taskIds": [id, "t1"] } }),
            ),
        )
        .await;
    assert_eq!(client.event().await["params"]["notifications"]["taskIds"], json!([id]));

    let outcome = async || sandbox.run(&["audit", "--json", "--tool", "p__raw"]).await.stdout;
    assert_contains(outcome().await, r#""outcome":"paused""#);
    for task in ["another", "t1"] {
        client
            .call("p__touch", json!({ "taskId": task, "status": "failed", "statusMessage": task }))
            .await;
    }
    let heard = &client.event().await["params"];
    assert_eq!((&heard["taskId"], &heard["statusMessage"]), (&id, &json!("t1")));
    eventually("it was recorded", async || {
        outcome().await.contains(r#""outcome":"error""#).then_some(())
    })
    .await;
}
