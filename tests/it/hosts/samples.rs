//! Imports a sample of each host's config, both well-formed and with the flaws of real files.

use std::{fs, path::MAIN_SEPARATOR};

use serde_json::{Value, json};

use super::{ok, read, refused, sample, servers, write};
use crate::support::{Sandbox, assert_contains};

async fn imported(name: &str) -> (Value, String) {
    let sandbox = Sandbox::new();
    let said = ok(&sandbox, &["import", sample(name).to_str().unwrap()]).await;
    (servers(&sandbox), said)
}

#[tokio::test]
async fn cherry_studio() {
    let (servers, said) = imported("cherry-studio.export.json").await;
    let mirror = "https://mirror.example.com/simple";
    let expected = json!({
        "网页抓取": {
            "prefix": "fetch", "command": "uvx", "args": ["mcp-server-fetch"], "timeout": 120,
            "env": { "PYTHONIOENCODING": "utf-8", "UV_DEFAULT_INDEX": mirror, "PIP_INDEX_URL": mirror },
        },
        "本地文件": {
            "prefix": "filesystem", "command": "npx",
            "args": ["-y", "@modelcontextprotocol/server-filesystem", r"C:\Users\用户\My Documents", r"D:\项目"],
            "deny": ["move_file"], "confirm": ["write_file", "edit_file"],
        },
        "地图 Maps": {
            "prefix": "maps", "url": "https://maps.example.com/mcp?key=FAKE-KEY-0001",
            "headers": { "Authorization": "Bearer FAKE-TOKEN-0002" },
        },
        "old-search": { "url": "https://search.example.com/FAKE-SECRET-0003/sse", "transport": "sse", "enabled": false },
    });
    assert_eq!(servers, expected);
    assert_contains(&said, "skipped  @cherry/memory: it is built into Cherry Studio");
    assert_contains(&said, r#""filesystem__write_file""#);
    assert_contains(&said, "turn off the old entries: 网页抓取, 本地文件, 地图 Maps\n");
    assert!(!said.contains("FAKE"), "{said}");
}

#[tokio::test]
async fn claude() {
    let (desktop, _) = imported("claude-desktop.claude_desktop_config.json").await;
    assert_eq!(desktop["Team Wiki"]["prefix"], "team_wiki");
    assert_eq!(desktop["Team Wiki"]["args"][4], "Authorization:$${WIKI_AUTH}");

    let (code, _) = imported("claude-code.mcp.json").await;
    assert_eq!(code["time"]["args"][2], "${TZ:-Asia/Shanghai}");

    let (user, said) = imported("claude-code.user.claude.json").await;
    assert_eq!(user["fetch"], json!({ "command": "uvx", "args": ["mcp-server-fetch"] }));
    assert_eq!(user["orders"]["enabled"], false);
    assert_contains(said, "only the project D:/code/shop");
}

#[tokio::test]
async fn codex() {
    let (servers, said) = imported("codex.config.toml").await;
    let expected = json!({
        "files": {
            "command": r"C:\Program Files\nodejs\npx.cmd",
            "args": ["-y", "@modelcontextprotocol/server-filesystem", r"D:\项目\商城"],
            "env": { "SERVICE_KEY": "FAKE-KEY-0009" }, "inherit_env": ["HTTPS_PROXY"],
            "timeout": 120, "start_timeout": 45, "deny": ["move_file"],
        },
        "team-docs": {
            "url": "https://docs.example.com/mcp", "allow": ["search"], "enabled": false,
            "headers": { "X-Region": "cn-east", "X-Team-Key": "${TEAM_KEY}", "Authorization": "Bearer ${DOCS_TOKEN}" },
        },
    });
    assert_eq!(servers, expected);
    assert_contains(said, "not carried over: `required`");
}

#[tokio::test]
async fn gemini() {
    let (servers, _) = imported("gemini.settings.json").await;
    let env = json!({ "API_KEY": "${REPORTS_KEY}", "REGION": "${REGION:-cn-east}", "CACHE": r"${LOCALAPPDATA}\reports" });
    assert_eq!(servers["reports"]["env"], env);
    assert_eq!(servers["reports"]["timeout"], 30);
    assert_eq!(servers["reports"]["cwd"], r"D:\tools\reports");
    assert_eq!(servers["reports"]["deny"], json!(["delete_report"]));
    assert_eq!(servers["docs"]["allow"], json!(["search"]));
    assert_eq!(servers["old-feed"]["enabled"], false);
}

#[tokio::test]
async fn editors() {
    let (cursor, said) = imported("cursor.mcp.json").await;
    let path = cursor["memory"]["env"]["MEMORY_FILE_PATH"].as_str().unwrap();
    assert!(path.replace(MAIN_SEPARATOR, "/").ends_with("/home/notes/memory.jsonl"), "{path}");
    assert_eq!(cursor["docs"]["headers"]["Authorization"], "Bearer ${DOCS_TOKEN}");
    assert_eq!(cursor["reports"]["enabled"], false);
    assert_contains(&said, "only the host knows `${workspaceFolder}`");
    assert_contains(&said, "not carried over: `envFile`");

    let (code, _) = imported("vscode.mcp.json").await;
    assert_eq!(code["git"]["inherit_env"], json!(["HTTPS_PROXY"]));
    assert_eq!(code["com.example/tracker"]["prefix"], "tracker");
    assert_eq!(
        code["com.example/tracker"]["headers"]["Authorization"],
        "Bearer ${user:tracker-token}"
    );
    assert!(code.get("time").is_none());

    let (windsurf, _) = imported("windsurf.mcp_config.json").await;
    assert_eq!(windsurf["thinking"]["enabled"], false);
    assert_eq!(windsurf["docs"]["deny"], json!(["publish"]));
}

#[tokio::test]
async fn every_sample_gives_the_same_however_it_was_saved() {
    for path in fs::read_dir(sample("")).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, text) =
            (path.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut forms = vec![format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16];
        forms.push(format!("```\n{text}```\n").into());
        if let Some(inside) = text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'))
        {
            let inside = inside.trim_end().trim_end_matches(',');
            forms.push(format!("// mine\n{inside}, /* more */").into());
            forms.push(format!("{{{inside},}}").into());
        }

        let sandbox = Sandbox::new();
        ok(&sandbox, &["import", &write(&sandbox, name, &text)]).await;
        let clean = read(&sandbox, "gateway.toml");
        assert_contains(
            ok(&sandbox, &["import", &write(&sandbox, name, &text)]).await,
            "Nothing changed",
        );
        for form in forms {
            sandbox.configure("");
            ok(&sandbox, &["import", &write(&sandbox, name, form)]).await;
            assert_eq!(read(&sandbox, "gateway.toml"), clean, "{name}");
        }
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_with_the_cause() {
    let cases: [(&[u8], _); 6] = [
        (br#"{"a": {"command": "C:\Users\a.exe"}}"#, "double each backslash"),
        ("{\n\"a\"：{}}".as_bytes(), "line 2, column 4"),
        (b"{\"\xc4\xe3\": {\"command\": \"x\"}}", "not UTF-8"),
        (b"[mcp_servers.a]\ncommand = secret", "line 2"),
        (b"[servers.a]\ncommand = 'x'", "it is a gateway.toml"),
        (b"{}", "no servers found"),
    ];
    let sandbox = Sandbox::new();
    for (content, cause) in cases {
        assert_contains(
            refused(&sandbox, &["import", &write(&sandbox, "in", content)]).await,
            cause,
        );
    }
}
