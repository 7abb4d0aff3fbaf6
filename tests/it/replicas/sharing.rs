//! What begins on one replica, and goes on at another.

use std::{collections::HashSet, fs, path::PathBuf};

use futures_util::future::join_all;
use reqwest::redirect;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Cluster, Replica, as_user};
use crate::{
    console::Browser,
    credentials::{provider::Provider, set_secret, until_answer},
    support::*,
};

impl Cluster {
    /// One browser, whose requests nginx may send to any replica.
    async fn browser(&self, token: &str) -> [Browser; 3] {
        let first = Browser::signed_in(&self.nginx.origin, token).await;
        std::array::from_fn(|at| first.sent_to(&self.replicas[at].origin()))
    }

    async fn clients(&self, user: usize) -> Vec<Client> {
        join_all(self.replicas.iter().map(|replica| replica.client(as_user(user, LEGACY)))).await
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_login_works_on_every_replica_and_is_refreshed_once() {
    let provider = Provider::start().await;
    let cluster = Cluster::start(&provider.table()).await;
    let (clients, browser) = (cluster.clients(1).await, cluster.browser("u1").await);

    let begun = browser[0].post("connect", "server=t").await;
    let address = begun.headers()["refresh"].to_str().unwrap().trim_start_matches("0; url=");
    let person = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let person = person.redirect(redirect::Policy::none()).build().unwrap();
    let agreed = person.get(format!("{address}&person=ann")).send().await.unwrap();
    let back = agreed.headers()["location"].to_str().unwrap().split_once("/console/").unwrap().1;
    assert_eq!(browser[1].get(back).await.status(), 303);
    assert_eq!(browser[2].get(back).await.status(), 400);

    for client in &clients {
        until_answer(client, "t__whoami", r#""ann""#).await;
    }
    for round in 1..=3 {
        provider.books().expire_tokens();
        let calls = clients.iter().flat_map(|client| (0..10).map(|_| client.ask("t__whoami")));
        assert!(join_all(calls).await.iter().all(|answer| answer == "ann"));
        let books = provider.books();
        assert_eq!((books.refreshes, books.reuses), (round, 0));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_secret_reaches_every_replica_also_after_the_database_was_down() {
    let scripts = Sandbox::new();
    let server = scripts.puppet("s", json!({})) + "env.API_KEY = '${user:KEY}'";
    let mut cluster = Cluster::start(&server).await;
    let clients = cluster.clients(1).await;
    for value in ["first-value", "second-value"] {
        set_secret(&cluster.sandbox, &["KEY", "--user", "u1"], value.as_bytes()).await.unwrap();
        for client in &clients {
            until_answer(client, "s__env", value).await;
        }
        cluster.postgres.stop().await;
        assert_contains(
            cluster.replicas[0].client(as_user(1, MODERN)).await.ask("s__env").await,
            value,
        );
        cluster.postgres.start().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn the_console_is_one_and_leaves_the_config_alone() {
    let cluster = Cluster::start("").await;
    let (clients, browser) = (cluster.clients(1).await, cluster.browser("u0").await);
    for (client, number) in clients.iter().zip(0..) {
        client.call("p__sleep", json!({ "text": format!("through-{number}") })).await;
    }
    eventually("one page had the calls of all", async || {
        let page = browser[0].read("audit?text=through-").await;
        (0..3).all(|number| page.contains(&format!("through-{number}"))).then_some(())
    })
    .await;
    for page in ["", "usage", "usage?user=u1&by=server", "events", "approvals", "calls.csv"] {
        browser[1].read(page).await;
    }

    let path = cluster.sandbox.path("gateway.toml");
    let config = fs::read_to_string(&path).unwrap();
    assert!(!browser[1].read("tools").await.contains("Switch off"));
    assert_eq!(browser[1].post("switch", "tool=p__echo&to=off").await.status(), 400);
    assert_eq!(fs::read_to_string(&path).unwrap(), config);

    assert_eq!(browser[2].post("sign-out", "").await.status(), 303);
    assert_eq!(browser[0].get("audit").await.status(), 401);

    let hashes = async || {
        HashSet::<_>::from_iter(join_all(cluster.replicas.iter().map(Replica::readiness)).await)
    };
    let before = hashes().await;
    assert_eq!(before.len(), 1);
    cluster.sandbox.configure(&(config + "# Changed"));
    eventually("all showed the new hash", async || {
        Some(hashes().await).filter(|now| now.len() == 1 && *now != before)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_session_is_served_anywhere_and_a_question_only_where_it_was_asked() {
    let mut cluster = Cluster::start("http.session_timeout = '1s'").await;
    let clients = cluster.clients(1).await;
    let session = clients[0].session.lock().clone();
    let stranger = cluster.replicas[1].client(as_user(2, LEGACY)).await;
    for client in [&clients[1], &stranger] {
        client.session.lock().clone_from(&session);
    }
    assert_eq!(clients[1].ask("p__count").await, "1");
    assert_eq!(stranger.post(stranger.compose("ping", json!({}))).await.status(), 404);
    // That takes long enough for the session to have been idle too long on the other.
    cluster.restart(0, Signal::TERM).await;
    cluster.restart(0, Signal::TERM).await;
    assert_eq!(clients[0].ask("p__count").await, "1");
    assert_eq!(clients[1].ask("p__count").await, "2");

    let modern = join_all(cluster.replicas.iter().map(|it| it.client(as_user(3, MODERN)))).await;
    let mut params = json!({ "name": "p__ask", "arguments": { "text": "asked" } });
    let asked = modern[0].request("tools/call", params.clone()).await["result"].take();
    let questions = asked["inputRequests"].as_object().unwrap().keys();
    params["inputResponses"] = questions.map(|key| (key, json!({ "action": "decline" }))).collect();
    params["requestState"] = asked["requestState"].clone();
    assert_contains(modern[1].request("tools/call", params.clone()).await, "not run again");
    assert_contains(text(&modern[0].request("tools/call", params).await), "decline");
    assert_eq!(cluster.runs()["asked"], 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn nginx_passes_progress_on_while_the_call_runs() {
    let cluster = Cluster::start("").await;
    let client = Client::http(&format!("{}/mcp", cluster.nginx.origin), as_user(1, LEGACY)).await;
    let arguments = json!({ "steps": 2, "every": 600_000 });
    let params =
        json!({ "name": "p__progress", "arguments": arguments, "_meta": { "progressToken": 1 } });
    tokio::select! {
        ended = client.request("tools/call", params) => panic!("{ended}"),
        report = client.event_of("notifications/progress") => assert_eq!(report["params"]["progress"], 1),
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_new_user_inherits_nothing_on_a_replica_that_never_saw_the_old_one_leave() {
    let scripts = Sandbox::new();
    let server = scripts.puppet("s", json!({})) + "env.OWN = '${user_dir}'";
    let Cluster { replicas, sandbox, .. } = &Cluster::start(&server).await;
    let own_folder = async |client: &Client| {
        let env: Value = serde_json::from_str(&client.ask("s__env").await).unwrap();
        PathBuf::from(env["OWN"].as_str().unwrap())
    };
    let earlier = replicas[0].client(as_user(1, MODERN)).await;
    earlier.call("s__note", json!({ "text": "private" })).await;
    fs::write(own_folder(&earlier).await.join("notes"), "private").unwrap();

    // Both edits are deployed at once.
    fs::copy(sandbox.path("gateway.toml"), sandbox.path("next.toml")).unwrap();
    let next = ["--config", "../next.toml", "user"];
    sandbox.run(&[&next[..], &["remove", "u1"]].concat()).await;
    let token = sandbox.run(&[&next[..], &["add", "u1"]].concat()).await.stdout;
    fs::rename(sandbox.path("next.toml"), sandbox.path("gateway.toml")).unwrap();
    let headers = vec![("authorization", format!("Bearer {}", token.trim()))];
    let later = replicas[0].client(Options { headers, ..as_user(1, MODERN) }).await;
    let ping = || later.post(later.compose("ping", json!({})));
    eventually("the token was known", async || (ping().await.status() != 401).then_some(())).await;
    assert_eq!(later.ask("s__note").await, "");
    assert_eq!(fs::read_dir(own_folder(&later).await).unwrap().count(), 0);
}
