//! `status`, `logs`, `restart` and `check SERVER`.

use std::{fs, path::PathBuf, process::Stdio};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::ChildStdout,
    time::timeout,
};

use crate::support::*;

async fn status(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.run(&["status", "--json"]).await.stdout).unwrap()
}

fn pid_of(gateway: &Value) -> u32 {
    gateway["pid"].as_u64().unwrap() as u32
}

async fn host_in(
    sandbox: &Sandbox,
    project: &str,
    args: &[&str],
    revision: &'static str,
) -> Client {
    fs::create_dir_all(sandbox.path(project)).unwrap();
    let mut command = sandbox.command(args);
    command.current_dir(sandbox.path(project));
    Client::stdio(command, revision.into()).await
}

fn run_files(sandbox: &Sandbox, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(sandbox.path("state/run")).unwrap().map(|it| it.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect()
}

async fn until_line(lines: &mut Lines<BufReader<ChildStdout>>, part: &str) {
    let reading = async { while !lines.next_line().await.unwrap().unwrap().contains(part) {} };
    timeout(HANG_TIMEOUT, reading).await.expect(part);
}

#[tokio::test]
async fn without_a_gateway_the_commands_say_so_and_start_nothing() {
    let sandbox = Sandbox::with_puppet(json!({}), &Sandbox::new().puppet("tracker", json!({})));
    assert_eq!(status(&sandbox).await, json!([]));
    let output = sandbox.run(&["status"]).await;
    assert_contains(&output.stdout, "No gateway is running");
    assert_contains(&output.stdout, "tracker");
    for command in ["logs", "restart"] {
        let output = sandbox.run(&[command, "p"]).await;
        assert_eq!(output.code, Some(1));
        assert_contains(output.stderr, "no gateway is running");
    }
    for command in ["logs", "restart", "check"] {
        assert_contains(sandbox.run(&[command, "traker"]).await.stderr, "did you mean `tracker`?");
    }
    assert!(sandbox.starts("p").is_empty());
}

#[tokio::test]
async fn status_shows_each_gateway_with_its_hosts_and_instances() {
    let sandbox = Sandbox::with_puppet(json!({}), "[profiles.work]");
    let first = host_in(&sandbox, "a", &["serve"], LEGACY).await;
    let second = host_in(&sandbox, "a", &["serve", "--profile", "work"], LEGACY).await;
    let private = host_in(&sandbox, "b", &["serve", "--private"], LEGACY).await;
    let http = sandbox.http().await;
    let pid = first.ask("p__pid").await;
    assert_eq!(second.ask("p__pid").await, pid);

    let all = status(&sandbox).await;
    assert_eq!(column(&all, "kind"), ["background", "private", "http"]);
    assert_eq!(all[1]["pid"], private.process.as_ref().unwrap().id().unwrap());
    assert_eq!(all[2]["http"], http.url("/mcp"));
    let project = sandbox.path("a").display().to_string();
    assert_eq!(column(&all[0]["hosts"], "project"), [&*project; 2]);
    assert_eq!(column(&all[0]["hosts"], "client"), ["test"; 2]);
    assert_eq!(all[0]["hosts"][1]["profile"], "work");
    let mut instances = all[0]["instances"].as_array().unwrap().iter();
    let instance = instances.find(|it| it["state"] == "running").unwrap();
    assert_eq!((instance["pid"].to_string(), &instance["hosts"]), (pid.clone(), &json!(2)));
    assert_eq!(instance["project"], project);
    assert_contains(sandbox.run(&["status"]).await.stdout, &format!("running  {pid}"));

    fs::write(sandbox.path("other.toml"), "").unwrap();
    let other = sandbox.path("other.toml").display().to_string();
    assert_eq!(sandbox.run(&["status", "--json", "--config", &other]).await.stdout, "[]\n");
    sandbox.configure("[servers.p]\ncomand = 'x'");
    let is_reported = async || status(&sandbox).await[0]["config_error"].as_str().map(drop);
    eventually("the config's error was shown", is_reported).await;
}

#[tokio::test]
async fn a_gateway_of_another_build_is_named_and_left_alone() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let host = sandbox.stdio(LEGACY).await;
    let before = host.ask("p__pid").await;
    let real = &run_files(&sandbox, "json")[0];
    let mut record: Value = serde_json::from_slice(&fs::read(real).unwrap()).unwrap();
    (record["build"], record["version"]) = ("other".into(), "9.9.9".into());
    let (copy, moved) = (real.with_file_name("copy.json"), real.with_extension("moved"));
    fs::rename(real, moved).unwrap();
    fs::write(&copy, record.to_string()).unwrap();
    let lock = fs::File::open(&copy).unwrap();
    lock.lock_shared().unwrap();

    assert_contains(
        sandbox.run(&["status"]).await.stdout,
        "another build of mcpbay (version 9.9.9)",
    );
    assert_eq!(sandbox.run(&["restart", "p"]).await.code, Some(1));
    assert_eq!(host.ask("p__pid").await, before);
    assert!(copy.exists());
}

#[cfg(unix)]
#[tokio::test]
async fn a_suspended_gateway_is_named_and_only_dead_ones_are_cleaned_up() {
    use rustix::process::Signal;
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let (suspended, mut killed) = (sandbox.http().await, sandbox.http().await);
    killed.process.kill().await.unwrap();
    signal(suspended.pid(), Signal::STOP);
    let mut live = sandbox.http().await;
    assert_eq!(run_files(&sandbox, "json").len(), 2);

    let all = status(&sandbox).await;
    assert_eq!([pid_of(&all[0]), pid_of(&all[1])], [suspended.pid(), live.pid()]);
    assert_contains(&all[0]["error"], "does not answer");
    assert_eq!(all[1]["http"], live.url("/mcp"));
    signal(suspended.pid(), Signal::CONT);
    live.process.kill().await.unwrap();
    assert_eq!(column(&status(&sandbox).await, "http"), [suspended.url("/mcp")]);
    assert_eq!(run_files(&sandbox, "json").len(), 1);
    assert!(run_files(&sandbox, "sock").len() <= 1);
}

#[tokio::test]
async fn restart_replaces_the_server_in_every_gateway_and_is_audited() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let http = sandbox.http().await;
    let clients = [sandbox.stdio(LEGACY).await, http.client(MODERN).await];
    let before = [clients[0].ask("p__pid").await, clients[1].ask("p__pid").await];
    assert_eq!(sandbox.run(&["restart", "p"]).await.code, Some(0));
    for (client, old) in clients.iter().zip(before) {
        assert_ne!(client.ask("p__pid").await, old);
        until_exited(old.parse().unwrap()).await;
    }
    eventually("both restarts were audited", async || {
        let events = sandbox.run(&["audit", "--events"]).await.stdout;
        (events.matches("server_restarted").count() == 2).then_some(())
    })
    .await;
    for command in [&["restart", "pp"][..], &["logs", "pp"], &["logs", "pp", "--follow"]] {
        let output = sandbox.run(command).await;
        assert_eq!(output.code, Some(1));
        assert_contains(output.stderr, "there is no enabled server `pp`");
    }
}

#[tokio::test]
async fn restart_fails_if_the_server_does_not_start_again() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let host = sandbox.stdio(LEGACY).await;
    host.ask("p__pid").await;
    fs::write(sandbox.path("logs/p.json"), "not a script").unwrap();
    let output = sandbox.run(&["restart", "p"]).await;
    assert_eq!(output.code, Some(1));
    assert_contains(output.stderr, "did not start again: it ended with");
}

#[tokio::test]
async fn logs_keep_indentation_and_tabs() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let host = sandbox.stdio(LEGACY).await;
    let text = "Traceback\n    line\tone\n\tat two";
    host.call("p__crash", json!({ "text": text })).await;
    assert_contains(sandbox.run(&["logs", "p"]).await.stdout, text);
}

#[tokio::test]
async fn logs_are_masked_and_escaped_and_have_headings_if_there_are_several() {
    let sandbox = Sandbox::with_puppet(json!({}), "env = { API_KEY = 'sample73915secret' }");
    let first = host_in(&sandbox, "a", &["serve"], LEGACY).await;
    first.call("p__crash", json!({ "text": "one sample73915secret \u{7}" })).await;
    // The lines of the child that crashed outlast the start of the next one.
    first.ask("p__pid").await;
    let shown = sandbox.run(&["logs", "p"]).await.stdout;
    assert!(
        shown.starts_with("one ") && !shown.contains("73915") && !shown.contains('\u{7}'),
        "{shown}"
    );

    let second = host_in(&sandbox, "b", &["serve"], LEGACY).await;
    second.call("p__crash", json!({ "text": "two" })).await;
    let shown = sandbox.run(&["logs", "p"]).await.stdout;
    for project in ["a", "b"] {
        assert_contains(&shown, &format!("p for {}", sandbox.path(project).display()));
    }
    assert_contains(shown, "\n  two\n");
}

#[tokio::test]
async fn following_survives_restarts_and_keeps_no_gateway_alive() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let mut follower =
        sandbox.command(&["logs", "p", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    for round in ["first", "second"] {
        let host = sandbox.stdio(LEGACY).await;
        for text in [format!("{round} gateway"), format!("{round} restart")] {
            host.call("p__crash", json!({ "text": text })).await;
            until_line(&mut lines, &text).await;
            sandbox.run(&["restart", "p"]).await;
        }
        let gateway = pid_of(&status(&sandbox).await[0]);
        host.close().await;
        until_exited(gateway).await;
    }
}

#[tokio::test]
async fn check_starts_and_warns_of_only_the_named_servers() {
    let sandbox = Sandbox::new();
    let good = sandbox.puppet("good", json!({})) + "deny = ['eco']\n";
    let bad = sandbox.puppet("bad", json!({})) + "deny = ['nothing']\n";
    let profile = "[profiles.work]\ndeny = ['good__cont', 'bad__cont']";
    sandbox.configure(&(good + &bad + profile));
    let shown = sandbox.run(&["check", "good"]).await.stdout;
    assert!(sandbox.starts("bad").is_empty());
    assert_contains(&shown, "`eco` matches no tool");
    assert_contains(&shown, "`good__cont` matches no tool");

    assert_contains(sandbox.run(&["check"]).await.stdout, "`bad__cont` matches no tool");
    let output = sandbox.run(&["check", "good"]).await;
    assert_eq!(output.code, Some(0));
    assert!(!output.stdout.contains("bad"), "{}", output.stdout);
}
