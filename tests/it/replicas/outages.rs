//! Under load, while one part after another goes away.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Cluster, Replica, USERS, as_user, text_of};
use crate::support::*;

const MOST_CALLS: usize = 20_000;

/// Each user calls through nginx with a client of each era, one call after another.
struct Load {
    /// By the call's text, which begins with its user: whether it succeeded.
    ended: Arc<Mutex<HashMap<String, bool>>>,
    stop: CancellationToken,
    clients: JoinSet<()>,
}

impl Load {
    async fn on(cluster: &Cluster) -> Self {
        let mut load =
            Self { ended: Arc::default(), stop: CancellationToken::new(), clients: JoinSet::new() };
        for (user, revision) in (0..USERS).flat_map(|user| [(user, LEGACY), (user, MODERN)]) {
            let url = format!("{}/mcp", cluster.nginx.origin);
            let client = Client::http(&url, as_user(user, revision)).await;
            let (ended, stop) = (load.ended.clone(), load.stop.clone());
            load.clients.spawn(async move {
                for number in (0..MOST_CALLS).take_while(|_| !stop.is_cancelled()) {
                    let text = format!("u{user} {revision} {number}");
                    // Some are still under way when their replica would have closed.
                    let ms = if number % 40 == 39 { 1500 } else { 40 };
                    let params =
                        json!({ "name": "p__sleep", "arguments": { "text": text, "ms": ms } });
                    let response = client.post(client.compose("tools/call", params)).await;
                    let reply = response.text().await.unwrap_or_default();
                    ended
                        .lock()
                        .insert(text.clone(), reply.contains(&format!(r#""text":"{text}""#)));
                }
            });
        }
        load.goes_on().await;
        load
    }

    async fn goes_on(&self) {
        let enough = self.ended.lock().len() + 300;
        eventually("calls went on", async || (self.ended.lock().len() >= enough).then_some(()))
            .await;
    }

    /// Checks that no call ran twice, and that the store has each that ran exactly once. Returns
    /// those that failed.
    async fn end(self, cluster: &Cluster) -> Vec<String> {
        self.stop.cancel();
        self.clients.join_all().await;
        let (ended, runs) = (std::mem::take(&mut *self.ended.lock()), cluster.runs());
        assert!(runs.values().all(|&times| times == 1));
        let calls = eventually("every call was shipped", async || {
            let calls = cluster.sandbox.audited(&["--all"]).await.as_array()?.clone();
            let over = calls.iter().filter(|call| call["outcome"] != "running");
            let over: HashSet<_> = over.map(text_of).collect();
            runs.keys().all(|text| over.contains(text)).then_some(calls)
        });
        let calls = calls.await;
        let outcomes: HashMap<_, _> =
            calls.iter().map(|it| (text_of(it), &it["outcome"])).collect();
        assert_eq!(outcomes.len(), calls.len());
        assert!(ended.iter().all(|(text, has_succeeded)| !has_succeeded || outcomes[text] == "ok"));
        let stats = cluster.sandbox.audited(&["stats", "--by", "server"]).await;
        assert_eq!(stats[0]["calls"], Value::from(calls.len()));
        assert_contains(cluster.sandbox.audit(&["verify"]).await, "in the store, is intact");
        ended.into_iter().filter(|(_, has_succeeded)| !has_succeeded).map(|it| it.0).collect()
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_rolling_restart_fails_no_call() {
    let mut cluster = Cluster::start("").await;
    let load = Load::on(&cluster).await;
    let homes: HashSet<_> = cluster.nginx.routes().into_iter().collect();
    assert_eq!(homes.len(), USERS, "each user keeps to one replica");
    for replica in 0..3 {
        cluster.restart(replica, Signal::TERM).await;
        let (port, before) = (cluster.replicas[replica].port, cluster.nginx.routes().len());
        let is_there = |(_, at): &(String, u16)| *at == port;
        eventually("its users came back", async || {
            let are_back = cluster.nginx.routes()[before..].iter().any(is_there);
            (are_back || !homes.iter().any(is_there)).then_some(())
        })
        .await;
    }
    load.goes_on().await;
    assert_eq!(load.end(&cluster).await, [] as [&str; 0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_killed_replica_fails_only_its_calls_in_flight() {
    let mut cluster = Cluster::start("").await;
    let load = Load::on(&cluster).await;
    let homes: HashMap<_, _> = cluster.nginx.routes().into_iter().collect();
    let victim = cluster.replicas.iter().position(|it| it.port == homes["u0"]).unwrap();
    cluster.replicas[victim].process.kill().await.unwrap();
    load.goes_on().await;
    // It ships what the killed run has left.
    cluster.replicas[victim] = Replica::start(&cluster.sandbox, homes["u0"]).await;

    let failed = load.end(&cluster).await;
    let clients: HashSet<_> = failed.iter().map(|text| text.rsplit_once(' ').unwrap().0).collect();
    assert!(!failed.is_empty() && clients.len() == failed.len(), "{failed:?}");
    assert!(failed.iter().all(|text| homes[&text[..2]] == homes["u0"]), "{failed:?}");
    let interrupted = cluster.sandbox.audited(&["--outcome", "interrupted"]).await;
    assert!(interrupted.as_array().unwrap().iter().all(|call| failed.contains(&text_of(call))));
    cluster.sandbox.audit(&["rebuild"]).await;
    assert_eq!(cluster.sandbox.audited(&["--outcome", "interrupted"]).await, interrupted);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_call_whose_second_replica_dies_is_not_sent_to_the_third() {
    let mut cluster = Cluster::start("").await;
    let client = Client::http(&format!("{}/mcp", cluster.nginx.origin), as_user(1, MODERN)).await;
    let serving = async |cluster: &Cluster| {
        let before = cluster.nginx.routes().len();
        client.ask("p__count").await;
        let logged = async || Some(cluster.nginx.routes().get(before)?.1);
        let port = eventually("nginx logged the call", logged).await;
        cluster.replicas.iter().position(|it| it.port == port).unwrap()
    };
    let first = serving(&cluster).await;
    cluster.replicas[first].process.kill().await.unwrap();
    let second = serving(&cluster).await;
    // nginx must believe in the first again.
    cluster.replicas[first] = Replica::start(&cluster.sandbox, cluster.replicas[first].port).await;
    eventually("it was back", async || (serving(&cluster).await == first).then_some(())).await;
    cluster.replicas[first].process.kill().await.unwrap();

    let params = json!({ "name": "p__sleep", "arguments": { "text": "once", "ms": 30_000 } });
    let (response, ()) = tokio::join!(client.post(client.compose("tools/call", params)), async {
        eventually("it ran", async || cluster.runs().remove("once")).await;
        cluster.replicas[second].process.kill().await.unwrap();
    });
    assert_eq!((response.status().as_u16(), cluster.runs()["once"]), (502, 1));
    cluster.replicas[3 - first - second].process.kill().await.unwrap();
    assert_eq!(client.post(client.compose("ping", json!({}))).await.status(), 502);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn calls_go_on_while_the_database_is_down_and_each_reaches_it_once() {
    let mut cluster = Cluster::start("").await;
    let load = Load::on(&cluster).await;
    cluster.postgres.stop().await;
    load.goes_on().await;
    cluster.restart(0, Signal::TERM).await;
    cluster.sandbox.until_logged("starting without the store").await;
    assert_contains(cluster.sandbox.run(&["audit"]).await.stderr, "cannot use the store at");
    load.goes_on().await;
    // With no further call to bring the shipping on.
    load.stop.cancel();
    cluster.postgres.start().await;
    assert_eq!(load.end(&cluster).await, [] as [&str; 0]);
    assert!(!cluster.sandbox.stderr().contains(super::programs::PASSWORD));
}
