//! Starting, failing, restarting and stopping.

use std::fs;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

async fn pid_of(client: &Client, tool: &str) -> u32 {
    client.ask(tool).await.parse().unwrap()
}

#[tokio::test]
async fn the_list_comes_from_the_cache_and_an_edited_server_is_announced() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["old"] }), "");
    assert_eq!(sandbox.stdio(LEGACY).await.tools().await, ["p__old"]);
    sandbox.puppet("p", json!({ "tools": ["old", "new"], "starts_on_cue": true }));
    // Another handshake is served the nearest list.
    let client = sandbox.stdio(Options::offering(LEGACY, json!({ "sampling": {} }))).await;
    assert_eq!(client.tools().await, ["p__old"]);
    sandbox.cue("p");
    client.event_of("notifications/tools/list_changed").await;
    assert_eq!(client.tools().await, ["p__old", "p__new"]);
}

#[tokio::test]
async fn a_damaged_cache_is_a_miss() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["tool"] }), "");
    sandbox.run(&["check"]).await;
    let damages: [fn(String) -> String; 3] = [
        |text| text.replace("\"tool\"", "\"fool\""),
        |text| text[..text.len() / 2].into(),
        |_| String::new(),
    ];
    for damage in damages {
        for entry in
            fs::read_dir(sandbox.path("state/cache")).unwrap().map(|entry| entry.unwrap().path())
        {
            fs::write(&entry, damage(fs::read_to_string(&entry).unwrap())).unwrap();
        }
        assert_eq!(sandbox.stdio(LEGACY).await.tools().await, ["p__tool"]);
    }
}

#[tokio::test]
async fn a_start_that_outlasts_the_lists_wait_is_left_to_finish_and_announced() {
    let sandbox = Sandbox::with_puppet(
        json!({ "tools": ["late"], "starts_on_cue": true }),
        "[limits]\nlist_wait = '200ms'",
    );
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.tools().await, [] as [&str; 0]);
    sandbox.cue("p");
    client.event_of("notifications/tools/list_changed").await;
    assert_eq!((client.tools().await, sandbox.starts("p").len()), (vec!["p__late".to_owned()], 1));
}

#[tokio::test]
async fn a_list_does_not_wait_for_a_server_that_failed_last_time() {
    let sandbox =
        Sandbox::with_puppet(json!({ "dies_saying": "no" }), "[limits]\nlist_wait = '1h'");
    sandbox.stdio(LEGACY).await.tools().await;
    sandbox.puppet("p", json!({ "start_ms": 600_000 }));
    assert_eq!(sandbox.stdio(LEGACY).await.tools().await, [] as [&str; 0]);
}

#[tokio::test]
async fn fifty_first_calls_start_one_process_which_ends_though_it_ignores_sigterm() {
    let sandbox = Sandbox::with_puppet(json!({ "start_ms": 500, "stubborn": true }), "");
    let client = sandbox.stdio(MODERN).await;
    let mut counts: Vec<u32> = join_all((0..50).map(|_| pid_of(&client, "p__count"))).await;
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=50));
    client.close().await;
    assert_eq!(sandbox.starts("p").into_iter().map(is_alive).collect::<Vec<_>>(), [false]);
}

#[tokio::test]
async fn a_hundred_slow_servers_start_a_few_at_a_time_and_the_second_run_lists_at_once() {
    let sandbox = Sandbox::new();
    let names: Vec<_> = (0..100).map(|n| format!("s{n}")).collect();
    let all_taking = |start_ms: u32| {
        names
            .iter()
            .map(|name| sandbox.puppet(name, json!({ "tools": ["t"], "start_ms": start_ms })))
            .collect::<String>()
    };
    sandbox.configure(&(all_taking(200) + "[limits]\nstarts = 8\nlist_wait = '1h'"));
    let client = sandbox.stdio(LEGACY).await;
    let watch = async {
        loop {
            // Counted in this order, a start that ends in between can only lower the figure.
            let begun = names.iter().filter(|name| !sandbox.starts(name).is_empty()).count();
            let up = names
                .iter()
                .filter(|name| !sandbox.received(name, "tools/list").is_empty())
                .count();
            assert!(begun.saturating_sub(up) <= 8);
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        tools = client.tools() => assert_eq!(tools.len(), 100),
        () = watch => {}
    }
    client.close().await;
    all_taking(600_000);
    assert_eq!(sandbox.stdio(LEGACY).await.tools().await.len(), 100);
}

#[tokio::test]
async fn a_crash_is_explained_not_retried_and_followed_by_a_restart() {
    let sandbox = Sandbox::with_puppet(json!({}), "env.API_KEY = 'sk-planted-secret'\n[sysmon]");
    let client = sandbox.stdio(LEGACY).await;
    let before = pid_of(&client, "p__pid").await;
    let response =
        client.call("p__crash", json!({ "text": "\x1b[31mbad key sk-planted-secret" })).await;
    assert_eq!(response["result"]["isError"], true);
    assert_contains(text(&response), "Server `p` failed: it ended with exit");
    assert_contains(text(&response), "7. The end of its stderr:\n  bad key [redacted]");
    assert_ne!(pid_of(&client, "p__pid").await, before);
    assert_eq!(sandbox.received("p", "tools/call").len(), 3);

    let status = &client.call("sysmon__get_gateway_status", json!({})).await["result"]["structuredContent"]
        ["servers"][1];
    assert_eq!((&status["state"], &status["restarts"]), (&json!("running"), &json!(1)));
    assert_contains(&status["last_error"], "bad key");
    assert!(status["usage"].is_object(), "{status}");
    assert!(!sandbox.stderr().contains("sk-planted-secret"));
}

#[tokio::test]
async fn a_server_that_keeps_failing_stays_listed_fails_fast_and_comes_back() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["count"] }), "");
    sandbox.run(&["check"]).await;
    sandbox.puppet("p", json!({ "dies_saying": "ImportError" }));
    let client = sandbox.stdio(LEGACY).await;
    for _ in 0..200 {
        assert_contains(text(&client.call("p__count", json!({})).await), "ImportError");
    }
    assert!(sandbox.starts("p").len() < 12, "{:?}", sandbox.starts("p"));
    assert_eq!(client.tools().await, ["p__count"]);
    sandbox.puppet("p", json!({}));
    eventually("it came back", async || {
        (text(&client.call("p__count", json!({})).await) == "1").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_busy_server_is_left_alone_and_a_hung_one_is_replaced() {
    let sandbox = Sandbox::with_puppet(json!({}), "timeout = '1s'\nstart_timeout = '4s'");
    let client = sandbox.stdio(LEGACY).await;
    let before = pid_of(&client, "p__pid").await;
    let busy = json!({ "for": 500, "after_cue": "timed-out" });
    assert_contains(text(&client.call("p__freeze", busy).await), "no progress");
    sandbox.cue("timed-out");
    let answer = async || text(&client.call("p__pid", json!({})).await).parse::<u32>().ok();
    assert_eq!(eventually("it thawed", answer).await, before);

    client.call("p__freeze", json!({ "for": 600_000 })).await;
    until_exited(before).await;
    assert_ne!(eventually("it was replaced", answer).await, before);
}

#[tokio::test]
async fn noise_on_either_pipe_is_skipped_and_logged() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!([client.ask("p__noise").await, client.ask("p__count").await], ["done", "1"]);
    sandbox.until_logged("skipped output that is not MCP: Server running!").await;
    assert_contains(text(&client.call("p__crash", json!({})).await), "noise noise");
}

#[tokio::test]
async fn an_unreadable_reply_fails_its_own_call_at_once() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    for result in [r#"{"content":[],"n":NaN}"#, "null"] {
        assert_contains(
            &client.call("p__raw", json!({ "result": result })).await["error"]["message"],
            "reply of server `p` is unusable",
        );
    }
    assert_eq!(client.ask("p__count").await, "1");
}

#[tokio::test]
async fn an_idle_child_stops_unless_it_is_kept_alive() {
    let sandbox = Sandbox::new();
    let server = |name| sandbox.puppet(name, json!({})) + "idle_timeout = '500ms'\n";
    sandbox.configure(&(server("kept") + "keep_alive = true" + &server("idle")));
    let client = sandbox.stdio(LEGACY).await;
    let kept = pid_of(&client, "kept__pid").await;
    assert_eq!(
        text(&client.call("idle__sleep", json!({ "ms": 1200, "text": "in use" })).await),
        "in use"
    );
    until_exited(sandbox.starts("idle")[0]).await;
    assert_eq!(
        (client.ask("idle__count").await, pid_of(&client, "kept__pid").await),
        ("1".into(), kept)
    );
}

#[cfg(unix)]
#[tokio::test]
async fn no_descendant_outlives_the_gateway_however_it_ends() {
    use rustix::process::Signal;
    let endings =
        [None, Some(Signal::INT), Some(Signal::TERM), Some(Signal::KILL)].map(async |ending| {
            let sandbox = Sandbox::with_puppet(json!({ "stubborn": true }), "");
            let client = sandbox.stdio(LEGACY).await;
            let family = [pid_of(&client, "p__pid").await, pid_of(&client, "p__fork").await];
            assert_eq!(family.map(is_alive), [true; 2]);
            match ending {
                Some(ending) => signal(client.pid(), ending),
                None => client.close().await,
            }
            join_all(family.map(until_exited)).await;
        });
    join_all(endings).await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_crashed_childs_descendants_end_with_it() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    let sleeper = pid_of(&client, "p__fork").await;
    assert_contains(text(&client.call("p__crash", json!({})).await), "exit status: 7");
    until_exited(sleeper).await;
}

#[tokio::test]
async fn a_child_inherits_what_it_needs_and_no_secret() {
    let mut sandbox = Sandbox::with_puppet(json!({}), "inherit_env = ['MY_*']");
    let passed = ["HTTPS_PROXY", "NO_PROXY", "LANG", "UV_DEFAULT_INDEX", "MY_TOKEN"];
    let withheld = ["OPENAI_API_KEY", "UV_PUBLISH_TOKEN", "ANYTHING", "MCPBAY_LOG"];
    passed.iter().chain(&withheld).for_each(|name| sandbox.env(name, "info"));
    let env: Value =
        serde_json::from_str(&sandbox.stdio(LEGACY).await.ask("p__env").await).unwrap();
    assert_eq!(passed.map(|name| env[name].as_str()), [Some("info"); 5]);
    assert_eq!(withheld.map(|name| env[name].as_str()), [None; 4]);
}

#[cfg(unix)]
#[tokio::test]
async fn launchers_are_found_under_a_bare_path() {
    let mut sandbox = Sandbox::new();
    sandbox.env("PATH", "/nonexistent");
    let table = sandbox
        .puppet("p", json!({}))
        .replace(example("puppet").to_str().unwrap(), "puppet-launcher");
    sandbox.configure(&table);
    assert_contains(sandbox.run(&["check"]).await.stdout, "Looked in: /nonexistent, ");
    for folder in
        ["home/.local/bin", "home/.cherrystudio/bin", "home/.nvm/versions/node/v22.1.0/bin"]
    {
        let link = sandbox.path(folder).join("puppet-launcher");
        fs::create_dir_all(sandbox.path(folder)).unwrap();
        std::os::unix::fs::symlink(example("puppet"), &link).unwrap();
        assert_contains(sandbox.run(&["call", "p__env"]).await.stdout, folder);
        fs::remove_file(link).unwrap();
    }
}

/// On Windows the shim is a `.cmd` file, as `npx` is.
#[tokio::test]
async fn a_shim_in_a_folder_with_spaces_gets_its_arguments_intact() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("my tools")).unwrap();
    let puppet = example("puppet").display().to_string();
    let (name, shim) = if cfg!(windows) {
        ("npx.cmd", format!("@\"{puppet}\" %*"))
    } else {
        ("npx", format!("#!/bin/sh\nexec '{puppet}' \"$@\""))
    };
    let path = sandbox.path("my tools").join(name);
    fs::write(&path, shim).unwrap();
    #[cfg(unix)]
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();

    let table = sandbox
        .puppet("p", json!({}))
        .replace(&puppet, "npx")
        .replace(".json']", ".json', 'a&b', 'c d', '$HOME']");
    sandbox.configure(&format!("{table}env.PATH = '{}'", sandbox.path("my tools").display()));
    let argv: Value =
        serde_json::from_str(&sandbox.run(&["call", "p__argv"]).await.stdout).unwrap();
    assert_eq!(argv["args"], json!(["a&b", "c d", "$HOME"]));
}

#[tokio::test]
async fn an_inherited_secret_is_masked_too() {
    let mut sandbox = Sandbox::with_puppet(
        json!({ "dies_saying": "via proxy-password with" }),
        "inherit_env = ['API_KEY']",
    );
    sandbox.env("API_KEY", "planted-secret");
    sandbox.env("HTTPS_PROXY", "http://me:proxy-password@127.0.0.1:9");
    assert_contains(sandbox.run(&["check"]).await.stdout, "via [redacted] with [redacted]");
}

#[tokio::test]
async fn a_shared_servers_stderr_goes_to_the_operator_alone() {
    let sandbox = Sandbox::with_puppet(json!({}), "scope = 'shared'");
    let response =
        sandbox.stdio(LEGACY).await.call("p__crash", json!({ "text": "about someone else" })).await;
    assert!(text(&response).ends_with("Its stderr is in the gateway's log"), "{response}");
    sandbox.puppet("p", json!({ "dies_saying": "for the operator" }));
    assert_contains(sandbox.run(&["check"]).await.stderr, "for the operator");
}

#[tokio::test]
async fn a_secret_that_changes_under_a_waiting_list_costs_one_more_start() {
    let sandbox = Sandbox::with_puppet(
        json!({ "tools": ["t"], "starts_on_cue": true }),
        "env.KEY = '${user:KEY}'\n[limits]\nlist_wait = '1h'",
    );
    let set = async |value| {
        fs::write(sandbox.path("value"), value).unwrap();
        sandbox
            .command(&["secret", "set", "KEY"])
            .stdin(fs::File::open(sandbox.path("value")).unwrap())
            .status()
            .await
            .unwrap();
    };
    set("first-value").await;
    let client = sandbox.stdio(LEGACY).await;
    let change = async {
        let first = eventually("it started", async || sandbox.starts("p").pop()).await;
        set("second-value").await;
        until_exited(first).await;
        sandbox.cue("p");
    };
    assert_eq!(tokio::join!(client.tools(), change).0, ["p__t"]);
    assert_eq!(sandbox.starts("p").len(), 2);
}

#[cfg(unix)]
#[tokio::test]
async fn cherry_studios_own_uv_and_bun_stand_in_for_uvx_and_npx() {
    for (command, program, called_as) in
        [("uvx", "uv", "tool run thing"), ("npx", "bun", "x thing")]
    {
        let mut sandbox = Sandbox::new();
        sandbox.env("PATH", "/nonexistent");
        let install = |path: String, label: &str| {
            let path = sandbox.path(&path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, format!("#!/bin/sh\necho \"{label} $*\" >&2")).unwrap();
            fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        };
        let check = async || sandbox.run(&["check"]).await.stdout;
        sandbox.configure(&format!("servers.p = {{ command = '{command}', args = ['thing'] }}"));
        install(format!("home/.cherrystudio/bin/{program}"), "called as");

        // The system folders are always searched, so a real launcher there would be run instead.
        let system =
            "/opt/homebrew/bin:/usr/local/bin:/home/linuxbrew/.linuxbrew/bin:/usr/bin:/bin";
        if which::which_in(command, Some(system), "/").is_ok() {
            println!("skipped a stand-in: this system has `{command}`");
        } else {
            if which::which_in(program, Some(system), "/").is_ok() {
                install(format!("home/.local/bin/{program}"), "called as");
            }
            assert_contains(check().await, &format!("called as {called_as}"));
        }

        // It only stands in: the launcher itself is preferred.
        install(format!("home/.local/bin/{command}"), "the launcher got");
        assert_contains(check().await, "the launcher got thing");
    }
}
