//! Floods of refused calls and of events.

use futures_util::future::join_all;

use super::*;

/// Each user's token is their name. ann may make one call a day, and the token of cy has expired.
fn team() -> Sandbox {
    let user = |name: &str, rest: &str| {
        let hash = token_hash(name);
        format!("[users.{name}]\ntoken_sha256 = '{hash}'\n{rest}\n")
    };
    let users =
        [user("ann", "rate_limit = '1/day'"), user("bob", ""), user("cy", "expires = 2020-01-01")];
    sandbox(&users.concat())
}

fn token(name: &str) -> Options {
    Options { headers: vec![("authorization", format!("Bearer {name}"))], ..MODERN.into() }
}

/// The details of the events that `query` selects.
async fn details(sandbox: &Sandbox, query: &[&str]) -> Vec<String> {
    column(&sandbox.audited(&[&["--events", "--all"], query].concat()).await, "detail")
}

/// How many records the summaries among `details` stand for.
fn counted(details: &[String]) -> usize {
    details.iter().filter_map(|it| it.split_once(" more from ")?.0.parse::<usize>().ok()).sum()
}

/// Sends ann's refused calls, and returns how many have a record of their own once all the others
/// are in summaries.
async fn refuse(sandbox: &Sandbox, ann: &Client, tool: &str, calls: usize, text: &str) -> usize {
    for _ in 0..calls / 10 {
        join_all((0..10).map(|_| ann.call(tool, json!({ "text": text })))).await;
    }
    eventually("every refusal was recorded or counted", async || {
        let rows = sandbox.audited(&["--all", "--user", "ann", "--outcome", "denied"]).await;
        let rows = rows.as_array()?.len();
        let summaries = details(sandbox, &["--user", "ann", "--text", "calls_refused"]).await;
        (rows + counted(&summaries) == calls).then_some(rows)
    })
    .await
}

#[tokio::test]
async fn a_flood_of_refusals_is_summed_up_under_its_user_and_spares_the_others() {
    let sandbox = team();
    let gateway = sandbox.http().await;
    let (ann, bob) = (gateway.client(token("ann")).await, gateway.client(token("bob")).await);
    ann.ask("p__count").await;
    let rows = refuse(&sandbox, &ann, "p__pid", 1200, "").await;
    assert!((1000..1100).contains(&rows), "{rows}");
    assert_contains(&details(&sandbox, &["--user", "ann"]).await[0], r#" of "p__pid""#);

    bob.call("p__missing", json!({})).await;
    sandbox.until_logged("p__missing").await;
    assert_eq!(column(&sandbox.audited(&["--user", "bob"]).await, "outcome"), ["denied"]);
    let is_line_of_a_call = |line: &&str| line.contains("p__pid") && line.contains("denied");
    assert_eq!(sandbox.stderr().lines().filter(is_line_of_a_call).count(), rows);
}

#[tokio::test]
async fn large_refused_calls_are_bounded_in_bytes() {
    let sandbox = team();
    let gateway = sandbox.http().await;
    let ann = gateway.client(token("ann")).await;
    refuse(&sandbox, &ann, &"no such tool ".repeat(300), 600, &"many words ".repeat(500)).await;
    let bytes: u64 = sandbox.segments().iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(bytes < 5 << 19, "{bytes}");
}

#[tokio::test]
async fn a_strangers_refused_logins_hide_no_users() {
    let sandbox = team();
    let gateway = sandbox.http().await;
    for name in std::iter::repeat_n("a stranger", 150).chain(["cy"]) {
        let client = gateway.client(token(name)).await;
        assert_eq!(client.post(client.compose("tools/list", json!({}))).await.status(), 401);
    }
    assert_contains(details(&sandbox, &["--user", "cy"]).await.concat(), "expired");
    let recorded = eventually("every attempt was recorded or counted", async || {
        let details = details(&sandbox, &["--text", "login_refused"]).await;
        let recorded = details.iter().filter(|it| it.contains("not known")).count();
        (recorded + counted(&details) == 150).then_some(recorded)
    });
    assert!((100..110).contains(&recorded.await));
}

#[tokio::test]
async fn a_flood_of_made_up_names_hides_no_denied_tool() {
    let sandbox = sandbox("[profiles.default]\ndeny = ['p__env']\n");
    let client = sandbox.stdio(LEGACY).await;
    client.ask("p__count").await;
    for number in 0..600 {
        client.call(&format!("junk{number}"), json!({ "text": "many words ".repeat(300) })).await;
    }
    for _ in 0..20 {
        client.call("p__env", json!({ "path": "/prod" })).await;
    }
    client.close().await;
    let denied = sandbox.audited(&["--tool", "p__env"]).await;
    assert_eq!(denied[0]["arguments"]["path"], "/prod");
    assert_contains(details(&sandbox, &[]).await.concat(), r#" of "p__env""#);
}
