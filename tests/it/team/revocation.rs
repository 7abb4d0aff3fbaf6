//! Access that ends while it is in use.

use super::*;

const SLOW: u64 = 600_000;

#[tokio::test]
async fn a_removed_user_loses_streams_calls_questions_and_children() {
    let sandbox = Sandbox::with_puppet(json!({}), &(account("ada", "") + &account("bob", "")));
    let endpoint = sandbox.http().await;
    let bob = endpoint.client(holding("bob", LEGACY)).await;
    let bobs_child = bob.ask("p__pid").await;
    let legacy = endpoint.client(holding("ada", LEGACY)).await;
    let modern = endpoint.client(holding("ada", MODERN)).await;
    let children = [legacy.ask("p__pid").await, modern.ask("p__pid").await];
    let parked = modern.call("p__ask", json!({ "text": "Sure?" })).await;
    assert_eq!(parked["result"]["resultType"], "input_required");
    let streams = open_streams(&endpoint.origin, "", "ada").await;

    let slow = json!({ "name": "p__sleep", "arguments": { "ms": SLOW, "text": "late" } });
    let calls =
        [&legacy, &modern].map(|client| client.send(client.compose("tools/call", slow.clone())));
    let removal = async {
        sandbox.until_received("p", "tools/call", 6).await;
        sandbox.user(&["remove", "ada"]).await;
    };
    let ending = async { tokio::join!(futures_util::future::join_all(calls), removal) };
    tokio::time::timeout(HANG_TIMEOUT, ending).await.unwrap();
    until_closed(streams).await;
    for child in children {
        until_exited(child.parse().unwrap()).await;
    }
    assert_eq!(bob.ask("p__pid").await, bobs_child);
}

#[tokio::test]
async fn turning_authentication_on_cuts_off_what_was_open_and_cannot_be_undone_by_a_reload() {
    let sandbox = Sandbox::with_puppet(json!({}), "# users\n");
    let endpoint = sandbox.http().await;
    let local = endpoint.client(LEGACY).await;
    let child = local.ask("p__pid").await;
    let streams = open_streams(&endpoint.origin, "", "").await;

    sandbox.amend("# users\n", &account("ada", "admin = true")).await;
    until_closed(streams).await;
    until_exited(child.parse().unwrap()).await;
    let resumed = || local.http_request(Method::GET);
    assert_eq!(resumed().send().await.unwrap().status(), 401);
    assert_eq!(resumed().bearer_auth("ada").send().await.unwrap().status(), 404);

    sandbox.amend(&account("ada", "admin = true"), "").await;
    assert_eq!(knock_with(&endpoint.url("/mcp"), &[]).await.status(), 401);
}

#[tokio::test]
async fn a_lost_profile_ends_its_streams_and_a_narrowed_one_applies_at_once() {
    let profiles = "[profiles.a]\nallow = ['p__count', 'p__pid']\n[profiles.b]\n[profiles.c]\n";
    let users = account("ada", "profiles = ['a', 'b']") + &account("bob", "profiles = []");
    let sandbox = Sandbox::with_puppet(json!({}), &(profiles.to_owned() + &users));
    let endpoint = sandbox.http().await;
    for (path, token, status) in [
        ("/b", "ada", 200),
        ("/c", "ada", 404),
        ("/z", "ada", 404),
        ("/z", "x", 401),
        ("", "bob", 403),
    ] {
        assert_eq!(
            knock(&endpoint.url(&format!("/mcp{path}")), token).await,
            status,
            "{path} {token}"
        );
    }
    let first = endpoint.client(holding("ada", LEGACY)).await;
    assert_eq!(first.tools().await, ["p__count", "p__pid"]);
    let streams = open_streams(&endpoint.origin, "/b", "ada").await;

    sandbox.amend("['a', 'b']", "['a']").await;
    until_closed(streams).await;
    assert_eq!(knock(&endpoint.url("/mcp/b"), "ada").await, 404);

    sandbox.amend("'p__count', ", "").await;
    first.event_of("notifications/tools/list_changed").await;
    assert!(is_refused(&first.call("p__count", json!({})).await));
    assert_eq!(first.tools().await, ["p__pid"]);
}

#[tokio::test]
async fn an_expiring_token_ends_its_streams_and_lets_a_call_finish() {
    let sandbox = Sandbox::with_puppet(json!({}), &account("ada", "# expiry"));
    let endpoint = sandbox.http().await;
    let client = endpoint.client(holding("ada", MODERN)).await;
    let streams = open_streams(&endpoint.origin, "", "ada").await;
    let expiry = async {
        sandbox.until_received("p", "tools/call", 1).await;
        let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
        sandbox.amend("# expiry", &format!("expires = {soon}")).await;
        until_closed(streams).await;
        sandbox.cue("expired");
    };
    let (response, ()) = tokio::join!(
        client.call("p__sleep", json!({ "until": "expired", "text": "done" })),
        expiry
    );
    assert_eq!(text(&response), "done");
    assert_eq!(knock(&endpoint.url("/mcp"), "ada").await, 401);
}
