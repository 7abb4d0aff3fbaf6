//! `gateway.toml` as people write it, and the commands that read it.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_file_saved_on_windows_with_chinese_in_it_works() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("我的 文件")).unwrap();
    let text = format!(
        "\u{feff}# 我的服务器{}prefix = 'w' # 天气\ncwd = '我的 文件'\n",
        sandbox.puppet("天气", json!({}))
    );
    sandbox.configure(&text.replace('\n', "\r\n"));
    assert_contains(sandbox.run(&["call", "w__argv"]).await.stdout, "我的 文件");

    fs::write(sandbox.path("gateway.toml"), b"# \xcc\xec\xc6\xf8").unwrap();
    assert_contains(sandbox.run(&["check"]).await.stderr, "save it as UTF-8");
}

#[tokio::test]
async fn variables_are_filled_in_and_an_unset_one_fails_only_its_server() {
    let mut sandbox = Sandbox::new();
    sandbox.env("SET", "a ${b}");
    sandbox.env("EMPTY", "");
    let env = "env = { A = '<${SET}>', B = '${EMPTY:-fallback}', C = '$${SET} $SET', PORT = 8080, V = 3.10 }";
    sandbox.configure(
        &(sandbox.puppet("p", json!({}))
            + env
            + &sandbox.puppet("q", json!({}))
            + "env.KEY = '${UNSET}'"),
    );
    let client = sandbox.stdio(LEGACY).await;
    let env: Value = serde_json::from_str(&client.ask("p__env").await).unwrap();
    assert_eq!(
        ["A", "B", "C", "PORT", "V"].map(|name| &env[name]),
        ["<a ${b}>", "fallback", "${SET} $SET", "8080", "3.10"]
    );
    assert_contains(
        text(&client.call("q__env", json!({})).await),
        "gateway.toml:9: the variable UNSET is not set",
    );
}

#[tokio::test]
async fn over_stdio_a_broken_file_is_explained_by_the_one_tool_until_it_is_mended() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["a"] }), "tiemout = 5");
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.tools().await, ["sysmon__get_gateway_status"]);
    assert_contains(
        client.ask("sysmon__get_gateway_status").await,
        "gateway.toml:5: unknown key `tiemout`",
    );
    for args in [&["check"][..], &["tools"], &["call", "p__a"], &["serve", "--http", "0"]] {
        let ran = sandbox.run(args).await;
        assert_eq!((ran.code, &*ran.stdout), (Some(1), ""));
        assert_contains(ran.stderr, "did you mean `timeout`?");
    }

    sandbox.configure(&sandbox.puppet("p", json!({ "tools": ["a"] })));
    client.event_of("notifications/tools/list_changed").await;
    assert_eq!(client.tools().await, ["p__a"]);
}

#[tokio::test]
async fn without_a_config_sysmon_is_served_and_the_working_folder_is_ignored() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("logs/gateway.toml"), sandbox.puppet("p", json!({}))).unwrap();
    let mut command = sandbox.command(&["serve"]);
    command.env_remove("MCPBAY_CONFIG");
    let tools = Client::stdio(command, LEGACY.into()).await.tools().await;
    assert!(
        !tools.is_empty() && tools.iter().all(|tool| tool.starts_with("sysmon__")),
        "{tools:?}"
    );
    assert_contains(
        sandbox.run(&["check", "--config", "nowhere.toml"]).await.stderr,
        "nowhere.toml",
    );
}

#[tokio::test]
async fn a_tilde_that_no_shell_has_seen_is_the_home_folder() {
    let mut sandbox = Sandbox::new();
    sandbox.env("MCPBAY_STATE_DIR", "~/state");
    for args in [
        &["add", "a", "x"][..],
        &["install", "cursor", "--file", "~/mcp.json"],
        &["import", "~/mcp.json"],
    ] {
        let ran = sandbox.run(&[args, &["--config", "~/mine.toml"]].concat()).await;
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    }
    for made in ["home/mine.toml", "home/mcp.json", "home/state/key"] {
        assert!(sandbox.path(made).exists(), "{made}");
    }
    assert!(!sandbox.path("logs/~").exists());
}

#[tokio::test]
async fn a_rule_on_a_tool_that_its_server_denies_is_no_mistake() {
    let rule = "[[profiles.a.rules]]\ntool = 'p__count'\nrate_limit = '1/day'";
    let sandbox = Sandbox::with_puppet(json!({}), &format!("deny = ['count']\n{rule}"));
    let ran = sandbox.run(&["check"]).await;
    assert_eq!(ran.code, Some(0), "{}", ran.stdout);
}

#[tokio::test]
async fn call_prints_the_result_and_exits_with_1_if_it_failed() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let ran = sandbox.run(&["call", "p__sleep", r#"{"text": "你好"}"#]).await;
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(0), "你好\n", ""));

    let failure = r#"{"content":[],"isError":true}"#;
    let ran =
        sandbox.run(&["call", "--json", "p__raw", &json!({ "result": failure }).to_string()]).await;
    assert_eq!((ran.code, ran.stdout.trim()), (Some(1), failure));
    for (args, complaint) in [
        (["call", "p__slep", "{}"], "did you mean `p__sleep`?"),
        (["call", "pid", "{}"], "did you mean `p__pid`?"),
        (["call", "p__sleep", "[]"], "must be a JSON object"),
    ] {
        let ran = sandbox.run(&args).await;
        assert_eq!(ran.code, Some(1));
        assert_contains(ran.stderr, complaint);
    }
    assert!(sandbox.starts("p").into_iter().all(|pid| !is_alive(pid)));
}
