//! PostgreSQL in SQLite's place.

use std::fs;

use serde_json::json;
use tokio::net::{TcpSocket, TcpStream};

use super::{
    KEY,
    programs::{PASSWORD, Postgres},
};
use crate::{credentials::set_secret, support::*};

fn with_store(sandbox: &Sandbox, url: &str, rest: &str) {
    sandbox.configure(&format!("store.url = '{url}'\n{}{rest}", sandbox.puppet("p", json!({}))));
}

async fn answers(sandbox: &Sandbox) -> Vec<String> {
    let mut answers = Vec::new();
    for query in [
        "--all --json",
        "--limit 2 --csv",
        "--tool P__S*P --user local --server p --since 1h",
        "--outcome error,denied",
        "--text REPORT",
        "--text 报告",
        "--text ÉCOLE",
        r"--text C:\Users",
        "--text 50%",
        "--text behind",
        "stats --by server --json",
        "stats --by user --text report",
        "stats --by user --since 2d",
    ] {
        answers.push(sandbox.audit(&query.split(' ').collect::<Vec<_>>()).await);
    }
    answers
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_moved_store_has_everything_and_answers_alike() {
    let rest = "pin = true\nenv.API_KEY = '${user:KEY}'";
    let (sandbox, postgres) = (Sandbox::with_puppet(json!({}), rest), Postgres::create().await);
    assert_contains(sandbox.run(&["store", "move"]).await.stderr, "under [store]");
    set_secret(&sandbox, &["KEY"], b"kept-through-the-move").await.unwrap();
    sandbox.run(&["approve", "--yes"]).await;
    let client = sandbox.stdio(LEGACY).await;
    for text in ["a Report", "年度报告", "école", r"C:\Users\ann", "50% off", "500"] {
        client.call("p__sleep", json!({ "text": text })).await;
    }
    client.call("p__fail", json!({ "code": 1, "message": "a NUL \0 and text behind it" })).await;
    client.call("no\0such", json!({})).await;
    let before = answers(&sandbox).await;
    assert_eq!(
        before[4..10].iter().map(|it| it.matches("p__").count()).collect::<Vec<_>>(),
        [1, 1, 0, 1, 1, 1]
    );

    with_store(&sandbox, &postgres.url(), rest);
    assert_contains(sandbox.run(&["store", "move"]).await.stderr, "stop it first");
    client.close().await;
    let mut with_new_key = sandbox.command(&["store", "move"]);
    with_new_key.env("MCPBAY_KEY", KEY).status().await.unwrap();
    assert_contains(sandbox.stderr(), "another key than the key in MCPBAY_KEY");
    assert_contains(sandbox.run(&["check"]).await.stdout, "run `mcpbay store move`");
    assert_contains(sandbox.run(&["store", "move"]).await.stderr, "Moved the audit log");
    assert_contains(sandbox.run(&["store", "move"]).await.stderr, "no store to move");

    // Another machine, which has only the key.
    let key = fs::read_to_string(sandbox.path("state/key")).unwrap();
    let mut other = Sandbox::new();
    with_store(&other, &postgres.url(), rest);
    assert_contains(other.run(&["serve", "--http", "0"]).await.stderr, "is missing");
    other.env("MCPBAY_KEY", KEY);
    assert_contains(other.run(&["serve", "--http", "0"]).await.stderr, "another key");
    assert!(fs::read_dir(other.path("state")).unwrap().next().is_none());
    other.env("MCPBAY_KEY", &key);
    assert_eq!(answers(&other).await, before);
    other.audit(&["rebuild"]).await;
    assert_eq!(answers(&other).await, before);
    assert_contains(other.run(&["call", "p__env"]).await.stdout, "kept-through-the-move");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn any_machine_notices_a_change_to_the_copy_of_a_journal() {
    let (sandbox, postgres) = (Sandbox::new(), Postgres::create().await);
    with_store(&sandbox, &postgres.url(), "");
    sandbox.run(&["call", "p__sleep", r#"{"text": "real"}"#]).await;
    fs::remove_dir_all(sandbox.path("state/audit")).unwrap();
    assert_contains(sandbox.audit(&["verify"]).await, "in the store, is intact. Records: 3");

    for (change, fault) in [
        (
            "UPDATE audit_journal SET lines = replace(encode(lines, 'escape'), 'real', 'fake')::bytea",
            "in the store: record 2 was changed",
        ),
        ("DELETE FROM audit_journal", "bytes were cut after record 0"),
    ] {
        postgres.ask(change).await.unwrap();
        let ran = sandbox.run(&["audit", "verify"]).await;
        assert_eq!(ran.code, Some(1));
        assert_contains(ran.stdout, fault);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn what_a_restored_backup_lacks_is_shipped_again() {
    let (sandbox, postgres) = (Sandbox::new(), Postgres::create().await);
    with_store(&sandbox, &postgres.url(), "");
    sandbox.run(&["call", "p__count"]).await;
    postgres.ask("CREATE DATABASE postgres_backup TEMPLATE postgres").await.unwrap();
    sandbox.run(&["call", "p__pid"]).await;
    with_store(&sandbox, &(postgres.url() + "_backup"), "");
    assert_eq!(column(&sandbox.audited(&[]).await, "tool"), ["p__count", "p__pid"]);
    sandbox.audit(&["verify"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn a_rebuild_mends_the_copy_and_another_keys_journal_stays_at_home() {
    let (personal, mut sandbox) = (Sandbox::with_puppet(json!({}), ""), Sandbox::new());
    personal.run(&["call", "p__sleep", r#"{"text": "personal"}"#]).await;
    let postgres = Postgres::create().await;
    with_store(&sandbox, &postgres.url(), "");
    sandbox.env("MCPBAY_KEY", KEY);
    sandbox.run(&["call", "p__count"]).await;
    let foreign = personal.segments().remove(0);
    fs::copy(&foreign, sandbox.path("state/audit").join(foreign.file_name().unwrap())).unwrap();
    postgres.ask("DELETE FROM audit_journal").await.unwrap();
    sandbox.audit(&["rebuild"]).await;
    assert_eq!(column(&sandbox.audited(&[]).await, "tool"), ["p__count"]);
    assert_contains(sandbox.run(&["audit", "verify"]).await.stdout, "in the store, is intact");

    let earlier = personal.path("state/key");
    sandbox.exits_with(0, &["key", "repair", "--earlier", earlier.to_str().unwrap()]).await;
    assert_eq!(column(&sandbox.audited(&[]).await, "tool"), ["p__sleep", "p__count"]);
    sandbox.audit(&["verify"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn replicas_go_on_under_a_new_key_when_theirs_is_lost() {
    let (mut sandbox, postgres) = (Sandbox::new(), Postgres::create().await);
    with_store(&sandbox, &postgres.url(), "");
    sandbox.run(&["call", "p__count"]).await;
    fs::remove_dir_all(sandbox.path("state")).unwrap();
    sandbox.env("MCPBAY_KEY", KEY);
    assert_contains(sandbox.exits_with(1, &["call", "p__pid"]).await, "key repair --lost");
    sandbox.exits_with(1, &["key", "repair"]).await;
    sandbox.exits_with(0, &["key", "repair", "--lost"]).await;
    sandbox.exits_with(0, &["call", "p__pid"]).await;
    assert_eq!(column(&sandbox.audited(&[]).await, "tool"), ["p__count", "p__pid"]);
    sandbox.audit(&["verify"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn neither_a_silent_first_host_nor_a_locked_table_hangs_a_command() {
    let (sandbox, postgres) = (Sandbox::new(), Postgres::create().await);
    // Once its backlog is full, it drops connection attempts as a dead machine does.
    let silent = TcpSocket::new_v4().unwrap();
    silent.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let silent = silent.listen(0).unwrap();
    let address = silent.local_addr().unwrap();
    let _filling = TcpStream::connect(address).await.unwrap();
    with_store(&sandbox, &postgres.url().replace('@', &format!("@{address},")), "");
    assert_eq!(sandbox.run(&["secret", "list"]).await.code, Some(0));

    with_store(&sandbox, &postgres.url(), "");
    tokio::select! {
        _ = postgres.ask("BEGIN; LOCK TABLE vault; SELECT pg_sleep(100)") => unreachable!(),
        () = eventually("the command gave up", async || {
            sandbox.run(&["secret", "list"]).await.stderr.contains("lock timeout").then_some(())
        }) => {}
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn keep_deletes_the_days_of_a_machine_that_is_gone() {
    let postgres = Postgres::create().await;
    let [gone, running] = [(); 2].map(|()| machine_with_own_clock(&postgres));
    gone.call_on([0, 0, 0, 1]).await;
    running.call_on(2..=7).await;
    assert_eq!(running.days_on_record().await, [2, 3, 4, 5, 6, 7]);

    // Nor does that machine ship them again if it comes back.
    gone.call_on([7]).await;
    assert_eq!(gone.days_on_record().await, [2, 3, 4, 5, 6, 7, 7]);
    assert_eq!(gone.segments().len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn one_replicas_wrong_clock_deletes_nothing_and_stops_no_record() {
    let postgres = Postgres::create().await;
    let [right, ahead, behind] = [(); 3].map(|()| machine_with_own_clock(&postgres));
    for day in 0..=3 {
        right.call_on([day]).await;
        ahead.call_on([day + 365]).await;
    }
    assert_eq!(right.days_on_record().await, [0, 1, 2, 3, 365, 366, 367, 368]);
    right.call_on(4..=6).await;
    behind.call_on([-365]).await;
    right.call_on([7]).await;
    assert_eq!(right.days_on_record().await, [-365, 1, 2, 3, 4, 5, 6, 7, 365, 366, 367, 368]);
}

fn machine_with_own_clock(postgres: &Postgres) -> Sandbox {
    let mut sandbox = Sandbox::new().with_own_clock();
    with_store(&sandbox, &postgres.url(), "[audit]\nkeep = '3d'");
    sandbox.env("MCPBAY_KEY", KEY);
    sandbox
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn tls_is_verified_and_a_refusal_stops_the_start() {
    let (sandbox, postgres) = (Sandbox::new(), Postgres::create().await);
    let (url, trust) =
        (postgres.url(), format!("?sslrootcert={}", postgres.certificate().display()));
    postgres
        .ask("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
        .await
        .unwrap();
    for (url, cause) in [
        (format!("{url}?sslmode=require"), "invalid peer certificate"),
        (url.replace("localhost", "127.0.0.1") + &trust, "not valid for name"),
        (format!("{url}?sslrootcert=missing.pem"), "cannot read a PEM certificate"),
        (url.replace(PASSWORD, "a-wrong-password"), "password authentication failed"),
        (format!("{url}x"), "does not exist"),
        (format!("{}/latin", url.rsplit_once('/').unwrap().0), "UTF8"),
    ] {
        with_store(&sandbox, &url, "");
        let ran = sandbox.run(&["serve", "--http", "0"]).await;
        assert_eq!(ran.code, Some(1));
        assert_contains(&ran.stderr, cause);
        assert!(!ran.stderr.contains("-password"), "{}", ran.stderr);
    }

    with_store(&sandbox, &format!("{url}{trust}&sslmode=verify-full"), "");
    let _gateway = sandbox.http().await;
    let encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE application_name = 'mcpbay'";
    assert_eq!(postgres.ask(encrypted).await.unwrap(), "t");

    postgres.ask("INSERT INTO migrations VALUES (1000)").await.unwrap();
    assert_contains(sandbox.run(&["check"]).await.stdout, "written by a newer mcpbay");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and nginx"]
async fn calls_are_selected_and_summed_by_host_and_project() {
    let (mut sandbox, postgres) = (Sandbox::new(), Postgres::create().await);
    sandbox.env("MCPBAY_KEY", KEY);
    with_store(&sandbox, &postgres.url(), "");
    sandbox.assert_hosts_and_projects_are_found().await;
}
