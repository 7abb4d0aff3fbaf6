//! What a child can learn of the gateway, and that nothing it starts is left running.
//! Linux only, since the tests use `/proc` and `setsid`.
#![cfg(target_os = "linux")]

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use futures_util::future::join_all;
use rustix::process::{Signal, geteuid};
use serde_json::{Value, json};

use crate::support::*;

/// Starts a daemon that leaves the session, clears its environment, loses its parent and ignores
/// SIGTERM. Then the server itself leaves the session.
const LAUNCHER: &str = r#"
(setsid env -i /bin/sh -c 'trap "" TERM; echo $$ >>daemons; exec sleep 120' <&- >&- 2>&- &)
exec setsid "$@"
"#;

fn with_daemon(rest: &str) -> Sandbox {
    with_launcher(LAUNCHER, json!({ "stubborn": true }), rest)
}

fn with_launcher(launcher: &str, script: Value, rest: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("launch.sh"), launcher).unwrap();
    let table = sandbox.puppet("p", script).replace("'\nargs = [", "', ");
    let table = table.replace("command = ", "command = 'sh'\nargs = ['launch.sh', ");
    sandbox.configure(&(table + rest));
    sandbox
}

/// The server and its daemon.
async fn started(sandbox: &Sandbox, client: &Client) -> [u32; 2] {
    let server = client.ask("p__pid").await.parse().unwrap();
    let daemon =
        async || fs::read_to_string(sandbox.path("daemons")).ok()?.lines().next()?.parse().ok();
    [server, eventually("the daemon started", daemon).await]
}

#[tokio::test]
async fn a_daemon_ends_however_its_gateway_does_and_no_other_gateways_does() {
    let other = with_daemon("");
    let other_client = other.stdio(LEGACY).await;
    let bystanders = started(&other, &other_client).await;
    let endings = [None, Some(Signal::TERM), Some(Signal::KILL)].map(async |ending| {
        let sandbox = with_daemon("");
        let client = sandbox.stdio(LEGACY).await;
        let processes = started(&sandbox, &client).await;
        assert_eq!(processes.map(is_alive), [true; 2]);
        match ending {
            Some(ending) => signal(client.pid(), ending),
            None => client.close().await,
        }
        join_all(processes.map(until_exited)).await;
    });
    join_all(endings).await;
    assert_eq!(bystanders.map(is_alive), [true; 2]);
}

#[tokio::test]
async fn a_daemon_ends_when_its_server_crashes_or_idles_and_other_servers_stay() {
    for (rest, tool) in [("", "p__crash"), ("idle_timeout = 0.5\n", "p__count")] {
        let sandbox = with_daemon(rest);
        let config = fs::read_to_string(sandbox.path("gateway.toml")).unwrap();
        sandbox.configure(&(config + &sandbox.puppet("q", json!({}))));
        let client = sandbox.stdio(LEGACY).await;
        let bystander = client.ask("q__pid").await;
        let processes = started(&sandbox, &client).await;
        client.call(tool, json!({})).await;
        join_all(processes.map(until_exited)).await;
        assert_eq!(client.ask("q__pid").await, bystander);
    }
}

#[tokio::test]
async fn a_child_cannot_read_the_gateways_environment_memory_or_descriptors() {
    let sandbox = Sandbox::new();
    let probe = "for it in environ mem fd/0; do if (exec </proc/$PPID/$it) 2>&-; then echo $it is open; else echo $it is closed; fi; done >&2";
    sandbox.configure(&format!("[servers.s]\ncommand = '/bin/sh'\nargs = ['-c', '{probe}']\n"));
    let mut program = env!("CARGO_BIN_EXE_mcpbay").into();
    // Root may read any process, so the gateway then runs as an ordinary account.
    let is_root = geteuid().is_root();
    if is_root {
        fs::set_permissions(sandbox.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        let copy = sandbox.path("mcpbay");
        let copied = std::process::Command::new("cp").args([&program, &copy]).status();
        assert!(copied.unwrap().success());
        program = copy;
    }
    let mut check = tokio::process::Command::new(program);
    check.arg("check").current_dir(sandbox.path("")).stdin(Stdio::null()).env_clear();
    check
        .env("MCPBAY_CONFIG", sandbox.path("gateway.toml"))
        .env("MCPBAY_STATE_DIR", sandbox.path("state"));
    if is_root {
        check.uid(65534).gid(65534);
    }
    let said = String::from_utf8(check.output().await.unwrap().stdout).unwrap();
    for entry in ["environ", "mem", "fd/0"] {
        assert_contains(&said, &format!("{entry} is closed"));
    }
}

#[tokio::test]
async fn a_daemon_has_time_to_save_its_data_when_its_server_leaves_by_itself() {
    let launcher = r#"
        save='trap "sleep 0.1; touch saved; exit" TERM; echo $$ >>daemons; sleep 120 & wait'
        setsid /bin/sh -c "$save" </dev/null >/dev/null 2>&1 &
        exec "$@""#;
    let sandbox = with_launcher(launcher, json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    let processes = started(&sandbox, &client).await;
    client.close().await;
    join_all(processes.map(until_exited)).await;
    assert!(sandbox.path("saved").exists());
}

#[tokio::test]
async fn a_gateway_behind_a_gateway_leaves_nothing_running() {
    for is_killed in [false, true] {
        let (inner, outer) = (with_daemon(""), Sandbox::new());
        outer.configure(&format!(
            "[servers.i]\ncommand = 'sh'\nargs = ['-c', 'echo $$ >pid; exec \"$0\" serve', {:?}]\n\
             prefix = ''\nenv = {{ MCPBAY_CONFIG = {:?}, MCPBAY_STATE_DIR = {:?} }}\n",
            env!("CARGO_BIN_EXE_mcpbay"),
            inner.path("gateway.toml"),
            inner.path("state"),
        ));
        let client = outer.stdio(LEGACY).await;
        let processes = started(&inner, &client).await;
        if is_killed {
            let pid = fs::read_to_string(outer.path("logs/pid")).unwrap();
            signal(pid.trim().parse().unwrap(), Signal::KILL);
        } else {
            client.close().await;
        }
        join_all(processes.map(until_exited)).await;
    }
}
