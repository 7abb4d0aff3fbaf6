use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{ok, read, read_json, refused, sample, write};
use crate::support::{Client, LEGACY, Sandbox, assert_contains, text};

/// A sandbox whose server needs a variable and has two tools to confirm, one of them renamed.
fn guarded() -> Sandbox {
    let rest = "confirm = ['co*', 'note']\nenv.A = '${SOME_KEY}'\ntools.note.name = 'jot'\n";
    let mut sandbox = Sandbox::with_puppet(json!({}), rest);
    sandbox.env("SOME_KEY", "the-value");
    sandbox
}

async fn printed(sandbox: &Sandbox, args: &[&str]) -> Value {
    let ran = sandbox.run(&[&["install", "--print"], args].concat()).await;
    let file: Value = serde_json::from_str(&ran.stdout).or(toml::from_str(&ran.stdout)).unwrap();
    file.as_object().expect(&ran.stderr).values().next().unwrap()["mcpbay"].clone()
}

#[tokio::test]
async fn cherry_studios_entry_is_all_that_it_takes() {
    let sandbox = guarded();
    let entry = printed(&sandbox, &["cherry-studio"]).await;
    let keys: Vec<_> = entry.as_object().unwrap().keys().collect();
    assert_eq!(
        keys,
        ["type", "command", "args", "env", "timeout", "longRunning", "disabledAutoApproveTools"]
    );
    assert_eq!(entry["disabledAutoApproveTools"], json!(["p__count", "jot"]));
    assert_eq!(entry["timeout"], 420);

    let word = |value: &Value| value.as_str().unwrap().to_owned();
    let mut host = Command::new(word(&entry["command"]));
    host.args(entry["args"].as_array().unwrap().iter().map(word)).kill_on_drop(true);
    host.env_clear().env("HOME", sandbox.path("home")).env("USERPROFILE", sandbox.path("home"));
    // Sockets do not work on Windows without this variable.
    host.envs(std::env::var_os("SYSTEMROOT").map(|root| ("SYSTEMROOT", root)));
    host.envs(entry["env"].as_object().unwrap().iter().map(|(name, value)| (name, word(value))));
    let client = Client::stdio(host, LEGACY.into()).await;
    assert_contains(text(&client.call("p__env", json!({})).await), r#""A":"the-value""#);
}

#[tokio::test]
async fn variables_are_referred_to_wherever_a_host_can() {
    let sandbox = Sandbox::new();
    sandbox.configure("[servers.a]\nurl = '${SOME_KEY}/mcp'");
    assert_eq!(printed(&sandbox, &["cursor"]).await["env"]["SOME_KEY"], "${env:SOME_KEY}");
    assert_eq!(printed(&sandbox, &["gemini"]).await["env"]["SOME_KEY"], "${SOME_KEY}");
    assert_eq!(printed(&sandbox, &["codex"]).await["env_vars"], json!(["SOME_KEY"]));
}

#[tokio::test]
async fn a_teams_url_is_spelled_for_each_host() {
    let mut sandbox = Sandbox::new();
    sandbox.env("T", "the-token");
    let url = "https://team.example.com/mcp";
    let cases = [
        ("cherry-studio", "/baseUrl", "/headers/Authorization", "Bearer the-token"),
        ("claude-desktop", "/args/2", "/env/AUTHORIZATION", "Bearer the-token"),
        ("claude-code", "/url", "/headers/Authorization", "Bearer ${T}"),
        ("cursor", "/url", "/headers/Authorization", "Bearer ${env:T}"),
        ("vscode", "/url", "/headers/Authorization", "Bearer ${env:T}"),
        ("codex", "/url", "/bearer_token_env_var", "T"),
        ("gemini", "/httpUrl", "/headers/Authorization", "Bearer ${T}"),
        ("windsurf", "/serverUrl", "/headers/Authorization", "Bearer ${env:T}"),
    ];
    for (host, url_at, token_at, token) in cases {
        let entry = printed(&sandbox, &[host, "--url", url, "--token-env", "T"]).await;
        assert_eq!(entry.pointer(url_at).unwrap(), url, "{host}");
        assert_eq!(entry.pointer(token_at).unwrap(), token, "{host}");
    }
}

#[tokio::test]
async fn a_hosts_file_keeps_every_line_and_gets_one_backup() {
    for (host, name) in [
        ("vscode", "vscode.mcp.json"),
        ("gemini", "gemini.settings.json"),
        ("codex", "codex.config.toml"),
    ] {
        let sandbox = Sandbox::new();
        let before =
            format!("\u{feff}{}", fs::read_to_string(sample(name)).unwrap().replace('\n', "\r\n"));
        let file = write(&sandbox, name, &before);
        ok(&sandbox, &["install", host, "--file", &file]).await;
        assert_contains(ok(&sandbox, &["install", host, "--file", &file]).await, "up to date");
        assert_eq!(read(&sandbox, &format!("{name}.bak")), before);
        assert!(!sandbox.path(&format!("{name}.bak-2")).exists());

        let after = read(&sandbox, name);
        assert_eq!(after.matches('\n').count(), after.matches("\r\n").count());
        let mut lines = after.lines().map(|line| line.trim_end_matches(','));
        assert!(
            before.lines().all(|old| lines.any(|new| new == old.trim_end_matches(','))),
            "{after}"
        );
        assert_contains(
            ok(&sandbox, &["import", "--dry-run", &file]).await,
            "mcpbay: it is the gateway itself",
        );
    }
}

#[tokio::test]
async fn installing_again_keeps_the_owners_keys_and_no_other_server_is_replaced() {
    let sandbox = Sandbox::new();
    let file = "home/.codex/config.toml";
    write(
        &sandbox,
        file,
        "[mcp_servers.mcpbay]\ncommand = 'old'\nenv.A = '1'\ndisabled_tools = ['x']\n[mcp_servers.other]\ncommand = 'y'\n",
    );
    ok(&sandbox, &["install", "codex", "--url", "https://team.example.com"]).await;
    let entry = &toml::from_str::<Value>(&read(&sandbox, file)).unwrap()["mcp_servers"]["mcpbay"];
    let expected = json!({ "disabled_tools": ["x"], "url": "https://team.example.com/mcp", "startup_timeout_sec": 30, "tool_timeout_sec": 3600 });
    assert_eq!(*entry, expected);
    assert_contains(
        refused(&sandbox, &["install", "codex", "--name", "other"]).await,
        "another server",
    );

    write(&sandbox, "home/.cursor/mcp.json", "{\n\"mcpServers\": {");
    assert_contains(refused(&sandbox, &["install", "cursor"]).await, "mcp.json: line ");
    assert_eq!(read(&sandbox, "home/.cursor/mcp.json"), "{\n\"mcpServers\": {");
}

#[tokio::test]
async fn approvals_go_into_each_hosts_own_setting() {
    let sandbox = guarded();
    write(&sandbox, "home/.claude/settings.json", r#"{"permissions": {"ask": ["Bash"]}}"#);
    for host in ["claude-code", "codex", "gemini", "gemini"] {
        ok(&sandbox, &["install", host]).await;
    }
    let ask = &read_json(&sandbox, "home/.claude/settings.json")["permissions"]["ask"];
    assert_eq!(*ask, json!(["Bash", "mcp__mcpbay__p__count", "mcp__mcpbay__jot"]));
    assert_eq!(
        read_json(&sandbox, "home/.claude.json")["mcpServers"]["mcpbay"]["args"][1],
        "--config"
    );
    let toml = |name| toml::from_str::<Value>(&read(&sandbox, name)).unwrap();
    assert_eq!(
        toml("home/.codex/config.toml")["mcp_servers"]["mcpbay"]["tools"]["jot"]["approval_mode"],
        "prompt"
    );
    let rule = |tool| json!({ "mcpName": "mcpbay", "toolName": tool, "decision": "ask_user", "priority": 999 });
    assert_eq!(
        toml("home/.gemini/policies/mcpbay.toml")["rule"],
        json!([rule("p__count"), rule("jot")])
    );
    assert_contains(ok(&sandbox, &["install", "cursor"]).await, "keep asking about: p__count, jot");

    #[cfg(unix)]
    {
        ok(&sandbox, &["install", "vscode"]).await;
        let settings = read_json(&sandbox, &format!("{}/Code/User/settings.json", super::APPS));
        assert_eq!(
            settings["chat.tools.eligibleForAutoApproval"],
            json!({ "p__count": false, "jot": false })
        );
    }
}

#[tokio::test]
async fn a_server_that_is_down_or_disabled_loses_no_approval() {
    let sandbox = Sandbox::new();
    let down = "[servers.down]\ncommand = './missing'\nconfirm = ['a.b']\n";
    sandbox.configure(&format!(
        "{down}[servers.off]\ncommand = 'x'\nenabled = false\nconfirm = ['c']\n"
    ));
    let entry = printed(&sandbox, &["cherry-studio"]).await;
    assert_eq!(entry["disabledAutoApproveTools"], json!(["down__a_b", "off__c"]));

    sandbox.configure(&down.replace("a.b", "write_*"));
    assert_contains(
        refused(&sandbox, &["install", "cherry-studio"]).await,
        "unknown tools of `down`",
    );
}

#[tokio::test]
async fn a_tool_that_awaits_approval_is_confirmed_ahead() {
    let sandbox = Sandbox::with_puppet(json!({}), "pin = true\nconfirm = ['cou*']");
    let entry = printed(&sandbox, &["cherry-studio"]).await;
    assert_eq!(entry["disabledAutoApproveTools"], json!(["p__count"]));
}

#[tokio::test]
async fn a_key_that_a_hosts_file_has_twice_is_named() {
    let sandbox = Sandbox::new();
    let twice = r#"{ "mcpServers": { "a": {} }, "mcpServers": { "b": {} } }"#;
    write(&sandbox, "home/.cursor/mcp.json", twice);
    assert_contains(refused(&sandbox, &["install", "cursor"]).await, "twice");
    assert_eq!(read(&sandbox, "home/.cursor/mcp.json"), twice);
}

#[tokio::test]
async fn a_profile_in_search_mode_has_its_call_tool_confirmed() {
    let sandbox =
        Sandbox::with_puppet(json!({}), "confirm = ['count']\n[profiles.default]\nmode = 'search'");
    let entry = printed(&sandbox, &["cherry-studio"]).await;
    assert_eq!(entry["disabledAutoApproveTools"], json!(["call_tool", "p__count"]));
}
