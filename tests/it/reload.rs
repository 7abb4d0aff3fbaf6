//! Changing the config under a running gateway.

use std::fs;

use serde_json::json;

use crate::support::*;

const CHANGED: &str = "notifications/tools/list_changed";

#[tokio::test]
async fn only_what_changed_restarts_and_calls_in_flight_finish() {
    let sandbox = Sandbox::new();
    let server = |name| sandbox.puppet(name, json!({ "tools": ["pid", "sleep"] }));
    sandbox.configure(&["same", "filtered", "changed", "removed"].map(server).concat());
    let client = sandbox.stdio(LEGACY).await;
    client.tools().await;
    let pids = async || {
        [
            client.ask("same__pid").await,
            client.ask("filtered__pid").await,
            client.ask("changed__pid").await,
        ]
    };
    let before = pids().await;

    let edit = async {
        sandbox.until_received("removed", "tools/call", 1).await;
        sandbox.configure(
            &[
                server("added"),
                server("same"),
                server("filtered"),
                "deny = ['sleep']".into(),
                server("changed"),
                "env.A = 1".into(),
            ]
            .concat(),
        );
        client.event_of(CHANGED).await;
        sandbox.cue("reloaded");
    };
    let (slow, ()) = tokio::join!(
        client.call("removed__sleep", json!({ "until": "reloaded", "text": "finished" })),
        edit
    );
    assert_eq!(text(&slow), "finished");
    assert_eq!(
        client.tools().await,
        [
            "added__pid",
            "added__sleep",
            "same__pid",
            "same__sleep",
            "filtered__pid",
            "changed__pid",
            "changed__sleep"
        ]
    );
    let after = pids().await;
    assert_eq!((&after[..2], after[2] == before[2]), (&before[..2], false));
    until_exited(sandbox.starts("removed")[0]).await;
    until_exited(sandbox.starts("changed")[0]).await;
}

#[tokio::test]
async fn a_broken_or_missing_file_leaves_the_running_config_in_place() {
    let sandbox = Sandbox::with_puppet(json!({}), "[sysmon]");
    let good = fs::read_to_string(sandbox.path("gateway.toml")).unwrap();
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.ask("p__count").await, "1");

    fs::write(sandbox.path("gateway.toml"), good.replace("command", "comand")).unwrap();
    sandbox.until_logged("unknown key `comand`").await;
    assert_contains(client.ask("sysmon__get_gateway_status").await, "did you mean `command`?");
    fs::remove_file(sandbox.path("gateway.toml")).unwrap();
    eventually("it was missed", async || {
        (sandbox.stderr().matches("cannot be used").count() == 2).then_some(())
    })
    .await;
    assert_eq!(client.ask("p__count").await, "2");

    fs::write(sandbox.path("gateway.toml"), good).unwrap();
    sandbox.until_logged("reloaded").await;
    assert!(!client.ask("sysmon__get_gateway_status").await.contains("comand"));
    assert_eq!(client.ask("p__count").await, "3");
}

#[tokio::test]
async fn a_subscription_follows_its_server_and_ends_when_it_leaves_the_view() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    client.request("resources/subscribe", json!({ "uri": "p+memo:x" })).await;
    let changed = sandbox.puppet("p", json!({})) + "env.A = 1\n";
    sandbox.configure(&changed);
    sandbox.until_received("p", "resources/subscribe", 2).await;
    client.call("p__touch", json!({ "uri": "memo:x" })).await;
    assert_eq!(client.event().await["params"]["uri"], "p+memo:x");

    let before = sandbox.received("p", "resources/unsubscribe").len();
    sandbox.configure(&(changed + "[profiles.default]\nallow = ['p__touch']"));
    sandbox.until_received("p", "resources/unsubscribe", before + 1).await;
}

#[cfg(unix)]
#[tokio::test]
async fn sighup_reloads_and_so_does_a_change_behind_a_link() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["a", "b"] }), "");
    let real = sandbox.path("logs/real.toml");
    fs::rename(sandbox.path("gateway.toml"), &real).unwrap();
    std::os::unix::fs::symlink(&real, sandbox.path("gateway.toml")).unwrap();
    let client = sandbox.stdio(LEGACY).await;
    client.tools().await;
    signal(client.pid(), rustix::process::Signal::HUP);
    sandbox.until_logged("reloaded").await;

    fs::write(&real, fs::read_to_string(&real).unwrap() + "[profiles.default]\ndeny = ['p__a']")
        .unwrap();
    client.event_of(CHANGED).await;
    assert_eq!((client.tools().await, sandbox.starts("p").len()), (vec!["p__b".to_owned()], 1));
}

#[tokio::test]
async fn losing_the_profile_that_is_served_counts_as_a_broken_file() {
    let sandbox = Sandbox::with_puppet(json!({}), "[profiles.mine]");
    let client =
        Client::stdio(sandbox.command(&["serve", "--profile", "mine"]), LEGACY.into()).await;
    sandbox.configure(&(sandbox.puppet("p", json!({})) + "[profiles.mien]"));
    sandbox.until_logged("there is no profile `mine`").await;
    assert_eq!(client.ask("p__count").await, "1");
}

#[tokio::test]
async fn a_first_call_whose_server_is_edited_while_it_starts_still_finds_its_tool() {
    let sandbox = Sandbox::with_puppet(json!({ "starts_on_cue": true }), "");
    let client = sandbox.stdio(LEGACY).await;
    let edit = async {
        eventually("it was started", async || sandbox.starts("p").pop()).await;
        sandbox.configure(&(sandbox.puppet("p", json!({})) + "env.A = 1"));
        sandbox.until_logged("reloaded").await;
        sandbox.cue("p");
    };
    assert_eq!(tokio::join!(client.ask("p__count"), edit).0, "1");
}

/// Long enough for a gateway that was going to reload to have done so.
#[cfg(target_os = "linux")]
async fn wait_out_a_reload() {
    tokio::time::sleep(std::time::Duration::from_millis(600)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_file_is_not_adopted_until_its_writer_has_closed_it() {
    use std::io::Write;

    let sandbox = Sandbox::with_puppet(json!({}), "deny = ['pid']");
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.ask("p__count").await, "1");

    let mut file = fs::File::create(sandbox.path("gateway.toml")).unwrap();
    for part in ["", "# Changed", &sandbox.puppet("p", json!({}))] {
        file.write_all(part.as_bytes()).unwrap();
        signal(client.pid(), rustix::process::Signal::HUP);
        wait_out_a_reload().await;
        assert_contains(client.call("p__pid", json!({})).await, "Unknown tool");
    }
    assert!(!sandbox.stderr().contains("config was reloaded"));
    file.write_all(b"deny = ['pid', 'echo']").unwrap();
    drop(file);
    sandbox.until_logged("config was reloaded").await;
    assert_contains(client.call("p__echo", json!({})).await, "Unknown tool");
    assert_eq!(client.ask("p__count").await, "2");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_gateway_that_starts_during_a_write_waits_for_the_writer() {
    use std::io::Write;

    let sandbox = Sandbox::new();
    let mut file = fs::File::create(sandbox.path("gateway.toml")).unwrap();
    file.write_all(sandbox.puppet("p", json!({})).as_bytes()).unwrap();
    let finish = async move {
        wait_out_a_reload().await;
        file.write_all(b"deny = ['pid']").unwrap();
    };
    let call = async { sandbox.stdio(LEGACY).await.call("p__pid", json!({})).await };
    assert_contains(tokio::join!(finish, call).1, "Unknown tool");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sighup_adopts_a_file_whose_writer_never_closes_it() {
    use std::io::Write;

    let sandbox = Sandbox::with_puppet(json!({}), "[profiles.default]");
    let client = sandbox.stdio(LEGACY).await;
    client.ask("p__pid").await;
    let mut file = fs::File::options().append(true).open(sandbox.path("gateway.toml")).unwrap();
    file.write_all(b"[servers.p.tools.pid]\nname = 'renamed'").unwrap();
    sandbox.until_logged("has not closed it").await;
    signal(client.pid(), rustix::process::Signal::HUP);
    sandbox.until_logged("config was reloaded").await;
    client.ask("renamed").await;
}

#[tokio::test]
async fn an_empty_file_is_never_adopted_but_removing_the_last_server_is() {
    let sandbox = Sandbox::new();
    let only_server = sandbox.puppet("p", json!({}));
    fs::write(sandbox.path("gateway.toml"), &only_server).unwrap();
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.ask("p__count").await, "1");
    fs::write(sandbox.path("gateway.toml"), "\u{feff}\r\n").unwrap();
    sandbox.until_logged("it is empty").await;
    assert_eq!(client.ask("p__count").await, "2");

    fs::write(sandbox.path("gateway.toml"), &only_server).unwrap();
    assert_eq!(sandbox.run(&["remove", "p"]).await.code, Some(0));
    until_exited(sandbox.starts("p")[0]).await;
}

#[cfg(unix)]
#[tokio::test]
async fn of_many_saves_and_signals_the_last_file_wins_and_no_state_is_lost() {
    let sandbox = Sandbox::new();
    let server = sandbox.puppet("p", json!({}));
    let version = |number| format!("{server}tools.echo.name = 'v{number}'");
    fs::write(sandbox.path("gateway.toml"), version(0)).unwrap();
    let client = sandbox.stdio(LEGACY).await;
    let mut random = fastrand::Rng::with_seed(14);
    for number in 1..=30 {
        assert_eq!(client.ask("p__count").await, number.to_string());
        fs::write(sandbox.path("gateway.toml"), version(number)).unwrap();
        signal(client.pid(), rustix::process::Signal::HUP);
        tokio::time::sleep(std::time::Duration::from_millis(random.u64(..200))).await;
    }
    let is_adopted = async || client.tools().await.contains(&"v30".into()).then_some(());
    eventually("the last version was adopted", is_adopted).await;
    assert_eq!(client.ask("p__count").await, "31");
}
