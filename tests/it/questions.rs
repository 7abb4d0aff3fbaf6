//! A server's questions reach the client that it is serving, and no other.

use serde_json::{Value, json};

use crate::support::*;

fn answering(revision: &'static str) -> Options {
    Options::offering(
        revision,
        json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {} }),
    )
}

/// Calls `p__ask`, and answers each question with its own `params`. Returns the tool's text.
async fn converse(client: &Client, arguments: Value) -> String {
    let mut params = json!({ "name": "p__ask", "arguments": arguments });
    let echo = |question: &Value| json!({ "action": "accept", "content": question["params"] });
    let answer_legacy = async {
        loop {
            let question = client.event().await;
            client.answer(&question, echo(&question)).await;
        }
    };
    let call = async {
        loop {
            let response = client.request("tools/call", params.clone()).await;
            let Some(questions) = response["result"]["inputRequests"].as_object() else {
                return text(&response).to_owned();
            };
            params["inputResponses"] =
                questions.iter().map(|(key, question)| (key.clone(), echo(question))).collect();
            params["requestState"] = response["result"]["requestState"].clone();
        }
    };
    tokio::select! {
        text = call => text,
        () = answer_legacy => unreachable!(),
    }
}

fn server_of(era: &str) -> Value {
    if era == MODERN {
        json!({ "legacy": "none", "probe": "modern" })
    } else {
        json!({ "legacy": "2025-06-18" })
    }
}

#[tokio::test]
async fn two_clients_asked_at_once_get_their_own_question_or_an_error() {
    for (server, path) in [
        (LEGACY, None),
        (MODERN, None),
        (LEGACY, Some("/mcp")),
        (MODERN, Some("/mcp")),
        (LEGACY, Some("/sse")),
    ] {
        let sandbox = Sandbox::with_puppet(server_of(server), "");
        let remote = sandbox.remote_puppet("r", server_of(server), 0).await;
        path.inspect(|path| sandbox.configure(&format!("servers.p.url = '{}'", remote.url(path))));
        let endpoint = sandbox.http().await;
        for pair in [[LEGACY, LEGACY], [LEGACY, MODERN], [MODERN, MODERN]] {
            let (one, two) = (
                endpoint.client(answering(pair[0])).await,
                endpoint.client(answering(pair[1])).await,
            );
            let asking = |text| json!({ "text": text, "ms": 200 });
            let (first, second) =
                tokio::join!(converse(&one, asking("for-one")), converse(&two, asking("for-two")));
            // Nothing on a pipe or a shared stream says which call a legacy question belongs to.
            let may_be_refused = server == LEGACY && path != Some("/mcp");
            for (got, own, other) in [(first, "for-one", "for-two"), (second, "for-two", "for-one")]
            {
                assert!(
                    got.contains(own) || may_be_refused && got.contains(r#""error""#),
                    "{server} {path:?} {pair:?}: {got}"
                );
                assert!(!got.contains(other), "{got}");
            }
        }
    }
}

#[tokio::test]
async fn sampling_roots_and_urls_cross_in_every_pairing() {
    for (client, server) in [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY), (MODERN, MODERN)]
    {
        let sandbox = Sandbox::with_puppet(server_of(server), "roots = true");
        let caller = sandbox.stdio(answering(client)).await;
        for method in ["sampling/createMessage", "roots/list"] {
            assert_contains(
                converse(&caller, json!({ "method": method, "params": { "marker": method } }))
                    .await,
                method,
            );
        }
        let mut visit = json!({ "mode": "url", "url": "https://example.com", "message": "m" });
        if server == LEGACY {
            visit["elicitationId"] = "e".into();
        }
        let seen = converse(&caller, json!({ "params": visit })).await;
        assert_eq!(seen.contains("elicitationId"), client == LEGACY, "{seen}");
        assert_eq!(seen.contains(r#""state":"kept""#), server == MODERN, "{seen}");
        assert_eq!(sandbox.received("p", "tools/call").len(), if server == LEGACY { 3 } else { 6 });
    }
}

#[tokio::test]
async fn a_client_that_cannot_answer_causes_an_error_and_is_not_asked() {
    for (client, server) in [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY)] {
        let sandbox = Sandbox::with_puppet(server_of(server), "");
        let unable = sandbox.stdio(client).await;
        assert_contains(
            text(&unable.call("p__ask", json!({})).await),
            "which this client cannot answer",
        );
        assert_eq!(unable.events().await, [] as [Value; 0]);
    }
}

/// The filesystem server would swap its folders for the client's.
#[tokio::test]
async fn roots_are_not_given_to_a_server_that_asks_without_leave() {
    for (client, server) in [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY), (MODERN, MODERN)]
    {
        let sandbox = Sandbox::with_puppet(server_of(server), "");
        let able = sandbox.stdio(answering(client)).await;
        assert_contains(
            text(&able.call("p__ask", json!({ "method": "roots/list" })).await),
            "answer",
        );
        assert_eq!(able.events().await, [] as [Value; 0]);
    }
}

#[tokio::test]
async fn a_shared_server_never_gets_to_ask() {
    let sandbox = Sandbox::with_puppet(json!({}), "scope = 'shared'");
    let client = sandbox.stdio(answering(LEGACY)).await;
    assert_contains(text(&client.call("p__ask", json!({})).await), "can answer it");
    client.ask("p__log").await;
    sandbox.until_logged(r#""level":"error""#).await;
    assert_eq!(sandbox.received("p", "initialize")[0]["capabilities"], json!({}));
    assert_eq!(client.events().await, [] as [Value; 0]);
}

#[tokio::test]
async fn waiting_for_the_user_does_not_count_against_the_timeout() {
    let sandbox = Sandbox::with_puppet(json!({}), "timeout = '1s'");
    let client = sandbox.stdio(answering(LEGACY)).await;
    let slow_user = async {
        let question = client.event().await;
        tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
        client.answer(&question, json!({ "action": "decline" })).await;
    };
    assert_contains(text(&tokio::join!(client.call("p__ask", json!({})), slow_user).0), "decline");
}

#[tokio::test]
async fn a_ticket_works_once_and_for_its_own_tool_alone() {
    let sandbox = Sandbox::with_puppet(server_of(LEGACY), "");
    let client = sandbox.stdio(answering(MODERN)).await;
    let ticket = client.call("p__ask", json!({})).await["result"]["requestState"].take();
    let retry = async |name, ticket: &Value, answers| {
        client
            .request(
                "tools/call",
                json!({ "name": name, "requestState": ticket, "inputResponses": answers }),
            )
            .await
    };
    let answers = json!({ "question": { "action": "cancel" } });
    assert_eq!(retry("p__count", &ticket, answers.clone()).await["error"]["code"], -32602);
    assert_eq!(
        retry("p__ask", &format!("{}x", ticket.as_str().unwrap()).into(), answers.clone()).await["error"]
            ["code"],
        -32602
    );

    let asked_again = retry("p__ask", &ticket, json!({})).await["result"]["requestState"].take();
    assert_contains(text(&retry("p__ask", &asked_again, answers.clone()).await), "cancel");
    assert_contains(
        &retry("p__ask", &asked_again, answers).await["error"]["message"],
        "not run again",
    );
    assert_eq!(sandbox.received("p", "tools/call").len(), 1);
}

#[tokio::test]
async fn a_question_that_is_never_answered_expires_and_its_call_is_cancelled() {
    let sandbox = Sandbox::with_puppet(server_of(LEGACY), "[limits]\ncall_time = '2s'");
    let client = sandbox.stdio(answering(MODERN)).await;
    client.tools().await;
    assert_eq!(client.call("p__ask", json!({})).await["result"]["resultType"], "input_required");
    sandbox.until_received("p", "notifications/cancelled", 1).await;
}

#[tokio::test]
async fn the_question_of_a_cancelled_call_does_not_go_to_the_next_client() {
    let sandbox = Sandbox::with_puppet(server_of(LEGACY), "");
    let endpoint = sandbox.http().await;
    let (leaver, stayer) = (
        Client::http(&endpoint.url("/sse"), answering(LEGACY)).await,
        endpoint.client(answering(LEGACY)).await,
    );
    let call =
        leaver.compose("tools/call", json!({ "name": "p__ask", "arguments": { "until": "ask" } }));
    leaver.send(&call).await;
    sandbox.until_received("p", "tools/call", 1).await;
    leaver.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await;
    sandbox.until_received("p", "notifications/cancelled", 1).await;
    // The server asks while the only call in flight is the other client's.
    let ask = async {
        sandbox.until_received("p", "tools/call", 2).await;
        sandbox.cue("ask");
        sandbox.until_received("p", "answered", 1).await;
        sandbox.cue("answered");
    };
    tokio::join!(stayer.call("p__sleep", json!({ "until": "answered" })), ask);
    assert_eq!(stayer.events().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_demand_to_visit_urls_becomes_a_question_for_a_modern_client() {
    let sandbox = Sandbox::with_puppet(server_of(LEGACY), "");
    let visit = json!({ "mode": "url", "url": "https://example.com", "message": "m", "elicitationId": "e" });
    let demand = json!({ "code": -32042, "message": "visit", "data": { "elicitations": [visit] } });
    let result =
        &sandbox.stdio(answering(MODERN)).await.call("p__fail", demand.clone()).await["result"];
    assert_eq!(
        result["inputRequests"]["url0"]["params"],
        json!({ "mode": "url", "url": "https://example.com", "message": "m" })
    );
    assert_eq!(sandbox.stdio(MODERN).await.call("p__fail", demand).await["error"]["code"], -32603);
}

#[tokio::test]
async fn an_abandoned_question_neither_blocks_the_next_nor_stops_the_clock() {
    let sandbox = Sandbox::with_puppet(server_of(LEGACY), "timeout = '2s'");
    let client = sandbox.stdio(answering(MODERN)).await;
    assert_eq!(client.call("p__ask", json!({})).await["result"]["resultType"], "input_required");
    assert_contains(converse(&client, json!({ "text": "the next" })).await, "the next");
    assert_contains(text(&client.call("p__sleep", json!({ "ms": 600_000 })).await), "no progress");
}

#[tokio::test]
async fn cancelling_one_call_leaves_the_question_of_another() {
    let sandbox = Sandbox::with_puppet(server_of(LEGACY), "");
    let client = sandbox.stdio(answering(LEGACY)).await;
    let sleeper =
        client.compose("tools/call", json!({ "name": "p__sleep", "arguments": { "ms": 600_000 } }));
    client.send(&sleeper).await;
    sandbox.until_received("p", "tools/call", 1).await;
    let user = async {
        let question = client.event().await;
        client.notify("notifications/cancelled", json!({ "requestId": sleeper["id"] })).await;
        sandbox.until_received("p", "notifications/cancelled", 1).await;
        client.answer(&question, json!({ "action": "accept" })).await;
    };
    assert_contains(text(&tokio::join!(client.call("p__ask", json!({})), user).0), "accept");
}

/// Starts a call of `p__sleep` that ends on the cue `go`.
async fn start_waiting(sandbox: &Sandbox, client: &Client) {
    let call = json!({ "name": "p__sleep", "arguments": { "until": "go" } });
    client.send(client.compose("tools/call", call)).await;
    sandbox.until_received("p", "tools/call", 1).await;
}

#[tokio::test]
async fn a_request_during_another_hosts_call_reaches_only_the_host_that_caused_it() {
    for revision in [LEGACY, MODERN] {
        let sandbox = Sandbox::with_puppet(server_of(LEGACY), "");
        let asked = sandbox.stdio(answering(revision)).await;
        let other = sandbox.stdio(answering(revision)).await;
        start_waiting(&sandbox, &other).await;
        let release = async {
            sandbox.until_received("p", "tools/call", 2).await;
            sandbox.cue("go");
        };
        let (seen, ()) = tokio::join!(converse(&asked, json!({ "text": "for me" })), release);
        assert_contains(seen, "for me");
        assert_eq!(other.event().await["result"]["content"][0]["type"], "text");
        assert_eq!(other.events().await, [] as [Value; 0]);
        assert_eq!(asked.ask("p__pid").await, other.ask("p__pid").await);
    }
}

/// Calls `p__ask`, and returns the request that the client gets.
async fn get_asked(client: &Client, text: &str) -> Value {
    let call = json!({ "name": "p__ask", "arguments": { "text": text } });
    client.send(client.compose("tools/call", call)).await;
    client.event().await
}

#[tokio::test]
async fn a_host_is_asked_while_another_has_not_answered_or_has_left_without_answering() {
    for leaves in [false, true] {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let (slow, other) =
            tokio::join!(sandbox.stdio(answering(LEGACY)), sandbox.stdio(answering(LEGACY)));
        assert_eq!(slow.ask("p__pid").await, other.ask("p__pid").await);
        assert_eq!(get_asked(&slow, "first").await["params"]["message"], "first");
        let slow = Some(slow).filter(|_| !leaves);
        if leaves {
            sandbox.until_received("p", "notifications/cancelled", 1).await;
        }
        assert_contains(converse(&other, json!({ "text": "second" })).await, "second");
        if let Some(slow) = slow {
            assert_eq!(slow.events().await, [] as [Value; 0]);
        }
    }
}

#[tokio::test]
async fn a_late_request_of_a_host_that_has_left_reaches_no_other() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let (leaving, other) =
        tokio::join!(sandbox.stdio(answering(LEGACY)), sandbox.stdio(answering(LEGACY)));
    other.ask("p__pid").await;
    let call = json!({ "name": "p__ask", "arguments": { "until": "go" } });
    leaving.send(leaving.compose("tools/call", call)).await;
    sandbox.until_received("p", "tools/call", 2).await;
    drop(leaving);
    sandbox.until_received("p", "notifications/cancelled", 1).await;
    sandbox.cue("go");
    sandbox.until_received("p", "answered", 1).await;
    assert_eq!(other.events().await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_server_with_roots_gets_the_project_where_the_client_has_none() {
    for (client, server) in [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, LEGACY), (MODERN, MODERN)]
    {
        let sandbox = Sandbox::with_puppet(server_of(server), "roots = true");
        let host = sandbox.stdio(client).await;
        let answer = host.call("p__ask", json!({ "method": "roots/list", "params": {} })).await;
        let project = url::Url::from_file_path(sandbox.path("logs")).unwrap();
        assert_contains(text(&answer), &format!(r#""uri":"{project}""#));
        assert_eq!(host.events().await, [] as [Value; 0]);
    }
}

#[tokio::test]
async fn hosts_that_can_be_asked_for_their_roots_share_no_server_that_takes_them() {
    let sandbox = Sandbox::with_puppet(json!({}), "roots = true");
    let (one, other) =
        tokio::join!(sandbox.stdio(answering(LEGACY)), sandbox.stdio(answering(LEGACY)));
    assert_ne!(one.ask("p__pid").await, other.ask("p__pid").await);
}
