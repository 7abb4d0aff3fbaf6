//! `mcpbay login` and `logout`.

use serde_json::json;

use super::{
    assert_not_kept, begin_login, log_in, provider::Provider, refusal, until_answer, visit,
};
use crate::support::{LEGACY, Sandbox, assert_contains};

/// A provider as server `t`, with `rest` after its table.
pub async fn setting(rest: &str) -> (Provider, Sandbox) {
    let (provider, sandbox) = (Provider::start().await, Sandbox::new());
    sandbox.configure(&(provider.table() + rest));
    (provider, sandbox)
}

#[tokio::test]
async fn a_running_gateway_follows_logins_and_logouts() {
    let (_provider, sandbox) = setting("").await;
    let checked = sandbox.run(&["check"]).await;
    assert_contains(checked.stdout, "it needs a login: run `mcpbay login t`");
    assert_eq!(checked.code, Some(1));
    let client = sandbox.stdio(LEGACY).await;
    assert!(client.tools().await.is_empty());
    assert_contains(refusal(&client, "t__whoami").await, "run `mcpbay login t`");

    log_in(&sandbox, "ann", &[]).await;
    client.event_of("notifications/tools/list_changed").await;
    assert_eq!(client.ask("t__whoami").await, "ann");

    log_in(&sandbox, "bob", &[]).await;
    until_answer(&client, "t__whoami", "bob").await;
    assert!(!client.tools().await.contains(&"t__for_ann".into()));

    assert_eq!(sandbox.run(&["logout", "t"]).await.code, Some(0));
    until_answer(&client, "t__whoami", "it needs a login").await;
    assert!(client.tools().await.is_empty());
    assert_contains(sandbox.run(&["logout", "t"]).await.stderr, "not logged in");
}

#[tokio::test]
async fn the_address_may_be_pasted_and_only_this_logins_own_counts() {
    let (_provider, sandbox) = setting("").await;
    let (mut running, back) = begin_login(&sandbox, "ann", &[]).await;
    sandbox.run(&["user", "add", "bob"]).await;
    let (_other, someone_elses) = begin_login(&sandbox, "bob", &["--user", "bob"]).await;
    let (callback, _) = back.split_once('?').unwrap();
    let forged = format!("{callback}?{}", someone_elses.split_once('?').unwrap().1);
    assert_contains(visit(&forged).await, "not the answer");

    let (_again, back_again) = begin_login(&sandbox, "ann", &[]).await;
    running.type_in(format!("\n{back}\n  \"{back_again}\" \r\n").as_bytes()).await;
    let said = running.end().await.unwrap();
    assert_contains(&said, "not the answer");
    assert_contains(&said, "Logged in to `t` for local");
    assert_eq!(sandbox.run(&["call", "t__whoami"]).await.stdout, "ann\n");
    assert_contains(visit(&back_again).await, "not the answer");
}

#[tokio::test]
async fn a_login_that_fails_says_why_and_leaves_the_last_one() {
    let (provider, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    let (running, back) = begin_login(&sandbox, "nobody", &[]).await;
    assert_contains(visit(&back).await, "access_denied");
    assert_contains(running.end().await.unwrap_err(), "access_denied");

    for (key, value, why) in [
        ("code_challenge_methods_supported", json!(null), "PKCE"),
        ("code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        ("authorization_endpoint", json!("data:text/plain,hello"), "needs https"),
        ("registration_endpoint", json!(null), "`client_id` under `oauth`"),
    ] {
        provider.books().metadata = vec![(key, value)];
        let ran = sandbox.run(&["login", "t", "--no-browser"]).await;
        assert_contains(ran.stderr, why);
        assert_eq!((ran.code, &*ran.stdout), (Some(1), ""));
    }
    assert_contains(
        sandbox.run(&["login", "tt", "--no-browser"]).await.stderr,
        "no enabled server",
    );
    assert_eq!(sandbox.run(&["call", "t__whoami"]).await.stdout, "ann\n");
}

#[tokio::test]
async fn a_call_that_needs_more_scopes_gets_them_with_the_next_login() {
    let (provider, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    let client = sandbox.stdio(LEGACY).await;
    assert_contains(
        refusal(&client, "t__write").await,
        "more permissions (write): run `mcpbay login t`",
    );
    assert_eq!(client.ask("t__whoami").await, "ann");

    log_in(&sandbox, "ann", &[]).await;
    until_answer(&client, "t__write", "ann").await;
    assert_eq!(provider.books().grants[1].scope, "read write");
    assert_eq!(provider.books().refreshes, 0);
}

#[tokio::test]
async fn a_token_does_not_follow_a_changed_url() {
    let (first, sandbox) = setting("").await;
    log_in(&sandbox, "ann", &[]).await;
    let second = Provider::start().await;
    // It would take the token, if it were sent.
    second.books().grants = std::mem::take(&mut first.books().grants);
    sandbox.configure(&second.table());
    assert_contains(sandbox.run(&["call", "t__whoami"]).await.stdout, "it needs a login");
}

#[tokio::test]
async fn tokens_are_shown_and_kept_nowhere() {
    let (provider, mut sandbox) = setting("").await;
    sandbox.env("MCPBAY_LOG", "trace");
    log_in(&sandbox, "ann", &[]).await;
    let client = sandbox.stdio(LEGACY).await;
    provider.books().expire_tokens();
    let mut shown = refusal(&client, "t__leak").await;
    provider.books().expire_tokens();
    provider.books().token_endpoint_is_down = true;
    shown += &refusal(&client, "t__whoami").await;
    assert_contains(&shown, r#"Some("[redacted]")"#);
    assert_contains(&shown, "refresh_token=[redacted]");
    client.close().await;

    shown += &(sandbox.run(&["audit", "--json"]).await.stdout + &sandbox.stderr());
    for token in &provider.books().issued {
        assert!(!shown.contains(token), "{token} is in: {shown}");
        assert_not_kept(&sandbox.path("state"), token);
    }
}

#[tokio::test]
async fn a_key_in_the_url_stays_out_of_a_logins_errors() {
    let (provider, sandbox) = setting("").await;
    let table = provider.table().replace("/mcp", "/s/inthepath/mcp?k=inthequery");
    sandbox.configure(&table);
    let said = sandbox.run(&["login", "t", "--no-browser"]).await.stderr;
    assert_contains(&said, "503");
    assert!(!said.contains("inthe"), "{said}");
}

#[tokio::test]
async fn client_credentials_need_no_login() {
    let oauth =
        "oauth = { grant = 'client_credentials', client_id = 'm', client_secret = '${M}' }\n";
    let (provider, mut sandbox) = setting(oauth).await;
    sandbox.env("M", "mistaken-secret");
    let checked = sandbox.run(&["check"]).await.stdout;
    assert_contains(&checked, "invalid_client");
    assert!(!checked.contains("mistaken-secret"), "{checked}");
    assert_contains(sandbox.run(&["login", "t", "--no-browser"]).await.stderr, "takes no login");

    sandbox.env("M", "machine-secret");
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.ask("t__whoami").await, "machine");
    provider.books().expire_tokens();
    assert_eq!(client.ask("t__write").await, "machine");
    let scopes: Vec<_> = provider.books().grants.iter().map(|it| it.scope.clone()).collect();
    assert_eq!(scopes, ["read", "read", "read write"]);
}
