//! A `requestState` can be sent again, with any arguments. The audit log must stay true.

use super::*;

async fn rows(sandbox: &Sandbox) -> Vec<(String, Value)> {
    let calls = sandbox.audited(&[]).await;
    let row = |call: &Value| (call["outcome"].as_str().unwrap().into(), call["arguments"].clone());
    calls.as_array().unwrap().iter().map(row).collect()
}

fn row(outcome: &str, text: &str) -> (String, Value) {
    (outcome.into(), json!({ "text": text }))
}

async fn retry(client: &Client, asked: &Value, text: &str) -> Value {
    let yes = json!({ "action": "accept", "content": {} });
    let params = json!({
        "name": "p__ask", "arguments": { "text": text },
        "requestState": asked["result"]["requestState"], "inputResponses": { "question": yes, "q": yes },
    });
    client.request("tools/call", params).await
}

#[tokio::test]
async fn a_parked_call_keeps_its_arguments_and_its_outcome() {
    let sandbox = team_of(&["ada"], json!({}), "");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let asked = ada.call("p__ask", json!({ "text": "production" })).await;
    assert_contains(text(&retry(&ada, &asked, "scratch").await), "accept");
    for text in ["production", "scratch"] {
        assert_contains(said(&retry(&ada, &asked, text).await), "not run again");
    }
    assert_eq!(sandbox.received("p", "tools/call").len(), 1);
    let expected = [row("ok", "production"), row("denied", "production"), row("denied", "scratch")];
    assert_eq!(rows(&sandbox).await, expected);
}

#[tokio::test]
async fn each_further_use_of_a_ticket_is_a_row_of_its_own() {
    let sandbox = team_of(&["ada"], json!({ "probe": "modern" }), "");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let asked = ada.call("p__ask", json!({ "text": "production" })).await;
    retry(&ada, &asked, "scratch").await;
    assert_eq!(rows(&sandbox).await, [row("paused", "production"), row("ok", "scratch")]);

    let replays = (0..10).map(|_| retry(&ada, &asked, "production"));
    futures_util::future::join_all(replays).await;
    let mut expected = vec![row("ok", "production"); 11];
    expected[1] = row("ok", "scratch");
    assert_eq!(rows(&sandbox).await, expected);

    // Another gateway cannot know whether the ticket has been used.
    drop(endpoint);
    let endpoint = sandbox.http().await;
    retry(&endpoint.client(holding("ada", MODERN)).await, &asked, "production").await;
    expected.push(row("ok", "production"));
    assert_eq!(rows(&sandbox).await, expected);
}
