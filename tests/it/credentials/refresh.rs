//! Keeping a login alive.

use futures_util::future::join_all;
use serde_json::json;

use super::{log_in, logins::setting, provider::Provider, refusal, until_answer};
use crate::support::{Client, LEGACY, assert_contains, eventually};

/// Twenty calls at once through each gateway, all of which must succeed.
async fn volley(clients: &[Client]) -> usize {
    let calls = clients.iter().flat_map(|client| (0..20).map(|_| client.ask("t__whoami")));
    let answers = join_all(calls).await;
    assert!(answers.iter().all(|answer| answer == "ann"));
    answers.len()
}

async fn until_refreshes(provider: &Provider, count: usize) {
    let have_come = async || (provider.books().refreshes >= count).then_some(());
    eventually("a refresh was asked for", have_come).await;
}

#[tokio::test]
async fn rotating_two_second_tokens_outlast_parallel_calls_in_three_gateways_and_a_restart() {
    let (provider, sandbox) = setting("").await;
    provider.books().life = Some(2);
    log_in(&sandbox, "ann", &[]).await;
    let mut calls = 0;
    for _ in ["before the restart", "after it"] {
        let clients = join_all([LEGACY; 3].map(|revision| sandbox.stdio(revision))).await;
        let enough = provider.books().refreshes + 2;
        eventually("the tokens rotated twice", async || {
            calls += volley(&clients).await;
            (provider.books().refreshes >= enough).then_some(())
        })
        .await;
        join_all(clients.into_iter().map(Client::close)).await;
    }
    let books = provider.books();
    assert_eq!((books.reuses, books.grants.len(), books.calls), (0, 1, calls));
}

#[tokio::test]
async fn a_refused_token_is_refreshed_once_for_all_gateways() {
    let (provider, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    let clients = join_all([LEGACY; 3].map(|revision| sandbox.stdio(revision))).await;
    volley(&clients).await;
    for round in 1..=3 {
        provider.books().expire_tokens();
        volley(&clients).await;
        assert_eq!(provider.books().refreshes, round);
    }
    // The lists were cached under one name, before the refreshes and after them.
    let cached = || std::fs::read_dir(sandbox.path("state/cache")).unwrap().count();
    let before = cached();
    volley(&[sandbox.stdio(LEGACY).await]).await;
    assert_eq!(cached(), before);
}

#[tokio::test]
async fn a_gateway_that_stops_in_mid_refresh_keeps_the_new_token() {
    let (provider, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    let client = sandbox.stdio(LEGACY).await;
    client.ask("t__whoami").await;
    provider.books().expire_tokens();
    let gate = provider.shared.gate.write().await;
    let call = client.compose("tools/call", json!({ "name": "t__whoami" }));
    client.send(&call).await;
    until_refreshes(&provider, 1).await;
    client.notify("notifications/cancelled", json!({ "requestId": call["id"] })).await;
    client.request("ping", json!({})).await;
    tokio::join!(client.close(), async { drop(gate) });

    assert_eq!(sandbox.run(&["call", "t__whoami"]).await.stdout, "ann\n");
    assert_eq!(provider.books().refreshes, 1);
}

#[tokio::test]
async fn a_logout_in_mid_refresh_stands() {
    let (provider, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    provider.books().expire_tokens();
    let gate = provider.shared.gate.write().await;
    tokio::join!(sandbox.run(&["call", "t__whoami"]), async {
        until_refreshes(&provider, 1).await;
        assert_eq!(sandbox.run(&["logout", "t"]).await.code, Some(0));
        drop(gate);
    });
    assert_contains(sandbox.run(&["call", "t__whoami"]).await.stdout, "it needs a login");
}

#[tokio::test]
async fn a_login_outlives_an_outage_and_ends_when_it_is_revoked() {
    let (provider, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    let client = sandbox.stdio(LEGACY).await;
    client.ask("t__whoami").await;
    provider.books().expire_tokens();
    provider.books().token_endpoint_is_down = true;
    assert_contains(refusal(&client, "t__whoami").await, "temporarily_unavailable");
    provider.books().token_endpoint_is_down = false;
    until_answer(&client, "t__whoami", r#""ann""#).await;

    provider.books().grants.clear();
    assert_contains(refusal(&client, "t__whoami").await, "it needs a new login");
    assert_contains(sandbox.run(&["check"]).await.stdout, "it needs a new login");
    assert_eq!(provider.books().refreshes, 2);
}

#[tokio::test]
async fn a_server_that_refuses_every_token_causes_no_flood_of_refreshes() {
    let (provider, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    let client = sandbox.stdio(LEGACY).await;
    client.ask("t__whoami").await;
    provider.books().refuses_all = true;
    for _ in 0..10 {
        assert_contains(refusal(&client, "t__whoami").await, "HTTP 401");
    }
    assert_eq!(provider.books().refreshes, 2);
    provider.books().refuses_all = false;
    assert_eq!(client.ask("t__whoami").await, "ann");
}
