//! Tests of parsing and editing the config, and of the messages for its mistakes.

use std::{fs, path::Path};

use super::{Config, Source, looks_secret, switch::Switch};

#[track_caller]
fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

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

#[test]
fn a_key_is_known_by_its_name_whatever_follows() {
    assert!(["OPENAI_API_KEYS", "API_KEY_2", "x-api-key-prod"].into_iter().all(looks_secret));
    assert!(!["max_tokens", "keyword", "API_URL"].into_iter().any(looks_secret));
}
