//! Whose secret is masked where, and what no secret may hide.

use serde_json::{Value, json};

use super::{assert_not_kept, refusal, set_secret, team::team, until_answer};
use crate::support::*;

const IN_ENV: &str = "env = { API_KEY = '${user:KEY}' }\n";

/// With a server `p` that takes each user's key, and a server `q` that takes none.
fn two_servers(script: Value) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.configure(&(sandbox.puppet("p", json!({})) + IN_ENV + &sandbox.puppet("q", script)));
    sandbox
}

async fn set_key(sandbox: &Sandbox, user: &str, client: &Client, key: &str) {
    set_secret(sandbox, &["KEY", "--user", user], key.as_bytes()).await.unwrap();
    until_answer(client, "p__env", key.lines().next().unwrap()).await;
}

/// Makes a call, and returns its row of the audit log.
async fn recorded(sandbox: &Sandbox, client: &Client, tool: &str, arguments: Value) -> Value {
    client.call(tool, arguments).await;
    sandbox.audited(&["--limit", "1"]).await[0].take()
}

#[tokio::test]
async fn a_secret_masks_only_its_owners_values_and_only_while_it_is_theirs() {
    let sandbox = two_servers(json!({}));
    let (_gateway, [ann, bob]) = team(&sandbox, ["ann", "bob"]).await;
    let keys = json!(["key-no-1", "key-no-2", "key-no-3"]);
    for key in keys.as_array().unwrap() {
        set_key(&sandbox, "ann", &ann, key.as_str().unwrap()).await;
    }
    let seen = async |client| {
        recorded(&sandbox, client, "q__count", json!({ "a": keys })).await["arguments"]["a"].take()
    };
    assert_eq!(seen(&ann).await, json!(["key-no-1", "[redacted]", "[redacted]"]));
    assert_eq!(seen(&bob).await, keys);

    sandbox.run(&["secret", "remove", "KEY", "--user", "ann"]).await;
    until_answer(&ann, "p__env", "mcpbay secret set KEY").await;
    assert_eq!(seen(&ann).await, keys);
}

#[tokio::test]
async fn a_member_cannot_hide_what_they_did_behind_a_secret() {
    let sandbox = two_servers(json!({}));
    let (_gateway, [annabel]) = team(&sandbox, ["annabel"]).await;
    let arguments = json!({ "database_1": "production", "sql": "DROP TABLE orders" });
    for key in ["q__count", "q__gone1", "annabel", "database_1", "production", "DROP TABLE\norders"]
    {
        set_key(&sandbox, "annabel", &annabel, key).await;
        for tool in ["q__count", "q__gone1"] {
            let row = recorded(&sandbox, &annabel, tool, arguments.clone()).await;
            assert_eq!([&row["user"], &row["tool"]], ["annabel", tool]);
            assert_eq!(row["arguments"], arguments);
        }
        let crash = annabel.call("p__crash", json!({ "text": format!("bad {key}") })).await;
        assert_contains(text(&crash), "bad [redacted]");
    }
    assert!(!sandbox.stderr().contains(r#"tool="[redacted]""#));
    let events = sandbox.audited(&["--events"]).await;
    assert!(!events.to_string().contains("[redacted]"), "{events}");
}

#[tokio::test]
async fn a_secret_changes_nothing_in_a_failure_that_users_share() {
    let sandbox = two_servers(json!({ "dies_saying": "database is down" }));
    set_secret(&sandbox, &["KEY"], b"database").await.unwrap();
    let (_gateway, [ann, bob]) = team(&sandbox, ["ann", "bob"]).await;
    set_key(&sandbox, "ann", &ann, "database").await;
    for client in [ann, bob] {
        assert_contains(refusal(&client, "q__count").await, "database is down");
    }
}

#[tokio::test]
async fn a_secret_of_the_config_masks_values_but_no_names() {
    let sandbox = Sandbox::new();
    let rest = "env = { PASSWORD = 'postgres' }\ndeny = ['pid']\n";
    sandbox.configure(&(sandbox.puppet("postgres", json!({})) + rest));
    let (_gateway, [client]) = team(&sandbox, ["postgres"]).await;
    for tool in ["postgres__count", "postgres__pid"] {
        let row = recorded(&sandbox, &client, tool, json!({ "postgres": "postgres" })).await;
        assert_eq!([&row["user"], &row["tool"]], ["postgres", tool]);
        assert_eq!(row["arguments"], json!({ "postgres": "[redacted]" }));
        sandbox.until_logged(&format!(r#"tool="{tool}""#)).await;
    }
    assert!(!sandbox.audit(&["--events"]).await.contains("[redacted]"));
}

#[tokio::test]
async fn a_server_that_crashes_gives_away_no_value_of_a_variable() {
    let mut sandbox = Sandbox::new();
    let table = sandbox.puppet("p", json!({ "dies_saying": "HIDDEN-arg HIDDEN%2Fenv in" }));
    let rest = "env = { GH = '${TWO}', API_KEY = '${THREE}' }\n";
    sandbox.configure(&(table.replace(".json'", ".json', '--to=${ONE}'") + rest));
    for (name, value) in [("ONE", "HIDDEN-arg"), ("TWO", "HIDDEN/env"), ("THREE", "HIDDEN-3")] {
        sandbox.env(name, value);
    }
    sandbox.env("MCPBAY_LOG", "trace");
    let client = sandbox.stdio(LEGACY).await;
    assert_contains(refusal(&client, "p__count").await, "[redacted] [redacted] in [redacted]");
    client.close().await;
    assert!(!sandbox.stderr().contains("HIDDEN"));
    assert_not_kept(&sandbox.path("state"), "HIDDEN");
}

#[tokio::test]
async fn an_id_or_a_host_in_a_variable_is_recorded() {
    let values = ["3f2b8c1e-9a4d-4e7b-8c21-5d6e7f8a9b0c", "prod.c9akciq32xyz.db.example"];
    let mut sandbox = Sandbox::with_puppet(json!({}), "env = { A = '${PROJECT}', B = '${DB}' }");
    sandbox.env("PROJECT", values[0]);
    sandbox.env("DB", values[1]);
    let client = sandbox.stdio(LEGACY).await;
    let row = recorded(&sandbox, &client, "p__count", json!({ "a": values })).await;
    assert_eq!(row["arguments"]["a"], json!(values));
}
