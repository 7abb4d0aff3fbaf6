//! A host, the background gateway or a server is killed or misbehaves, and the others carry on.

use std::process::Stdio;

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::*;

/// Returns how many calls that wait for a cue have reached the puppet `p`.
fn waiting_calls(sandbox: &Sandbox) -> usize {
    let calls = sandbox.received("p", "tools/call");
    calls.iter().filter(|call| call["arguments"]["until"].is_string()).count()
}

/// Has each host make a call that waits for the cue `go`, and runs `then` once all have reached the
/// puppet `p`. Returns the responses.
async fn during_calls(sandbox: &Sandbox, hosts: &[Client], then: impl AsyncFnOnce()) -> Vec<Value> {
    let calls = join_all(hosts.iter().map(|host| host.call("p__pid", json!({ "until": "go" }))));
    let expected = waiting_calls(sandbox) + hosts.len();
    let meanwhile = async {
        let arrived = async || (waiting_calls(sandbox) == expected).then_some(());
        eventually("the calls arrived", arrived).await;
        then().await;
    };
    tokio::join!(calls, meanwhile).0
}

/// Waits until the puppet `p` answers this host again, and returns its process id.
async fn restarted_server(host: &Client) -> u32 {
    let answer = async || {
        host.call("p__pid", json!({})).await["result"]["content"][0]["text"].as_str()?.parse().ok()
    };
    eventually("the server answered again", answer).await
}

#[tokio::test]
async fn killing_the_host_that_started_the_gateway_disturbs_no_other() {
    let sandbox = Sandbox::new();
    sandbox.configure(&(sandbox.puppet("p", json!({})) + &sandbox.puppet("own", json!({}))));
    let mut command = serve_in(&sandbox, "a");
    command.process_group(0);
    let victim = Client::stdio(command, LEGACY.into()).await;
    let (other, gateway) = ([host(&sandbox, "a").await], gateway_pid(&sandbox));
    let (shared, own) = (server_pid(&victim).await, victim.ask("own__pid").await.parse().unwrap());
    let call = json!({ "name": "p__pid", "arguments": { "until": "never" } });
    victim.send(victim.compose("tools/call", call)).await;
    sandbox.until_received("p", "tools/call", 2).await;

    let responses = during_calls(&sandbox, &other, async || {
        let group = Pid::from_raw(victim.pid().cast_signed()).unwrap();
        kill_process_group(group, Signal::KILL).unwrap();
        until_exited(own).await;
        sandbox.until_received("p", "notifications/cancelled", 1).await;
        sandbox.cue("go");
    });
    assert_eq!(text(&responses.await[0]), shared.to_string());
    assert_eq!(gateway_pid(&sandbox), gateway);

    signal(other[0].pid(), Signal::KILL);
    join_all([gateway, shared].map(until_exited)).await;
    assert!(background_records(&sandbox.path("state")).is_empty());
}

#[tokio::test]
async fn when_the_gateway_is_killed_twenty_hosts_get_one_new_one_and_no_call_runs_twice() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let start = |revision: &'static str| Client::stdio(serve_in(&sandbox, "a"), revision.into());
    let hosts = join_all([LEGACY, MODERN].repeat(10).into_iter().map(start)).await;
    join_all(hosts.iter().map(server_pid)).await;
    let (gateway, servers) = (gateway_pid(&sandbox), sandbox.starts("p"));

    let responses = during_calls(&sandbox, &hosts, async || signal(gateway, Signal::KILL)).await;
    for response in responses {
        assert_contains(&response["error"]["message"], "may have run");
    }
    join_all(servers.into_iter().map(until_exited)).await;
    let servers = join_all(hosts.iter().map(server_pid)).await;
    let of_new_gateway = gateway_pid(&sandbox);
    assert_ne!(of_new_gateway, gateway);
    assert!(servers.iter().step_by(2).all(|pid| *pid == servers[0]), "{servers:?}");
    assert_eq!(waiting_calls(&sandbox), 20);
    for event in join_all(hosts.iter().map(Client::events)).await.concat() {
        assert!(event["id"].is_null() && event["method"].is_string(), "{event}");
    }

    join_all(hosts.into_iter().map(Client::close)).await;
    until_exited(of_new_gateway).await;
    let left = ["json", "sock"].map(|extension| run_files(&sandbox.path("state"), extension));
    assert_eq!(left.concat(), Vec::<PathBuf>::new());
}

#[tokio::test]
async fn subscriptions_of_both_eras_outlast_the_gateway() {
    let listen = json!({ "notifications": { "resourceSubscriptions": ["p+memo:a"] } });
    let cases = [
        (LEGACY, "resources/subscribe", json!({ "uri": "p+memo:a" })),
        (MODERN, "subscriptions/listen", listen),
    ];
    for (revision, method, params) in cases {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let host = Client::stdio(serve_in(&sandbox, "a"), revision.into()).await;
        host.send(host.compose(method, params)).await;
        for gateways in 1..=3 {
            sandbox.until_received("p", "resources/subscribe", gateways).await;
            host.call("p__touch", json!({ "uri": "memo:a" })).await;
            let update = host.event_of("notifications/resources/updated").await;
            assert_eq!(update["params"]["uri"], "p+memo:a");
            if gateways < 3 {
                signal(gateway_pid(&sandbox), Signal::KILL);
            }
        }
    }
}

#[tokio::test]
async fn a_host_keeps_its_profile_folder_and_variables_when_the_gateway_is_killed() {
    let rest = "env.WHO = '${WHO}'\n[profiles.narrow]\ndeny = ['p__count']\n";
    for can_start_another in [true, false] {
        let sandbox = Sandbox::with_puppet(json!({}), rest);
        let hosts = [
            host_with(&sandbox, "a", &[], &[("WHO", "ann")]).await,
            host_with(&sandbox, "b", &["--profile", "narrow"], &[("WHO", "bob")]).await,
        ];
        let gateway = gateway_pid(&sandbox);
        if !can_start_another {
            fs::rename(sandbox.path("state/run"), sandbox.path("state/moved")).unwrap();
            fs::write(sandbox.path("state/run"), "a file in place of the folder").unwrap();
        }
        during_calls(&sandbox, &hosts, async || signal(gateway, Signal::KILL)).await;

        for (host, (name, who)) in hosts.iter().zip([("a", "ann"), ("b", "bob")]) {
            assert_eq!(ask_json(host, "p__env").await["WHO"], who);
            assert_eq!(ask_json(host, "p__argv").await["cwd"], json!(project(&sandbox, name)));
        }
        assert_eq!(hosts[0].ask("p__count").await, "1");
        assert_failed(&hosts[1].call("p__count", json!({})).await);
        join_all(hosts.map(Client::close)).await;
        join_all(sandbox.starts("p").into_iter().map(until_exited)).await;
    }
}

#[tokio::test]
async fn a_new_host_gets_a_private_gateway_while_the_background_one_is_suspended() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let first = host(&sandbox, "a").await;
    let (server, gateway) = (server_pid(&first).await, gateway_pid(&sandbox));
    signal(gateway, Signal::STOP);
    let second = host(&sandbox, "a").await;
    signal(gateway, Signal::CONT);
    assert_ne!(server_pid(&second).await, server);
    assert_eq!((server_pid(&first).await, gateway_pid(&sandbox)), (server, gateway));
}

#[tokio::test]
async fn killing_a_server_fails_only_its_own_calls_and_its_hosts_share_the_next() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let hosts = join_all(["a", "a", "b"].map(|project| host(&sandbox, project))).await;
    let before = join_all(hosts.iter().map(server_pid)).await;
    let responses = during_calls(&sandbox, &hosts, async || {
        signal(before[0], Signal::KILL);
        until_exited(before[0]).await;
        sandbox.cue("go");
    })
    .await;
    responses[..2].iter().for_each(assert_failed);
    assert_eq!(text(&responses[2]), before[2].to_string());

    let after = join_all(hosts.iter().map(restarted_server)).await;
    assert_ne!(after[0], before[0]);
    assert_eq!(after, [after[0], after[0], before[2]]);
    assert_eq!(waiting_calls(&sandbox), 3);
}

#[tokio::test]
async fn a_host_that_stops_reading_holds_up_no_other() {
    const CALLS: usize = 24;
    let sandbox = Sandbox::with_puppet(json!({}), "[limits]\nbytes_per_user = '16MB'\n");
    let other = host(&sandbox, "a").await;
    let server = server_pid(&other).await;

    // The results add up to more than the pipes hold, and to more than the limit.
    let mut command = serve_in(&sandbox, "a");
    let mut stuck = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let hello = other.compose("initialize", json!({ "protocolVersion": LEGACY }));
    let call = json!({ "name": "p__big", "arguments": { "bytes": 1_000_000, "until": "go" } });
    let calls = (0..CALLS).map(|_| other.compose("tools/call", call.clone()));
    let lines: String = [hello].into_iter().chain(calls).map(|it| format!("{it}\n")).collect();
    stuck.stdin.as_mut().unwrap().write_all(lines.as_bytes()).await.unwrap();
    sandbox.until_received("p", "tools/call", 1 + CALLS).await;
    sandbox.cue("go");

    for _ in 0..CALLS {
        let response = other.call("p__big", json!({ "bytes": 1_000_000 })).await;
        assert_eq!(text(&response).len(), 1_000_000, "{response:.300}");
    }
    assert_eq!(server_pid(&host(&sandbox, "a").await).await, server);
    stuck.kill().await.unwrap();
    assert_eq!(server_pid(&other).await, server);
}

#[tokio::test]
async fn a_host_that_sends_garbage_or_too_much_gets_errors_and_disturbs_no_other() {
    let sandbox = Sandbox::with_puppet(json!({}), "[limits]\nmessage = '64kB'\n");
    let (careless, other) = (host(&sandbox, "a").await, [host(&sandbox, "a").await]);
    let (server, gateway) = (server_pid(&careless).await, gateway_pid(&sandbox));
    let responses = during_calls(&sandbox, &other, async || {
        let nested = "[".repeat(10_000) + &"]".repeat(10_000);
        for garbage in ["not JSON", "\0", r#"{"jsonrpc":"2.0","id":"#, "[]", "42", &nested] {
            careless.send(garbage).await;
            let error = async || Some(careless.event().await).filter(|it| it["method"].is_null());
            assert_failed(&eventually("it was answered", error).await);
        }
        assert_failed(&careless.call("p__echo", json!({ "text": "x".repeat(100_000) })).await);
        assert_eq!(server_pid(&careless).await, server);
        sandbox.cue("go");
    });
    assert_eq!(text(&responses.await[0]), server.to_string());
    assert_eq!(gateway_pid(&sandbox), gateway);
    assert!(other[0].events().await.iter().all(|event| event["error"].is_null()));
}
