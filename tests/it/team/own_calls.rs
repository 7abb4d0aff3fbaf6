//! Which calls the console shows to a member as their own.

use super::*;
use crate::{console::Browser, release::Released};

#[tokio::test]
async fn an_earlier_users_calls_stay_hidden_even_if_made_after_the_name_was_given_again() {
    for added in ["", "added = 2020-01-01"] {
        let sandbox = Sandbox::with_puppet(json!({}), &account("ann", added));
        let endpoint = sandbox.http().await;

        // The commands edit a copy of the config, so the gateway still serves the earlier user.
        let elsewhere = Sandbox::new();
        fs::write(elsewhere.path("gateway.toml"), sandbox.config_text()).unwrap();
        elsewhere.user(&["remove", "ann"]).await;
        let token = elsewhere.user(&["add", "ann"]).await;
        let earlier = endpoint.client(holding("ann", MODERN)).await;
        earlier.call("p__echo", json!({ "text": "earlier-plan" })).await;
        let own = Browser::signed_in(&endpoint.origin, "ann").await.read("calls.csv").await;
        assert_contains(own, "earlier-plan");

        sandbox.configure(&elsewhere.config_text());
        until_status(&endpoint.url("/mcp"), &token, 200).await;
        let later = endpoint.client(holding(&token, MODERN)).await;
        later.call("p__echo", json!({ "text": "later-plan" })).await;

        let browser = Browser::signed_in(&endpoint.origin, &token).await;
        for page in ["calls.csv", "calls.csv?text=plan", "calls", "access"] {
            let calls = browser.read(page).await;
            assert!(calls.contains("later-plan") && !calls.contains("earlier-plan"), "{calls}");
        }
        let calls = sandbox.audited(&[]).await;
        for (call, status) in [(&calls[0], 404), (&calls[1], 200)] {
            let page = format!("call?id={}", call["id"].as_str().unwrap());
            assert_eq!(browser.get(&page).await.status(), status);
        }
    }
}

#[tokio::test]
async fn calls_that_the_first_release_recorded_stay_visible_to_their_user() {
    let released = Released::copy("sqlite").await;
    let endpoint = released.sandbox.http().await;
    let browser = Browser::signed_in(&endpoint.origin, released.file("token").trim()).await;
    let export = browser.read("calls.csv").await;
    let calls = released.sandbox.audited(&["--user", "ann"]).await;
    assert!(export.lines().count() > 10, "{export}");
    for call in calls.as_array().unwrap() {
        let id = call["id"].as_str().unwrap();
        assert_contains(&export, id);
        assert_eq!(browser.get(&format!("call?id={id}")).await.status(), 200);
    }
}
