//! When a child is started for its list, and when the cache answers instead.

use std::fs;

use futures_util::future::join_all;
use serde_json::json;
use tokio::process::Command;

use crate::support::*;

fn command_in(sandbox: &Sandbox, project: &str, args: &[&str]) -> Command {
    fs::create_dir_all(sandbox.path(project)).unwrap();
    let mut command = sandbox.command(args);
    command.current_dir(sandbox.path(project));
    command
}

async fn host_in(sandbox: &Sandbox, project: &str) -> Client {
    Client::stdio(command_in(sandbox, project, &["serve"]), LEGACY.into()).await
}

async fn check_in(sandbox: &Sandbox, project: &str) {
    assert!(command_in(sandbox, project, &["check"]).output().await.unwrap().status.success());
}

/// A server that reads its script from the project, so that each project has its own version.
fn puppet_of_the_project(sandbox: &Sandbox) {
    sandbox.configure(&format!(
        "[servers.p]\ncommand = '{}'\nargs = ['${{project}}/p.json']\n[limits]\nlist_wait = '1h'",
        example("puppet").display()
    ));
}

fn script_in(sandbox: &Sandbox, project: &str, script: serde_json::Value) {
    fs::create_dir_all(sandbox.path(project)).unwrap();
    fs::write(sandbox.path(project).join("p.json"), script.to_string()).unwrap();
}

#[tokio::test]
async fn with_a_cached_list_only_the_child_that_is_called_starts() {
    let sandbox = Sandbox::new();
    let server = |name| sandbox.puppet(name, json!({ "tools": ["pid"] }));
    let servers = server("called") + &server("idle");
    sandbox.configure(&servers);
    sandbox.run(&["check"]).await;
    let endpoint = sandbox.http().await;
    let clients = [
        host_in(&sandbox, "new").await,
        sandbox.stdio(Options::offering(LEGACY, json!({ "sampling": {} }))).await,
        sandbox.stdio(MODERN).await,
        endpoint.client(LEGACY).await,
    ];
    for client in &clients {
        assert_eq!(client.tools().await, ["called__pid", "idle__pid"]);
        client.ask("called__pid").await;
    }
    sandbox.configure(&(servers + &server("added")));
    clients[0].event_of("notifications/tools/list_changed").await;
    // This edit is noticed after any start that the requests above have caused.
    sandbox.puppet("called", json!({ "tools": ["pid", "new"] }));
    let last = host_in(&sandbox, "last").await;
    eventually("the edit was listed", async || (last.tools().await.len() == 4).then_some(())).await;
    assert_eq!(sandbox.starts("idle").len(), 1);
}

#[tokio::test]
async fn an_edited_file_is_checked_by_a_child_that_then_stops() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["old"] }), "keep_alive = true");
    sandbox.run(&["check"]).await;
    sandbox.puppet("p", json!({ "tools": ["newer"] }));
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.tools().await, ["p__old"]);
    client.event_of("notifications/tools/list_changed").await;
    assert_eq!(client.tools().await, ["p__newer"]);
    until_exited(sandbox.starts("p")[1]).await;
}

#[tokio::test]
async fn a_project_gets_its_own_list_or_else_the_latest_even_from_a_running_gateway() {
    let sandbox = Sandbox::new();
    puppet_of_the_project(&sandbox);
    for project in ["a", "b"] {
        script_in(&sandbox, project, json!({ "tools": [project] }));
        check_in(&sandbox, project).await;
    }
    let first = host_in(&sandbox, "a").await;
    assert_eq!(first.tools().await, ["p__a"]);
    assert_eq!(host_in(&sandbox, "new").await.tools().await, ["p__b"]);

    script_in(&sandbox, "a", json!({ "tools": ["changed"] }));
    check_in(&sandbox, "a").await;
    assert_eq!(host_in(&sandbox, "a").await.tools().await, ["p__changed"]);
    assert_eq!(host_in(&sandbox, "b").await.tools().await, ["p__b"]);
    assert_eq!(first.tools().await, ["p__changed"]);
}

#[tokio::test]
async fn a_failure_in_one_project_does_not_count_in_another() {
    let sandbox = Sandbox::new();
    puppet_of_the_project(&sandbox);
    script_in(&sandbox, "bad", json!({ "dies_saying": "no repository" }));
    script_in(&sandbox, "good", json!({ "tools": ["t"], "start_ms": 300 }));
    let bad = host_in(&sandbox, "bad").await;
    assert_eq!(bad.tools().await, [] as [&str; 0]);
    let good = host_in(&sandbox, "good").await;
    assert_eq!(good.tools().await, ["p__t"]);
    assert_eq!(good.ask("p__t").await, "p:t");
}

#[tokio::test]
async fn a_host_lists_for_itself_if_the_first_listing_that_it_waits_for_fails() {
    let sandbox = Sandbox::new();
    puppet_of_the_project(&sandbox);
    script_in(&sandbox, "bad", json!({ "starts_on_cue": true }));
    script_in(&sandbox, "good", json!({ "tools": ["t"] }));
    let (bad, good) = (host_in(&sandbox, "bad").await, host_in(&sandbox, "good").await);
    bad.send(bad.compose("tools/list", json!({}))).await;
    let started = async || fs::read_to_string(sandbox.path("bad/p.pids")).ok()?.trim().parse().ok();
    let pid: u32 = eventually("it started", started).await;
    let fail = async {
        good.request("ping", json!({})).await;
        let mut system = sysinfo::System::new().unwrap();
        let pid = sysinfo::Pid::from_u32(pid);
        system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), true);
        let _ = system.process(pid).unwrap().kill();
    };
    assert_eq!(tokio::join!(good.tools(), fail).0, ["p__t"]);
}

#[tokio::test]
async fn hosts_in_many_projects_share_one_first_listing() {
    let script = json!({ "tools": ["t"], "start_ms": 300 });
    let sandbox = Sandbox::with_puppet(script, "[limits]\nlist_wait = '1h'");
    let hosts = join_all(["a", "b", "c", "d"].map(|project| host_in(&sandbox, project))).await;
    assert_eq!(join_all(hosts.iter().map(Client::tools)).await, [["p__t"]; 4]);
    assert_eq!(sandbox.starts("p").len(), 1);
}

#[tokio::test]
async fn a_slow_new_server_is_listed_after_its_host_has_left() {
    let cases = [("", true), ("", false), ("scope = 'session'", true)];
    join_all(cases.map(async |(scope, waits_for_the_list)| {
        let script = json!({ "tools": ["late"], "starts_on_cue": true });
        let wait = if waits_for_the_list { "100ms" } else { "1h" };
        let sandbox =
            Sandbox::with_puppet(script, &format!("{scope}\n[limits]\nlist_wait = '{wait}'"));
        let host = sandbox.stdio(LEGACY).await;
        match waits_for_the_list {
            true => assert_eq!(host.tools().await, [] as [&str; 0]),
            false => host.send(host.compose("tools/list", json!({}))).await,
        }
        host.close().await;
        sandbox.cue("p");
        sandbox.until_received("p", "tools/list", 1).await;
        until_exited(sandbox.starts("p")[0]).await;
        assert_eq!(sandbox.stdio(LEGACY).await.tools().await, ["p__late"]);
        assert_eq!(sandbox.starts("p").len(), 1);
    }))
    .await;
}

#[tokio::test]
async fn after_check_a_command_starts_no_server_and_says_if_a_list_may_be_old() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["send"] }), "confirm = ['s*']");
    sandbox.run(&["check"]).await;
    for args in [&["tools"][..], &["audit", "stats"], &["install", "codex", "--print"]] {
        let ran = sandbox.run(args).await;
        assert_contains(ran.stdout, "p__send");
        assert!(!ran.stderr.contains("have changed"), "{}", ran.stderr);
    }
    sandbox.puppet("p", json!({ "tools": ["send", "new"] }));
    assert_contains(sandbox.run(&["tools"]).await.stderr, "server `p`: it may have changed");
    assert_eq!(sandbox.starts("p").len(), 1);
}

#[tokio::test]
async fn commands_explain_a_server_of_other_projects_and_do_not_start_it() {
    let sandbox = Sandbox::with_puppet(json!({}), "projects = ['elsewhere']\nconfirm = ['s*']");
    let hidden = sandbox.run(&["tools", "--hidden"]).await.stdout;
    assert_contains(&hidden, "p__*  ");
    assert_contains(&hidden, "gateway.toml:2: this folder is not among its server's `projects`");
    let installed = sandbox.run(&["install", "codex", "--print"]).await;
    assert_contains(installed.stderr, "install again from one of its `projects`");
    assert_eq!((installed.code, sandbox.starts("p").len()), (Some(0), 0));
}

#[tokio::test]
async fn a_list_that_names_its_project_is_not_served_in_another() {
    let sandbox = Sandbox::new();
    puppet_of_the_project(&sandbox);
    let notes =
        |name| url::Url::from_file_path(sandbox.path(name).join("notes")).unwrap().to_string();
    for name in ["a", "b", "c"] {
        script_in(&sandbox, name, json!({ "resources": [notes(name)] }));
    }
    // The first two hosts start together, and the third finds their lists in the cache.
    let list = async |name| {
        let listed = host_in(&sandbox, name).await.request("resources/list", json!({})).await;
        assert_contains(&listed["result"]["resources"][0]["uri"], &notes(name));
    };
    tokio::join!(list("a"), list("b"));
    list("c").await;
}

#[tokio::test]
async fn after_a_check_a_host_with_an_older_list_of_its_own_gets_the_new_one() {
    let sandbox = Sandbox::new();
    puppet_of_the_project(&sandbox);
    let host = async || {
        let options = Options::offering(LEGACY, json!({ "sampling": {} }));
        Client::stdio(command_in(&sandbox, "a", &["serve"]), options).await
    };
    script_in(&sandbox, "a", json!({ "tools": ["pid"] }));
    let first = host().await;
    assert_eq!(first.tools().await, ["p__pid"]);
    first.close().await;

    script_in(&sandbox, "a", json!({ "tools": ["pid", "echo"] }));
    check_in(&sandbox, "a").await;
    let later = host().await;
    let has_new_tool = async || (later.tools().await.len() == 2).then_some(());
    eventually("the host had the new tool", has_new_tool).await;
}
