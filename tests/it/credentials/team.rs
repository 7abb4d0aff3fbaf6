//! No member of a team gets another's credentials, or anything that came of them.

use serde_json::json;

use super::{log_in, logins::setting, refusal, set_secret, until_answer};
use crate::support::{Client, MODERN, Options, Sandbox, assert_contains};

/// A gateway with these users, and a client for each.
pub async fn team<const N: usize>(
    sandbox: &Sandbox,
    names: [&str; N],
) -> (impl Sized + use<N>, [Client; N]) {
    let mut tokens = Vec::new();
    for name in names {
        tokens.push(sandbox.run(&["user", "add", name]).await.stdout);
    }
    let (gateway, mut clients) = (sandbox.http().await, Vec::new());
    for token in tokens {
        let headers = vec![("authorization", format!("Bearer {}", token.trim()))];
        clients.push(gateway.client(Options { headers, ..MODERN.into() }).await);
    }
    (gateway, clients.try_into().ok().unwrap())
}

#[tokio::test]
async fn a_user_who_lacks_a_secret_is_told_how_to_set_it_and_borrows_none() {
    let sandbox = Sandbox::with_puppet(json!({}), "env = { NOTES = '${user:NOTES}' }\n");
    set_secret(&sandbox, &["NOTES"], b"locals-own").await.unwrap();
    let (_gateway, [ann, bob]) = team(&sandbox, ["ann", "bob"]).await;
    set_secret(&sandbox, &["NOTES", "--user", "ann"], b"anns-own").await.unwrap();
    until_answer(&ann, "p__env", "anns-own").await;

    assert!(bob.tools().await.is_empty());
    let advice = refusal(&bob, "p__env").await;
    assert_contains(&advice, "run `mcpbay secret set NOTES --user bob`");
    assert_contains(&advice, "or use My access in its console");
    assert_eq!(sandbox.starts("p").len(), 1);
    assert_eq!(sandbox.run(&["check", "--user", "ann"]).await.code, Some(0));
    assert_contains(sandbox.run(&["check", "--user", "bob"]).await.stdout, "NOTES --user bob");
    let typo = set_secret(&sandbox, &["NOTES", "--user", "bbo"], b"bobs-own").await;
    assert_contains(typo.unwrap_err(), "no user `bbo`");

    let anns_child = ann.ask("p__pid").await;
    set_secret(&sandbox, &["NOTES", "--user", "bob"], b"bobs-own").await.unwrap();
    until_answer(&bob, "p__env", "bobs-own").await;
    assert_contains(ann.ask("p__env").await, "anns-own");
    assert_eq!(ann.ask("p__pid").await, anns_child);
}

#[tokio::test]
async fn each_user_has_their_own_login_lists_and_failures() {
    let (provider, sandbox) = setting("").await;
    let (_gateway, [ann, bob, cat]) = team(&sandbox, ["ann", "bob", "cat"]).await;
    assert!(cat.tools().await.is_empty());
    for (client, name) in [(&ann, "ann"), (&bob, "bob")] {
        log_in(&sandbox, name, &["--user", name]).await;
        until_answer(client, "t__whoami", &format!(r#""text":"{name}""#)).await;
        assert_eq!(client.tools().await[3..], [format!("t__for_{name}")]);
    }
    assert!(cat.tools().await.is_empty());
    assert_contains(refusal(&cat, "t__whoami").await, "run `mcpbay login t --user YOUR_NAME`");

    provider.books().grants[0].access.clear();
    provider.books().token_endpoint_is_down = true;
    assert_contains(refusal(&ann, "t__whoami").await, "run `mcpbay login t --user ann`");
    assert_eq!(bob.ask("t__whoami").await, "bob");
}

#[tokio::test]
async fn a_shared_server_has_a_login_of_its_own() {
    let (provider, sandbox) = setting("").await;
    let (_gateway, [ann, bob]) = team(&sandbox, ["ann", "bob"]).await;
    log_in(&sandbox, "ann", &["--user", "ann"]).await;
    log_in(&sandbox, "operator", &[]).await;
    let config = std::fs::read_to_string(sandbox.path("gateway.toml")).unwrap();
    sandbox
        .configure(&config.replace(&provider.table(), &(provider.table() + "scope = 'shared'\n")));
    until_answer(&ann, "t__whoami", "it needs a login: run `mcpbay login t`").await;
    assert_contains(refusal(&bob, "t__whoami").await, "it needs a login");
    for command in [&["login", "--no-browser"][..], &["logout"]] {
        let ran = sandbox.run(&[command, &["t", "--user", "ann"]].concat()).await;
        assert_contains(ran.stderr, "leave out --user");
    }

    log_in(&sandbox, "robot", &[]).await;
    until_answer(&ann, "t__whoami", "robot").await;
    assert_eq!(bob.ask("t__whoami").await, "robot");
}
