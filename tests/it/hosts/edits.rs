//! `add`, `remove` and `check`, and with them the one way that `gateway.toml` is edited.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{ok, read, refused, servers, write};
use crate::support::{Sandbox, assert_contains};

#[tokio::test]
async fn an_added_server_runs_as_it_was_typed() {
    let sandbox = Sandbox::new();
    let table: Value = toml::from_str(&sandbox.puppet("p", json!({}))).unwrap();
    let program = table["servers"]["p"]["command"].as_str().unwrap();
    // The script's path is relative to where the command is typed.
    ok(&sandbox, &["add", "p", "-e", "A=b=c", "--deny", "pid", "--", program, "p.json", "-y"])
        .await;
    assert_contains(ok(&sandbox, &["call", "p__argv"]).await, r#"["-y"]"#);
    assert_contains(ok(&sandbox, &["call", "p__env"]).await, r#""A":"b=c""#);
    refused(&sandbox, &["call", "p__pid"]).await;
}

#[tokio::test]
async fn a_mistake_changes_nothing() {
    let sandbox = Sandbox::new();
    ok(&sandbox, &["add", "fetch", "x"]).await;
    let cases: [(&[&str], _); 5] = [
        (&["add", "fetch", "y"], "already"),
        (&["add", "b", "y", "--timeout", "soon"], "not a length of time"),
        (&["add", "b", "https://example.com", "-e", "A=1"], "is remote"),
        (&["add", "b", "y", "-e", "A"], "NAME=VALUE"),
        (&["remove", "fetch", "fecth"], "no server `fecth`"),
    ];
    for (args, cause) in cases {
        assert_contains(refused(&sandbox, args).await, cause);
    }
    sandbox.configure("\n[servers.a\n");
    assert_contains(refused(&sandbox, &["add", "b", "y"]).await, "gateway.toml:2");
}

#[tokio::test]
async fn adding_and_removing_leaves_the_file_as_it_was() {
    let sandbox = Sandbox::new();
    let files = [
        "\u{feff}# 我的\r\n[servers.a] # one\r\ncommand = 'a'\r\n\r\n[sysmon]\r\n# the end\r\n",
        "# only a comment\n",
        "servers.a.command = 'a'\n",
        "[servers]\na = { command = 'a' }\n",
    ];
    for before in files {
        write(&sandbox, "gateway.toml", before);
        ok(&sandbox, &["add", "b", "b", "-e", "PEM=one\ntwo"]).await;
        assert_eq!(servers(&sandbox)["b"]["env"]["PEM"], "one\ntwo");
        assert!(read(&sandbox, "gateway.toml").starts_with(before));
        ok(&sandbox, &["remove", "b"]).await;
        assert_eq!(read(&sandbox, "gateway.toml"), before);
    }
    write(&sandbox, "gateway.toml", "servers = { a = { command = 'a' } }\n");
    ok(&sandbox, &["add", "b", "b"]).await;
    assert_eq!(servers(&sandbox), json!({ "a": { "command": "a" }, "b": { "command": "b" } }));
}

#[tokio::test]
async fn a_removed_server_takes_only_its_own_comment() {
    let sandbox = Sandbox::new();
    sandbox.configure("# The file\n\n# Of a\n[servers.a]\ncommand = 'a'\n[servers.a.env]\nA = '1'\n\n# Of sysmon\n[sysmon]\n");
    ok(&sandbox, &["remove", "a"]).await;
    assert_eq!(read(&sandbox, "gateway.toml"), "# The file\n\n# Of sysmon\n[sysmon]\n");
}

#[tokio::test]
async fn edits_at_the_same_time_all_arrive() {
    let sandbox = Sandbox::new();
    join_all(
        ["a", "b", "c", "d", "e", "f"].map(async |name| ok(&sandbox, &["add", name, "x"]).await),
    )
    .await;
    assert_eq!(servers(&sandbox).as_object().unwrap().len(), 6);
}

#[cfg(unix)]
#[tokio::test]
async fn a_linked_file_stays_linked_and_turns_private_with_its_first_secret() {
    use std::{fs, os::unix::fs::PermissionsExt};
    let sandbox = Sandbox::new();
    fs::rename(sandbox.path("gateway.toml"), sandbox.path("real.toml")).unwrap();
    std::os::unix::fs::symlink("real.toml", sandbox.path("gateway.toml")).unwrap();
    fs::set_permissions(sandbox.path("real.toml"), fs::Permissions::from_mode(0o644)).unwrap();

    ok(&sandbox, &["add", "a", "x"]).await;
    assert_eq!(super::mode(&sandbox, "real.toml"), 0o644);
    ok(
        &sandbox,
        &["add", "b", "https://example.com", "-H", "X-Api-Key: abcdefgh", "-H", "X-Team: ${UNSET}"],
    )
    .await;
    assert_eq!(super::mode(&sandbox, "real.toml"), 0o600);
    assert!(sandbox.path("gateway.toml").is_symlink());
}

#[tokio::test]
async fn check_suggests_inheriting_the_variable_that_a_server_misses() {
    let script = json!({ "dies_saying": "WIKI_TOKEN and OTHER_TOKEN are not set; see PATH" });
    let mut sandbox = Sandbox::with_puppet(script, "");
    sandbox.env("WIKI_TOKEN", "the-value");
    sandbox.env("UNRELATED", "1");
    let said = sandbox.run(&["check"]).await.stdout;
    assert_contains(&said, r#"inherit_env = ["WIKI_TOKEN"]"#);
    assert!(!said.contains("the-value"));
}

#[tokio::test]
async fn check_names_a_confirm_that_covers_nothing() {
    let sandbox = Sandbox::with_puppet(json!({}), "confirm = ['cuont']");
    assert_contains(ok(&sandbox, &["check"]).await, "`cuont` matches no tool");
}
