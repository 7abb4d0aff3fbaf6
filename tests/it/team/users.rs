//! `mcpbay user`, and the tables that it writes.

use super::*;

#[tokio::test]
async fn a_user_is_added_rotated_and_removed_while_the_gateway_runs() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let first = sandbox.user(&["add", "ada"]).await;
    assert_eq!(first.lines().count(), 1);
    let endpoint = sandbox.http().await;
    let url = endpoint.url("/mcp");
    assert_eq!(endpoint.client(holding(&first, MODERN)).await.ask("p__count").await, "1");
    assert_eq!(knock(&url, "guess").await, 401);
    endpoint.client(holding(&first, MODERN)).await.call("p__pid", json!({ "text": first })).await;

    let streams = open_streams(&endpoint.origin, "", &first).await;
    let second = sandbox.user(&["rotate", "ada"]).await;
    until_closed(streams).await;
    assert_eq!(knock(&url, &first).await, 401);
    // It is the same user, with the same child.
    assert_eq!(endpoint.client(holding(&second, MODERN)).await.ask("p__count").await, "2");

    sandbox.user(&["remove", "ada"]).await;
    until_status(&url, &second, 401).await;
    assert_eq!(knock_with(&url, &[]).await.status(), 401);
    let restarted = sandbox.http().await;
    assert_eq!(knock_with(&restarted.url("/mcp"), &[]).await.status(), 401);

    let events = sandbox.run(&["audit", "--events", "--json"]).await.stdout;
    for event in ["user_added", "user_rotated", "user_removed", "login_refused"] {
        assert_contains(&events, event);
    }
    let calls = sandbox.run(&["audit", "--json"]).await.stdout;
    assert_contains(&calls, "[redacted]");
    let everything = events + &calls + &sandbox.config_text() + &sandbox.stderr();
    assert!(!everything.contains(&first) && !everything.contains(&second));
}

#[tokio::test]
async fn secrets_go_with_their_user_and_never_to_a_namesake() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("value"), "her own key").unwrap();
    let set = async || {
        let mut command = sandbox.command(&["secret", "set", "KEY", "--user", "ada"]);
        command.stdin(fs::File::open(sandbox.path("value")).unwrap());
        assert!(command.status().await.unwrap().success());
    };
    let is_set =
        async || sandbox.run(&["secret", "list", "--user", "ada"]).await.stdout.contains("KEY");
    sandbox.user(&["add", "ada"]).await;
    set().await;
    sandbox.user(&["rotate", "ada"]).await;
    assert!(is_set().await);
    sandbox.user(&["remove", "ada"]).await;
    assert!(!is_set().await);

    sandbox.user(&["add", "ada"]).await;
    set().await;
    // Removed by hand, this time.
    sandbox.configure("");
    sandbox.user(&["add", "ada"]).await;
    assert!(!is_set().await);
}

#[tokio::test]
async fn edits_keep_the_comments() {
    let sandbox = Sandbox::new();
    let ada = account("ada", "").replace("'\n", "' # since March\n");
    let text = format!(
        "# Our gateway\n{ada}# The profiles\n[profiles.small] # few\n[sysmon]\n# the end\n"
    );
    sandbox.configure(&text);
    sandbox
        .user(&["add", "张三", "--profile", "small", "--admin", "--expires", "2999-01-31"])
        .await;
    sandbox.user(&["rotate", "ada", "--expires", "30d"]).await;
    assert_contains(sandbox.config_text(), "# since March");
    sandbox.user(&["remove", "ada"]).await;
    let text = sandbox.config_text();
    assert!(text.starts_with("# Our gateway\n"), "{text}");
    for comment in ["# The profiles\n[profiles.small] # few", "# the end"] {
        assert_contains(&text, comment);
    }
    let listed: Value = serde_json::from_str(&sandbox.user(&["list", "--json"]).await).unwrap();
    let expires = "2999-01-31T00:00:00Z";
    assert_eq!(
        listed,
        json!([{ "name": "张三", "profiles": ["small"], "admin": true, "expires": expires }])
    );
    assert_contains(sandbox.user(&["list"]).await, expires);

    for text in [
        "users = {}\n[sysmon]\n",
        "http.drain = 1\n[sysmon]\n",
        "[http.tls]\ncert='a'\nkey='b'\n[sysmon]",
    ] {
        sandbox.configure(text);
        sandbox.user(&["add", "bo.b@example.com"]).await;
        sandbox.user(&["rotate", "bo.b@example.com"]).await;
        sandbox.user(&["remove", "bo.b@example.com"]).await;
        assert_contains(sandbox.config_text(), "auth = \"required\"");
    }
}

#[tokio::test]
async fn a_mistaken_command_says_why_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .configure(&("[profiles.research]".to_owned() + &account("ada", "expires = 2020-01-01")));
    let before = sandbox.config_text();
    let mistakes: [(&[&str], &str); 8] = [
        (&["add", "Ada"], "there is a user `ada`"),
        (&["add", "local"], "whoever runs the gateway"),
        (&["add", "https://id.example#ada"], "letters, digits"),
        (&["add", "bob", "--profile", "reserch"], "did you mean `research`?"),
        (&["add", "bob", "--expires", "2020-01-01"], "in the past"),
        (&["add", "bob", "--expires", "90"], "write 90d"),
        (&["rotate", "ada"], "give --expires"),
        (&["remove", "bob"], "there is no user `bob`"),
    ];
    for (args, cause) in mistakes {
        let ran = sandbox.run(&[&["user"], args].concat()).await;
        assert_contains(ran.stderr, cause);
        assert!(ran.code != Some(0) && ran.stdout.is_empty());
    }
    assert_eq!(sandbox.config_text(), before);
    assert_eq!(knock(&sandbox.http().await.url("/mcp"), "ada").await, 401);
}

#[tokio::test]
async fn a_mistake_in_the_file_is_reported_with_its_cause() {
    let rule = |rest: &str| format!("[[profiles.a.rules]]\ntool = 'x'\n{rest}");
    let mistakes = [
        (account("ada", "") + &account("ada", "").replace("users.ada", "users.bob"), "same token"),
        (account("local", ""), "whoever runs the gateway"),
        (account("ada", "expires = 'soon'"), "not a date"),
        ("[users.ada]\ntoken_sha256 = 'mcpbay_x'".into(), "64 hex digits"),
        ("[users.ada]".into(), "has no `token_sha256`"),
        ("[http]\nauth = 'none'".into(), "`required`"),
        ("[http]\npublic_url = 'mcp.example'".into(), "not an address"),
        ("[http.oidc]\nissuer = 'http://id.example'\naudience = 'a'".into(), "https://"),
        ("[http.oidc]\nissuer = 'https://id.example'".into(), "add `audience`"),
        ("[profiles.a]\nrate_limit = 120".into(), "120/minute"),
        (rule("argument = 'url'"), "demands nothing"),
        (rule("max = 1"), "names no `argument`"),
        (rule("argument = 'n'\nmin = 2\nmax = 1"), "above its `max`"),
        (rule("argument = 'url'\nhosts = ['https://a.example/']"), "not a host"),
        (rule("argument = 'url'\nhosts = ['*a.example']"), "not a host"),
        (rule("argument = 'p'\nunder = ['${UNSET}/a']"), "not set"),
        (rule("argument = 'p'\nunder = ['']"), "is empty"),
        (rule("argument = 'q'\nmatches = 'a)|(b'"), "regex parse error"),
    ];
    let sandbox = Sandbox::new();
    for (text, cause) in mistakes {
        sandbox.configure(&text);
        let said = sandbox.run(&["user", "list"]).await.stderr;
        assert_contains(&said, cause);
        assert_eq!(said.matches("gateway.toml:").count(), 1, "{said}");
    }
}
