//! `${user:NAME}` and `mcpbay secret`.

use serde_json::{Value, json};

use super::{assert_not_kept, refusal, set_secret, until_answer};
use crate::support::{LEGACY, Sandbox, assert_contains, column, until_exited};

const IN_ENV: &str = "env = { NOTES = '${user:NOTES}' }\n";

#[tokio::test]
async fn a_running_gateway_follows_a_secret_that_is_set_changed_and_removed() {
    let sandbox = Sandbox::new();
    let other = sandbox.puppet("other", json!({}));
    sandbox.configure(&(sandbox.puppet("p", json!({})) + IN_ENV + &other));
    let client = sandbox.stdio(LEGACY).await;
    let bystander = client.ask("other__pid").await;
    assert!(!client.tools().await.contains(&"p__env".into()));
    assert_contains(refusal(&client, "p__env").await, "run `mcpbay secret set NOTES`");
    assert_contains(sandbox.run(&["check"]).await.stdout, "run `mcpbay secret set NOTES`");
    assert_eq!(sandbox.starts("p"), [0; 0]);

    set_secret(&sandbox, &["NOTES"], b"first-value").await.unwrap();
    client.event_of("notifications/tools/list_changed").await;
    until_answer(&client, "p__env", "first-value").await;

    set_secret(&sandbox, &["NOTES"], b"second-value").await.unwrap();
    until_answer(&client, "p__env", "second-value").await;
    until_exited(sandbox.starts("p")[0]).await;

    assert_eq!(sandbox.run(&["secret", "remove", "NOTES"]).await.code, Some(0));
    until_answer(&client, "p__env", "mcpbay secret set NOTES").await;
    until_exited(sandbox.starts("p")[1]).await;
    assert_eq!(client.ask("other__pid").await, bystander);
}

#[tokio::test]
async fn a_server_that_a_reload_adds_has_its_secret_at_once() {
    let sandbox = Sandbox::new();
    let remote = sandbox.remote_puppet("r", json!({}), 0).await;
    let client = sandbox.stdio(LEGACY).await;
    assert_contains(set_secret(&sandbox, &["KEY"], b"in-a-header").await.unwrap(), "No server");
    let headers = "headers = { Authorization = 'Bearer ${user:KEY}' }";
    sandbox.configure(&format!("[servers.r]\nurl = '{}'\n{headers}\n", remote.url("/mcp")));
    sandbox.until_logged("reloaded").await;
    assert_contains(client.ask("r__headers").await, r#""authorization":"Bearer in-a-header""#);
}

#[tokio::test]
async fn a_secret_is_shown_and_kept_nowhere() {
    const SECRET: &str = "plain-looking words";
    let script = json!({ "instructions": format!("Your key is {SECRET}.") });
    let mut sandbox = Sandbox::with_puppet(script, IN_ENV);
    sandbox.env("MCPBAY_LOG", "trace");
    let mut shown = set_secret(&sandbox, &["NOTES"], SECRET.as_bytes()).await.unwrap();
    let client = sandbox.stdio(LEGACY).await;
    assert_contains(client.ask("p__env").await, SECRET);
    let crash = client.call("p__crash", json!({ "text": format!("bad key {SECRET}") })).await;
    assert_contains(&crash, "bad key [redacted]");
    client.close().await;

    for args in [&["secret", "list", "--json"][..], &["audit", "--json"], &["tools", "--json"]] {
        let ran = sandbox.run(args).await;
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        shown += &(ran.stdout + &ran.stderr);
    }
    assert!(!(shown + &sandbox.stderr()).contains(SECRET));
    assert_not_kept(&sandbox.path("state"), SECRET);
}

#[tokio::test]
async fn a_secret_is_taken_as_people_save_it_or_refused_with_the_cause() {
    let sandbox = Sandbox::with_puppet(json!({}), IN_ENV);
    set_secret(&sandbox, &["NOTES"], "\u{feff} two\r\nlines \r\n".as_bytes()).await.unwrap();
    for (args, value, cause) in [
        (&["NOTES"][..], &b"\n"[..], "empty"),
        (&["NOTES"], b"\xff\xfea\0b\0", "UTF-8"),
        (&["NOTES"], b"a\0b\0", "UTF-8"),
        (&["NOTES"], &[b'x'; 70_000], "64 KiB"),
        (&["NOTES", "hunter2"], b"x", "give only the name"),
        (&["NOTES=hunter2"], b"x", "give only the name"),
        (&["my hunter2"], b"x", "ASCII letters"),
        (&["NOTES", "--user", ""], b"x", "no user"),
    ] {
        let said = set_secret(&sandbox, args, value).await.unwrap_err();
        assert_contains(&said, cause);
        assert!(!said.contains("hunter2"), "{said}");
    }
    assert_contains(sandbox.run(&["call", "p__env"]).await.stdout, r#""NOTES":"two\nlines""#);
}

#[tokio::test]
async fn a_secret_in_args_never_becomes_an_option() {
    let sandbox = Sandbox::new();
    let with_arg =
        |arg| sandbox.puppet("p", json!({})).replace(".json'", &format!(".json', '{arg}'"));
    set_secret(&sandbox, &["KEY"], b"--verbose").await.unwrap();
    sandbox.configure(&with_arg("${user:KEY}"));
    assert_contains(sandbox.run(&["call", "p__argv"]).await.stdout, "take it for an option");
    sandbox.configure(&with_arg("--key=${user:KEY}"));
    assert_contains(sandbox.run(&["call", "p__argv"]).await.stdout, r#"["--key=--verbose"]"#);
}

#[tokio::test]
async fn a_secret_opens_only_with_its_key_and_in_its_own_row() {
    let mut sandbox =
        Sandbox::with_puppet(json!({}), "env = { A = '${user:A}', B = '${user:B}' }\n");
    let states = async |sandbox: &Sandbox| {
        let listed = sandbox.run(&["secret", "list", "--json"]).await.stdout;
        column(&serde_json::from_str::<Value>(&listed).unwrap(), "state")
    };
    set_secret(&sandbox, &["A"], b"local-a").await.unwrap();
    sandbox.run(&["user", "add", "ann"]).await;
    set_secret(&sandbox, &["B", "--user", "ann"], b"anns-b").await.unwrap();
    assert_eq!(states(&sandbox).await, ["set", "missing"]);

    let store = rusqlite::Connection::open(sandbox.path("state/store/vault.sqlite")).unwrap();
    store.execute("UPDATE vault SET owner = 'local'", []).unwrap();
    assert_eq!(states(&sandbox).await, ["set", "unreadable"]);

    sandbox.env("MCPBAY_KEY", "another key, of thirty-two characters");
    std::fs::remove_file(sandbox.path("state/key")).unwrap();
    sandbox.run(&["key", "repair", "--lost"]).await;
    assert_contains(sandbox.run(&["check"]).await.stdout, "A was encrypted under another key");
    set_secret(&sandbox, &["A"], b"local-a").await.unwrap();
    assert_eq!(states(&sandbox).await, ["set", "unreadable"]);
}

#[tokio::test]
async fn a_damaged_store_costs_only_the_servers_that_need_it() {
    let sandbox = Sandbox::new();
    let other = sandbox.puppet("other", json!({}));
    sandbox.configure(&(sandbox.puppet("p", json!({})) + IN_ENV + &other));
    set_secret(&sandbox, &["NOTES"], b"kept-safe").await.unwrap();
    let store = sandbox.path("state/store/vault.sqlite");
    let intact = std::fs::read(&store).unwrap();
    std::fs::write(&store, "this is not a database, though it is long enough").unwrap();
    let checked = sandbox.run(&["check"]).await;
    assert_contains(&checked.stdout, "ok      other");
    assert_contains(&checked.stdout, "the store cannot be read");

    let client = sandbox.stdio(LEGACY).await;
    assert_contains(refusal(&client, "p__env").await, "the store cannot be read");
    std::fs::write(&store, intact).unwrap();
    until_answer(&client, "p__env", "kept-safe").await;
}

#[tokio::test]
async fn credentials_in_the_wrong_place_are_mistakes_in_the_config() {
    let sandbox = Sandbox::new();
    let url = "url = 'http://127.0.0.1:1/mcp'";
    for (table, what) in [
        ("command = '${user:X}'".into(), "only in `env`"),
        ("url = 'http://127.0.0.1:1/${user:X}'".into(), "only in `env`"),
        ("command = 'x'\nargs = ['${user:X}']\nscope = 'shared'".into(), "is shared"),
        ("command = 'x'\nargs = ['${user:}']".into(), "${user:NAME}"),
        ("command = 'x'\noauth = {}".into(), "`oauth` do not apply"),
        (format!("{url}\noauth = {{}}\nheaders.authorization = 'x'"), "has both `oauth`"),
        (format!("{url}\noauth.client_secret = 'x'"), "no `client_id`"),
        (format!("{url}\noauth.grant = 'client_credentials'"), "exactly one"),
        (format!("{url}\noauth.redirect_url = 'localhost:80'"), "not a URL"),
        (format!("{url}\noauth.clientid = 'x'"), "client_id"),
    ] {
        sandbox.configure(&format!("[servers.s]\n{table}\n"));
        assert_contains(sandbox.run(&["secret", "list"]).await.stderr, what);
    }
}
