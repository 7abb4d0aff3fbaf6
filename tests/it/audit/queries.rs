//! `mcpbay audit` and `mcpbay audit stats`

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

/// Sixty counts, and then one each of a tool error, a denied call and a call to another server.
async fn with_calls() -> Sandbox {
    let sandbox = Sandbox::new();
    let servers = [("p", json!(["count", "raw", "pid"])), ("q", json!(["count"]))];
    sandbox.configure(
        &servers.map(|(name, tools)| sandbox.puppet(name, json!({ "tools": tools }))).concat(),
    );
    let client = sandbox.stdio(LEGACY).await;
    for n in 0..60 {
        client.call("p__count", json!({ "n": n })).await;
    }
    client.call("p__raw", tool_error("100% Wrong")).await;
    client.call("pxxcount", json!({})).await;
    client.ask("q__count").await;
    client.close().await;
    sandbox
}

#[tokio::test]
async fn filters_select_calls() {
    let sandbox = with_calls().await;
    let newest = sandbox.audited(&[]).await;
    assert_eq!(
        (&newest[0]["arguments"]["n"], &newest[49]["tool"]),
        (&json!(13), &json!("q__count"))
    );
    let last_began = newest[49]["time"].as_str().unwrap();
    for (flags, count) in [
        ("", 50),
        ("--limit 3", 3),
        ("--all", 63),
        ("--all --user local", 63),
        ("--user loc", 0),
        ("--server q", 1),
        ("--all --tool ?__count", 61),
        ("--tool p* --outcome denied,tool_error", 2),
        ("--all --outcome ok --server p --user local", 60),
        ("--text %", 1),
        ("--text wrong", 1),
        ("--text '", 0),
        ("--all --since 2h", 63),
        ("--until 2h", 0),
        ("--all --since 2020-01-01 --until 2200-01-01T00:00", 63),
        (&format!("--since {last_began}"), 1),
    ] {
        let calls = sandbox.audited(&flags.split_whitespace().collect::<Vec<_>>()).await;
        assert_eq!(column(&calls, "id").len(), count, "{flags}");
    }
    for (flag, hint) in [("--since", "2h"), ("--outcome", "tool_error")] {
        assert_contains(sandbox.run(&["audit", flag, "nonsense"]).await.stderr, hint);
    }
}

#[tokio::test]
async fn stats_sum_up_and_name_what_nobody_called() {
    let sandbox = with_calls().await;
    let summary = async |flags: &[&str]| {
        let stats = sandbox.audited(&[&["stats"], flags].concat()).await;
        let row = |row: &Value| {
            format!("{}:{}/{}", row["name"].as_str().unwrap(), row["errors"], row["calls"])
        };
        stats.as_array().unwrap().iter().map(row).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(summary(&[]).await, "p__count:0/60 p__raw:1/1 pxxcount:1/1 q__count:0/1 p__pid:0/0");
    assert_eq!(summary(&["--by", "server"]).await, "p:1/61 :1/1 q:0/1");
    assert_eq!(summary(&["--by", "user", "--since", "1h"]).await, "local:2/63");
    assert_eq!(summary(&["--server", "q"]).await, "q__count:0/1");
    let top = &sandbox.audited(&["stats"]).await[0];
    assert!((1..=top["p95_us"].as_u64().unwrap()).contains(&top["p50_us"].as_u64().unwrap()));
    assert_eq!(sandbox.starts("p").len(), 1);
}

#[tokio::test]
async fn the_index_can_be_rebuilt_or_lost() {
    let sandbox = with_calls().await;
    let answers = async || (sandbox.audited(&["--all"]).await, sandbox.audited(&["stats"]).await);
    let before = answers().await;
    sandbox.audit(&["rebuild"]).await;
    assert_eq!(answers().await, before);
    fs::remove_dir_all(sandbox.path("state/store")).unwrap();
    assert_eq!(answers().await, before);
}

#[tokio::test]
async fn follow_shows_each_later_call_once_it_has_ended() {
    let sandbox = sandbox("");
    let client = sandbox.stdio(LEGACY).await;
    client.ask("p__count").await;
    let mut command = sandbox.command(&["audit", "--follow", "--json", "--server", "p"]);
    let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    let mut expect = async |tool: &str, outcome: &str| {
        let line = tokio::time::timeout(HANG_TIMEOUT, lines.next_line()).await.unwrap();
        let call: Value = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
        assert_eq!([&call["tool"], &call["outcome"]], [tool, outcome]);
    };
    expect("p__count", "ok").await;

    let slow = json!({ "name": "p__sleep", "arguments": { "ms": 600_000 } });
    let slow = client.compose("tools/call", slow);
    client.send(&slow).await;
    client.call("elsewhere", json!({})).await;
    client.ask("p__pid").await;
    expect("p__pid", "ok").await;
    client.notify("notifications/cancelled", json!({ "requestId": slow["id"] })).await;
    expect("p__sleep", "cancelled").await;
}

#[tokio::test]
async fn recorded_text_stays_text() {
    let sandbox = sandbox("");
    let client = sandbox.stdio(LEGACY).await;
    let hostile = "=cmd|x\u{1b}[2J\u{9b}1m\r\nforged\u{2028}\u{202e},\"";
    client.call(hostile, json!({ hostile: hostile })).await;
    client.call("p__raw", tool_error("@SUM(A1)")).await;

    let is_text = |output: &str| output.chars().all(|c| matches!(c, '\n' | ' '..='~' | 'µ' | '…'));
    assert!(is_text(&fs::read_to_string(&sandbox.segments()[0]).unwrap()));
    for (flags, lines) in
        [(&[][..], 3), (&["--csv"], 3), (&["--json"], 2), (&["stats", "--text", "m"], 3)]
    {
        let output = sandbox.audit(flags).await;
        assert!(is_text(&output) && output.lines().count() == lines, "{output}");
    }
    assert_eq!(sandbox.audited(&[]).await[0]["tool"], hostile);
    let csv = sandbox.audit(&["--csv"]).await;
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).into_records().flatten().collect();
    assert!(rows[0][7].starts_with("'=cmd|x\\u001b"));
    assert_eq!(&rows[1][14], "'@SUM(A1)");
}

#[tokio::test]
async fn a_broken_config_keeps_the_log_from_being_read_only_if_it_may_be_elsewhere() {
    let sandbox = sandbox("");
    sandbox.run(&["call", "p__count"]).await;
    sandbox.configure("[servers.a]\ncomand = '/nix/store/a'\n# store");
    assert_contains(sandbox.audit(&[]).await, "p__count");
    sandbox.configure("[ store ]\nurl = postgres://db.test");
    assert_contains(sandbox.run(&["audit"]).await.stderr, "the config cannot be used");
}
