//! `gateway.toml` as people write it, and the commands that read it.

use std::{fs, path::Path};

use mcpbay::config::{Config, Source, looks_secret, switch::Switch};
use serde_json::{Value, json};

use crate::support::*;

fn mistakes(text: &str) -> String {
    let source = Source { path: "gateway.toml".into(), text: text.into() };
    Config::parse(source, &|_| None).err().expect("it has a mistake").to_string()
}

#[test]
fn every_mistake_is_reported_in_one_run_with_its_line_and_a_fix() {
    let report = mistakes(
        r#"[servers.a]
comand = "uvx"
[servers.b]
command = "C:\Users\me\server.exe"
args = "hunter2-not-a-list"
timeout = "soon"
[servers.c]
command = "x"
url = "https://example.com"
[servers.d]
command = "C:\new\tool.exe"
scope = "sesion"
env = { A = "${oops" }
tools.x.name = "no spaces"
[servers.e]
url = "example.com/mcp"
[profile.x]
[profiles.y]
resources = ["nobody"]
[http]
listen = "everywhere"
"#,
    );
    let expected = [
        ":2: unknown key `comand`\n  fix: did you mean `command`?",
        ":4: ",
        ":5: `args` has the wrong kind of value\n  fix: write a list",
        ":6: `timeout`: not a length of time",
        ":7: server `c` has both `command` and `url`",
        ":11: a backslash in double quotes starts an escape\n  fix: put a Windows path in single quotes",
        ":12: `scope` cannot be `sesion`\n  fix: did you mean `session`?",
        ":13: this ${…} is not a variable",
        ":14: `name`: hosts accept only",
        ":16: `url` is not a URL",
        ":17: unknown key `profile`\n  fix: did you mean `profiles`?",
        ":19: there is no server `nobody`",
        ":21: `listen`: not an address",
    ];
    expected.iter().for_each(|part| assert_contains(&report, part));
    assert_eq!(report.matches("gateway.toml:").count(), expected.len(), "{report}");
    assert_eq!(report.matches("single quotes").count(), 2, "{report}");
    assert!(!report.contains("hunter2"));
}

#[test]
fn slips_of_the_keyboard_are_named() {
    for (text, hint) in [
        ("[servers.a]\ncommand = “uvx”", "typographic or full-width"),
        ("[servers.a]\ncommand = 'x'\nargs = ['a'，'b']", "typographic or full-width"),
        ("[servers.a]\ncommand\u{a0}= 'x'", "non-breaking"),
        ("[servers.天气]\ncommand = 'x'", r#"[servers."天气"]"#),
        (r#"{ "mcpServers": {} }"#, "JSON, not TOML"),
        ("[servers.a]\ncommand = 'x'\ndisabled = true", "enabled = false"),
        ("[servers.a]\ncommand = 'x'\n[servers.a]\ncommand = 'y'", ":3: duplicate key"),
        ("[audit]\nkeep = 90", ":2: `keep`: 1m 30s is less than a day"),
        ("limits.message = '16\u{a0}MiB'", r#"write a size, such as "16 MiB""#),
        ("[[profiles.a.rules]]\nmax = '10'", "write a number, without quotes"),
        ("audit.keep = '6m'", "less than a day"),
        ("servers.a.args = []", "neither `command` nor `url`"),
    ] {
        assert_contains(mistakes(text), hint);
    }
}

#[test]
fn a_store_beyond_loopback_needs_tls_and_its_mistakes_keep_the_password() {
    use tokio_postgres::config::SslMode::{Disable, Require};
    for (url, mode) in [
        ("postgres://me:p%40ss?word@localhost/db", Disable),
        (" postgresql://me:p%40ss?word@127.0.0.1,[::1]:5433/db?sslmode=prefer", Disable),
        ("postgres://me:p%40ss?word@localhost/db?sslrootcert=ca.pem", Require),
        ("postgres://me:p%40ss?word@localhost/db?hostaddr=192.0.2.1", Require),
        ("postgres://me:p%40ss?word@localhost,db.test/db", Require),
        ("postgres://me:p%40ss?word@db.test/db?sslmode=prefer&connect_timeout=3", Require),
        ("postgres://me:p%40ss?word@db.test/db?sslmode=disable", Disable),
    ] {
        let source = Source { path: "gateway.toml".into(), text: format!("store.url = '{url}'") };
        let config = Config::parse(source, &|_| None).unwrap();
        assert_eq!(config.store.unwrap().connection.get_ssl_mode(), mode, "{url}");
        assert_eq!(config.secrets, ["p@ss?word"]);
    }
    for (url, hint) in [
        ("mysql://me:hunter2@db.test/db", "write postgres://"),
        ("postgres://me:hunter@hunter2@db.test/db", "%40"),
        ("postgres://me:hunter2@db.test:port/db", "port"),
        ("postgres://me:hunter2@db.test/db?sslmode=on", "verify-full or disable"),
        ("postgres://me:hunter2@db.test/db?pool=1", "unknown option `pool`"),
        ("postgres://me:${UNSET}@db.test/db", "the variable UNSET is not set"),
        ("postgres://me:${user:KEY}@db.test/db", "from one user to the next"),
        ("", "write postgres://"),
    ] {
        let report = mistakes(&format!("[store]\nurl = '{url}'"));
        assert_contains(&report, "gateway.toml:2: ");
        assert_contains(&report, hint);
        assert!(!report.contains("hunter"), "{report}");
    }
}

#[test]
fn every_config_in_the_repository_loads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["", "docs", "examples", "examples/replicas/config"]
        .iter()
        .flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let mut count = 0;
    for path in files.map(|entry| entry.unwrap().path()) {
        let whole = fs::read_to_string(&path).unwrap_or_default();
        let configs = match path.extension() {
            Some(kind) if kind == "md" => whole
                .split("```toml\n")
                .skip(1)
                .map(|rest| rest.split("```").next().unwrap())
                .collect(),
            _ if path.ends_with("gateway.toml") => vec![&*whole],
            _ => Vec::new(),
        };
        for text in configs {
            let password = |name: &str| (name == "POSTGRES_PASSWORD").then(|| "hunter22".into());
            let loaded = Config::parse(Source { path: path.clone(), text: text.into() }, &password);
            assert!(loaded.is_ok(), "{}\n{text}", loaded.err().unwrap());
            count += 1;
        }
    }
    assert!(count >= 2);
}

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

#[test]
fn switching_a_tool_on_loses_no_comment() {
    for (before, after) in [
        ("deny = [\n  'a', # Of a\n  'b',\n  'c',\n]", "deny = [\n  'a', # Of a\n  'c',\n]"),
        ("deny = [\n  'a', # Of a\n  'b',\n]", "deny = [\n  'a', # Of a\n]"),
        ("# Why\ndeny = ['b']", "# Why\ndeny = []"),
    ] {
        let text = format!("[sysmon]\n{before}\n");
        let mut file = text.parse().unwrap();
        let config =
            Config::parse(Source { path: "gateway.toml".into(), text }, &|_| None).unwrap();
        Switch::of_server(&config.servers[0], "b").unwrap().apply(&mut file, true).unwrap();
        assert_eq!(file.to_string(), format!("[sysmon]\n{after}\n"));
    }
}

#[tokio::test]
async fn a_rule_on_a_tool_that_its_server_denies_is_no_mistake() {
    let rule = "[[profiles.a.rules]]\ntool = 'p__count'\nrate_limit = '1/day'";
    let sandbox = Sandbox::with_puppet(json!({}), &format!("deny = ['count']\n{rule}"));
    let ran = sandbox.run(&["check"]).await;
    assert_eq!(ran.code, Some(0), "{}", ran.stdout);
}

#[test]
fn a_key_is_known_by_its_name_whatever_follows() {
    assert!(["OPENAI_API_KEYS", "API_KEY_2", "x-api-key-prod"].into_iter().all(looks_secret));
    assert!(!["max_tokens", "keyword", "API_URL"].into_iter().any(looks_secret));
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
