//! Whose child is stopped when there are too many, and what its owner is told.

use super::*;

async fn note(client: &Client, server: &str, text: &str) -> Value {
    client.call(&format!("{server}__note"), json!({ "text": text })).await
}

#[tokio::test]
async fn three_hundred_users_keep_their_state_at_the_default_limits() {
    let names: Vec<_> = (0..300).map(|number| format!("u{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let sandbox = team_of(&names, json!({ "tools": ["note"] }), "");
    let endpoint = sandbox.http().await;
    for is_second_pass in [false, true] {
        for name in &names {
            let before = note(&endpoint.client(holding(name, MODERN)).await, "p", name).await;
            assert_eq!(text(&before), if is_second_pass { name } else { "" });
        }
    }
}

#[tokio::test]
async fn a_stop_that_loses_state_is_recorded_and_the_next_call_says_so() {
    let sandbox = team_of(&["ada", "bob", "eve"], json!({}), "[limits]\nchildren = 2");
    let endpoint = sandbox.http().await;
    let client = async |name| endpoint.client(holding(name, LEGACY)).await;
    let (ada, bob, eve) = (client("ada").await, client("bob").await, client("eve").await);
    note(&ada, "p", "hers").await;
    // A subscription does not keep a newcomer out.
    for subscriber in [&ada, &bob] {
        subscriber.request("resources/subscribe", json!({ "uri": "p+memo:a" })).await;
    }
    note(&bob, "p", "his").await;
    assert_eq!(eve.ask("p__count").await, "1");
    until_exited(sandbox.starts("p")[0]).await;
    assert_eq!(text(&note(&bob, "p", "").await), "his");
    assert_eq!(sandbox.starts("p").len(), 3);

    let told = note(&ada, "p", "").await;
    assert!(is_refused(&told));
    assert_contains(text(&told), "because limits.children (2) is reached, so what it held");
    assert_eq!(text(&note(&ada, "p", "").await), "");
    sandbox.until_received("p", "resources/subscribe", 3).await;
    let events = sandbox.audited(&["--events", "--user", "ada"]).await;
    assert_eq!(column(&events, "event"), ["state_lost"]);
}

#[tokio::test]
async fn a_user_with_many_children_loses_their_own_first() {
    let sandbox = Sandbox::new();
    let servers = ["a", "b", "c", "d"].map(|name| sandbox.puppet(name, json!({}))).concat();
    let users = account("ada", "") + &account("eve", "");
    sandbox.configure(&format!("{servers}[limits]\nchildren = 3\n{users}"));
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let eve = endpoint.client(holding("eve", MODERN)).await;
    note(&ada, "a", "hers").await;
    for server in ["a", "b", "c", "d"] {
        assert_eq!(text(&note(&eve, server, "").await), "");
    }
    assert_eq!(text(&note(&ada, "a", "").await), "hers");
}

#[tokio::test]
async fn a_shared_child_is_nobodys_to_push_out_and_everyone_hears_of_its_end() {
    let sandbox = Sandbox::new();
    let own = ["a", "b"].map(|name| sandbox.puppet(name, json!({}))).concat();
    let shared = sandbox.puppet("s", json!({})) + "scope = 'shared'";
    let users = account("ada", "") + &account("bob", "");
    sandbox.configure(&format!("{own}{shared}\n[limits]\nchildren_per_user = 1\n{users}"));
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let bob = endpoint.client(holding("bob", MODERN)).await;
    for tool in ["s__count", "a__count", "b__count"] {
        assert_eq!(ada.ask(tool).await, "1");
    }
    assert_eq!(bob.ask("s__count").await, "2");

    ada.call("s__crash", json!({})).await;
    for client in [&ada, &bob] {
        for is_told in [true, false] {
            let result = client.call("s__count", json!({})).await.to_string();
            assert_eq!(result.contains("what it held in memory is gone"), is_told, "{result}");
        }
    }
}

#[tokio::test]
async fn a_subscription_that_has_lost_its_child_is_on_record_and_can_be_made_again() {
    let sandbox = team_of(&["ada", "bob"], json!({}), "[limits]\nchildren = 1");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", LEGACY)).await;
    ada.request("resources/subscribe", json!({ "uri": "p+memo:a" })).await;
    endpoint.client(holding("bob", LEGACY)).await.ask("p__count").await;
    let is_recorded =
        async || sandbox.audit(&["--events", "--user", "ada"]).await.contains("state_lost");
    eventually("it was recorded", async || is_recorded().await.then_some(())).await;
    ada.request("resources/subscribe", json!({ "uri": "p+memo:a" })).await;
    sandbox.until_received("p", "resources/subscribe", 2).await;
}

#[tokio::test]
async fn after_an_idle_stop_the_next_result_has_a_note() {
    let sandbox = team_of(&["ada"], json!({}), "idle_timeout = 1");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    until_exited(ada.ask("p__pid").await.parse().unwrap()).await;
    // An error has no place for it.
    ada.call("p__fail", json!({ "code": 1, "message": "no" })).await;
    let result = ada.call("p__count", json!({})).await;
    assert_eq!(text(&result), "1");
    assert_contains(&result["result"]["content"][1]["text"], "was stopped after being idle");
    assert_contains(sandbox.audit(&["--events"]).await, "state_lost");
}

#[tokio::test]
async fn children_that_hang_as_they_start_take_only_half_of_the_slots() {
    let sandbox = Sandbox::new();
    let hanging = sandbox.puppet("hangs", json!({ "starts_on_cue": true }));
    let names = ["a", "b", "c", "d", "e", "f"];
    let users = names.map(|name| account(name, "")).concat();
    let healthy = sandbox.puppet("p", json!({}));
    sandbox.configure(&format!(
        "{hanging}{healthy}[limits]\nstarts = 2\n{users}{}",
        account("bob", "")
    ));
    let endpoint = sandbox.http().await;
    let call = async |name, tool| endpoint.client(holding(name, MODERN)).await.ask(tool).await;
    let newcomer = async {
        eventually("one was started", async || sandbox.starts("hangs").pop()).await;
        assert_eq!(call("bob", "p__count").await, "1");
        // In one queue, bob's child would have come after all of these.
        assert!(sandbox.starts("hangs").len() < names.len());
        sandbox.cue("hangs");
    };
    let stuck = futures_util::future::join_all(names.map(|name| call(name, "hangs__count")));
    assert_eq!(tokio::join!(stuck, newcomer).0, ["1"; 6]);
}

#[tokio::test]
async fn a_user_who_is_added_again_gets_nothing_of_the_earlier_one() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let token = sandbox.user(&["add", "ann"]).await;
    let endpoint = sandbox.http().await;
    note(&endpoint.client(holding(&token, MODERN)).await, "p", "private").await;
    let earlier_call = sandbox.audited(&[]).await[0]["id"].as_str().unwrap().to_owned();

    // The gateway sees only the result of both commands.
    let mut elsewhere = Sandbox::new();
    elsewhere.env("MCPBAY_STATE_DIR", sandbox.path("state").to_str().unwrap());
    fs::write(elsewhere.path("gateway.toml"), sandbox.config_text()).unwrap();
    elsewhere.user(&["remove", "ann"]).await;
    let token = elsewhere.user(&["add", "ann"]).await;
    sandbox.configure(&elsewhere.config_text());
    until_status(&endpoint.url("/mcp"), &token, 200).await;

    let ann = endpoint.client(holding(&token, MODERN)).await;
    assert_eq!(text(&note(&ann, "p", "fresh").await), "");
    until_exited(sandbox.starts("p")[0]).await;
    let browser = crate::console::Browser::signed_in(&endpoint.origin, &token).await;
    for page in ["calls.csv", "calls.csv?since=2020-01-01"] {
        let calls = browser.read(page).await;
        assert!(calls.contains("fresh") && !calls.contains("private"), "{calls}");
    }
    for page in ["calls", "access"] {
        assert!(!browser.read(page).await.contains(&earlier_call), "{page}");
    }
    assert_eq!(browser.get(&format!("call?id={earlier_call}")).await.status(), 404);
}
