use std::fs;

use serde_json::{Value, json};

use super::{ok, read, sample, servers, write};
use crate::support::{Sandbox, assert_contains};

async fn import(sandbox: &Sandbox, entries: Value) -> String {
    let file = write(sandbox, "in.json", json!({ "mcpServers": entries }).to_string());
    ok(sandbox, &["import", &file]).await
}

#[tokio::test]
async fn a_pasted_server_can_be_called() {
    let sandbox = Sandbox::new();
    let mut entry =
        toml::from_str::<Value>(&sandbox.puppet("p", json!({}))).unwrap()["servers"]["p"].take();
    entry["env"] = json!({ "PLAIN": "a ${b} 'c' \"d\"\ne" });
    entry["isActive"] = true.into();
    let pasted = fs::File::open(write(&sandbox, "in", format!("\"天气\": {entry},"))).unwrap();
    assert!(
        sandbox.command(&["import", "-"]).stdin(pasted).output().await.unwrap().status.success()
    );

    let env: Value = serde_json::from_str(&ok(&sandbox, &["call", "tian_qi__env"]).await).unwrap();
    assert_eq!(env["PLAIN"], entry["env"]["PLAIN"]);
}

#[tokio::test]
async fn only_appends_and_a_dry_run_only_shows() {
    let sandbox = Sandbox::new();
    let mine = "# Mine\n[servers.a]  # first\ncommand = 'a'\n\n[sysmon]\n# enabled = false\n";
    sandbox.configure(mine);
    let file = sample("gemini.settings.json");
    let shown = ok(&sandbox, &["import", "--dry-run", file.to_str().unwrap()]).await;
    assert_contains(&shown, "+[servers.reports]");
    assert!(!shown.contains("FAKE"), "{shown}");
    assert_eq!(read(&sandbox, "gateway.toml"), mine);

    ok(&sandbox, &["import", file.to_str().unwrap()]).await;
    assert!(read(&sandbox, "gateway.toml").starts_with(&format!("{mine}\n[servers.reports]\n")));
    #[cfg(unix)]
    assert_eq!(super::mode(&sandbox, "gateway.toml"), 0o600);
}

#[tokio::test]
async fn never_takes_the_gateway_itself() {
    let sandbox = Sandbox::new();
    let entries = json!({
        "a": { "command": r"C:\Program Files\MCPBAY.exe", "args": ["serve"] },
        "b": { "command": "uvx", "args": ["--from", "x.whl", "mcpbay", "serve"] },
        "c": { "command": "sh", "args": ["-c", "exec /opt/mcpbay serve"] },
        "d": { "url": "http://localhost:7717/mcp" },
        "mcpbay": { "url": "https://team.example.com/mcp" },
        "git": { "command": "uvx", "args": ["mcp-server-git", "--repository", "/code/mcpbay"] },
    });
    assert_eq!(import(&sandbox, entries).await.matches("the gateway itself").count(), 5);
    assert_eq!(servers(&sandbox).as_object().unwrap().keys().collect::<Vec<_>>(), ["git"]);
}

#[tokio::test]
async fn a_second_copy_adds_its_guards_and_a_namesake_gets_a_number() {
    let sandbox = Sandbox::new();
    sandbox.configure("[servers.a]\ncommand = 'a'\ndeny = ['x']\nenv.KEY = '${KEY}'\n");
    let entries = json!({
        "a": { "command": "a", "env": { "KEY": "old" }, "disabledTools": ["y"], "disabledAutoApproveTools": ["z"] },
        "sysmon": { "command": "b" },
    });
    assert_contains(import(&sandbox, entries).await, "keeps its own `env`");
    for _ in 0..2 {
        import(&sandbox, json!({ "a": { "command": "other" } })).await;
    }
    let expected = json!({
        "a": { "command": "a", "deny": ["x", "y"], "env": { "KEY": "${KEY}" }, "confirm": ["z"] },
        "sysmon-2": { "command": "b" },
        "a-2": { "command": "other" },
    });
    assert_eq!(servers(&sandbox), expected);
}

#[tokio::test]
async fn a_bad_entry_is_named_and_keeps_no_other_out() {
    let sandbox = Sandbox::new();
    let entries = json!({
        "path": { "command": "C:\new\tool.exe" },
        "link": { "url": "example.com/mcp" },
        "header": { "url": "https://example.com", "bearer_token_env_var": "not-a-name" },
        "list": { "command": "x", "args": "-y z" },
        "\u{1b}[2J": {},
        "good": { "command": "x", "timeout": 3600, "autoApprove": ["a"] },
    });
    let said = import(&sandbox, entries).await;
    for cause in [
        "single backslashes",
        "http://",
        "header: this ${…} is not a variable",
        "`args` should be a list",
        r"\u{1b}[2J: it has neither",
        "`timeout`, `autoApprove`",
    ] {
        assert_contains(&said, cause);
    }
    assert_eq!(servers(&sandbox), json!({ "good": { "command": "x" } }));
}

#[tokio::test]
async fn what_the_host_asked_for_is_a_secret_only_where_one_may_stand() {
    let sandbox = Sandbox::new();
    let entries = json!({
        "far": { "url": "https://example.com/?key=${input:api-key}" },
        "near": { "command": "x", "args": ["${input:path}"], "cwd": "${input:path}" },
    });
    assert_contains(import(&sandbox, entries).await, "in place of `${INPUT_API_KEY}`");
    let expected = json!({
        "far": { "url": "https://example.com/?key=${INPUT_API_KEY}" },
        "near": { "command": "x", "args": ["${user:path}"], "cwd": "${INPUT_PATH}" },
    });
    assert_eq!(servers(&sandbox), expected);
}

#[tokio::test]
async fn a_projects_servers_arrive_disabled_with_its_folder_and_permissions() {
    let sandbox = Sandbox::new();
    let shop = sandbox.path("shop");
    let permissions =
        json!({ "permissions": { "deny": ["mcp__db__drop", "mcp__db2__x"], "ask": ["mcp__db"] } });
    write(&sandbox, "shop/.claude/settings.json", permissions.to_string());
    let claude =
        write(&sandbox, "shop/.mcp.json", r#"{"mcpServers": {"db": {"command": "./db"}}}"#);
    let code = write(
        &sandbox,
        "shop/.vscode/mcp.json",
        r#"{"servers": {"git": {"command": "git", "args": ["${workspaceFolder}"]}}}"#,
    );
    for file in [claude, code] {
        ok(&sandbox, &["import", &file]).await;
    }
    let expected = json!({
        "db": { "command": "./db", "cwd": shop, "enabled": false, "deny": ["drop"], "confirm": ["*"] },
        "git": { "command": "git", "args": [shop], "cwd": shop, "enabled": false },
    });
    assert_eq!(servers(&sandbox), expected);
}

#[cfg(unix)]
#[tokio::test]
async fn finds_the_hosts_and_reads_cherry_studios_open_database() {
    let sandbox = Sandbox::new();
    assert_contains(super::refused(&sandbox, &["import"]).await, "mcpbay import -");

    let path =
        write(&sandbox, &format!("{}/CherryStudio/Data/cherrystudio.sqlite", super::APPS), "");
    let database = rusqlite::Connection::open(&path).unwrap();
    database
        .execute_batch(
            r#"PRAGMA journal_mode = WAL;
            CREATE TABLE mcp_server (id, name, type, base_url, command, args, timeout, long_running, disabled_tools, is_active, created_at);
            INSERT INTO mcp_server VALUES
              ('1', '文件', 'stdio', NULL, 'x', '["1"]', 90, 1, '["mcp__wenJian__moveFile_0123456789abcdef0123"]', 1, 5),
              ('2', 'web', 'streamableHttp', 'https://example.com/mcp', '', NULL, NULL, 0, '["mcp__web__*"]', 0, 5),
              ('3', 'own', 'inProcess', NULL, NULL, NULL, NULL, NULL, NULL, 1, 5);"#,
        )
        .unwrap();
    write(
        &sandbox,
        "home/.codex/config.toml",
        "[mcp_servers.c]\ncommand = 'c'\ntools.rm.approval_mode = 'prompt'",
    );
    let before = fs::read(&path).unwrap();

    let found = super::refused(&sandbox, &["import"]).await;
    assert_contains(&found, "Cherry Studio (3)");
    assert_contains(&found, "Codex (1)");
    ok(&sandbox, &["import", "--all"]).await;
    let expected = json!({
        "文件": { "prefix": "wen_jian", "command": "x", "args": ["1"], "timeout": 90, "deny": ["move?file"] },
        "web": { "url": "https://example.com/mcp", "deny": ["*"], "enabled": false },
        "c": { "command": "c", "confirm": ["rm"] },
    });
    assert_eq!(servers(&sandbox), expected);
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[tokio::test]
async fn prefixes_are_readable_and_distinct() {
    let sandbox = Sandbox::new();
    let names = ["Café Menü", "Cafe\u{301} menu", "高德MCP", "@acme/mcp-server", "Погода"];
    import(&sandbox, names.iter().map(|name| (*name, json!({ "command": name }))).collect()).await;
    let servers = servers(&sandbox);
    let prefixes = names.map(|name| servers[name]["prefix"].as_str().unwrap());
    assert_eq!(prefixes, ["cafe_menu", "cafe_menu-2", "gao_de", "acme", "pogoda"]);
}
