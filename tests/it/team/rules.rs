//! Argument rules and rate limits. The puppet only echoes: no address here is ever visited.

use super::*;

fn rule(argument: &str, condition: &str) -> String {
    format!(
        "\n[[profiles.default.rules]]\ntool = 'p__echo'\nargument = '{argument}'\n{condition}\n"
    )
}

/// Sends each set of arguments as it is written, and expects the server to get only the allowed.
async fn judge(sandbox: &Sandbox, allowed: &[String], refused: &[String]) {
    let client = sandbox.stdio(LEGACY).await;
    let before = sandbox.received("p", "tools/call").len();
    for arguments in allowed.iter().chain(refused) {
        let params = format!(r#"{{"name":"p__echo","arguments":{arguments}}}"#);
        let request =
            format!(r#"{{"jsonrpc":"2.0","id":"r","method":"tools/call","params":{params}}}"#);
        let response: Value = serde_json::from_str(&client.exchange(request).await).unwrap();
        let was_refused = text(&response).starts_with("Refused by a rule") && is_refused(&response);
        assert_eq!(was_refused, refused.contains(arguments), "{arguments}: {response}");
    }
    assert_eq!(sandbox.received("p", "tools/call").len() - before, allowed.len());
}

fn under_key(key: &str, values: Value) -> Vec<String> {
    values.as_array().unwrap().iter().map(|value| json!({ key: value }).to_string()).collect()
}

#[tokio::test]
async fn hosts_hold_however_a_url_is_dressed_up() {
    let sandbox = Sandbox::with_puppet(
        json!({}),
        &rule("url", "hosts = ['ok.test', '*.docs.test', 'db.test:8080']"),
    );
    let allowed = json!([
        "https://ok.test",
        "HTTP://OK.test.:81/a b?u=x@y#z",
        "https://a.b.docs.test/文档",
        "http://db.test:8080/",
        ["https://ok.test/1", "https://ok.test/2"],
    ]);
    let refused = json!([
        "https://ok.test@no.test/", "https://ok.test:80@no.test/", "https://no.test@ok.test/",
        "https://ok.test\\@no.test/", "https://no.test#@ok.test/", "https://no.test/?https://ok.test",
        "https://ok.test.no.test/", "https://notok.test/", "https://docs.test/", "https://nodocs.test/",
        "https://no.test%2f.docs.test/", "https://%6fk.test/", "https://ｏk.test/", "https://ok.\ttest/",
        "https://no.test;.docs.test/", "https:ok.test", "https:///ok.test", " https://ok.test", "ok.test",
        "file://ok.test/a", "http://db.test/", "https://ok.test/\nhttps://no.test/",
        ["https://ok.test", "https://no.test"], [], null, 7, { "href": "https://ok.test" },
    ]);
    judge(&sandbox, &under_key("url", allowed), &under_key("url", refused)).await;

    let said = sandbox.run(&["call", "p__echo", r#"{"url":"https://no.test"}"#]).await;
    assert_contains(said.stdout, "[ok.test, *.docs.test, db.test:8080]");
    assert_contains(sandbox.run(&["audit", "--json"]).await.stdout, "denied");
}

#[tokio::test]
async fn a_key_cannot_be_escaped_repeated_or_put_in_another_case() {
    let sandbox = Sandbox::with_puppet(json!({}), &rule("jobs.task", "one_of = ['ok', 3, true]"));
    let allowed = [
        r#"{"jobs":{"task":"ok"}}"#,
        r#"{"j\u006fbs":[{"t\u0061sk":"\u006fk"},{"task":[3,3.0,true]}]}"#,
        r#"{"jobs.task":"ok"}"#,
    ];
    let refused = [
        r#"{"jobs":{"t\u0061sk":"no"}}"#,
        r#"{"jobs":{"task":"no","task":"ok"}}"#,
        r#"{"jobs":{"task":"ok","t\u0061sk":"no"}}"#,
        r#"{"jobs":{"task":"ok","TASK":"no"}}"#,
        r#"{"jobs":{"task":"ok","taſk":"no"}}"#,
        r#"{"jobs":{"task":"ok"},"Jobs":{"task":"no"}}"#,
        r#"{"jobs":{"task":"no"},"jobs.task":"ok"}"#,
        r#"{"jobs":[{"task":"ok"},{}]}"#,
        r#"{"jobs":"{\"task\":\"ok\"}"}"#,
        r#"{"jobs":{"task":"3"}}"#,
        r#"{"jobs":{"task":"OK"}}"#,
        r#"[{"jobs":{"task":"ok"}}]"#,
        "{}",
        "null",
    ];
    judge(&sandbox, &allowed.map(String::from), &refused.map(String::from)).await;
}

#[tokio::test]
async fn bounds_are_exact_and_an_expression_must_match_the_whole() {
    let sandbox = Sandbox::with_puppet(json!({}), &rule("n", "min = 0.5\nmax = 9007199254740992"));
    let refused = json!([0, -1, 9007199254740993_u64, 1e300, "1", true]);
    let mut refused = under_key("n", refused);
    refused.push(r#"{"n":9007199254740993.0}"#.into());
    judge(&sandbox, &under_key("n", json!([0.5, 1, 1e3, 9007199254740992_u64])), &refused).await;

    let sandbox = Sandbox::with_puppet(json!({}), &rule("q", "matches = 'a+|b'"));
    judge(
        &sandbox,
        &under_key("q", json!(["aa", "b"])),
        &under_key("q", json!(["ab", "xb", "a\n", "x\na", 1])),
    )
    .await;
}

#[cfg(unix)]
#[tokio::test]
async fn a_path_cannot_leave_its_folder() {
    let sandbox = Sandbox::with_puppet(json!({}), &rule("path", "under = ['data', '${user_dir}']"));
    for folder in ["data/a/b", "data2", "outside/deep"] {
        fs::create_dir_all(sandbox.path(folder)).unwrap();
    }
    for (link, target) in [
        ("out", "../outside/deep"),
        ("in", "a/b"),
        ("dangling", "../outside/new"),
        ("loop", "loop"),
    ] {
        std::os::unix::fs::symlink(target, sandbox.path("data").join(link)).unwrap();
    }
    let at = |paths: &[&str]| {
        under_key("path", paths.iter().map(|path| json!(sandbox.path(path))).collect())
    };
    let allowed = at(&["data", "data/", "data/a/../new/文件 1.txt", "data//./in/x", "data/a..b"]);
    let mut refused = at(&[
        "data2",
        "data2/x",
        "data/..",
        "data/a/../../data2",
        "data/out",
        "data/out/new",
        "data/out/../x",
        "data/in/../../x",
        "data/none/../out/x",
        "data/dangling",
        "data/loop",
        "data/.. ",
        "data/%2e%2e/x",
        "data/..\\x",
        "data/x\0",
        "state/users",
        "state/key",
    ]);
    refused.extend(under_key("path", json!(["data/a", "~/data", "", 1])));
    judge(&sandbox, &allowed, &refused).await;

    let own = fs::read_dir(sandbox.path("state/users")).unwrap().next().unwrap().unwrap().path();
    judge(&sandbox, &under_key("path", json!([own.join("note")])), &[]).await;
}

#[tokio::test]
async fn a_remote_servers_paths_are_judged_by_their_text() {
    let sandbox = Sandbox::new();
    let remote = sandbox.remote_puppet("p", json!({}), 0).await;
    let server = format!("[servers.p]\nurl = '{}'", remote.url("/mcp"));
    sandbox.configure(&(server + &rule("path", "under = ['/data/']")));
    let refused = under_key("path", json!(["/data2", "/data/../x", "/data/a/../..", "data/a"]));
    judge(&sandbox, &under_key("path", json!(["/data", "/x/../data/a"])), &refused).await;
}

#[tokio::test]
async fn a_rule_follows_its_tool_through_renames_prompts_resources_and_rounds() {
    let script = json!({ "probe": "modern", "prompts": ["ask"], "resources": ["memo:a"] });
    let rules = rule("text", "one_of = ['ok']").replace("p__echo", "p__ask");
    let sandbox = Sandbox::with_puppet(script, &("tools.ask.name = 'other'".to_owned() + &rules));
    let client = sandbox.stdio(holding("", MODERN)).await;
    let (ok, no) = (json!({ "text": "ok" }), json!({ "text": "no" }));
    assert!(is_refused(&client.call("other", no.clone()).await));
    let prompt = client.request("prompts/get", json!({ "name": "p__ask", "arguments": no })).await;
    assert_contains(&prompt["error"]["message"], "Refused by a rule");
    assert!(is_refused(&client.request("resources/read", json!({ "uri": "memo:a" })).await));

    let state = client.call("other", ok.clone()).await["result"]["requestState"].take();
    for (arguments, refused) in [(no, true), (ok, false)] {
        let answers = json!({ "q": { "action": "accept" } });
        let round = json!({ "name": "other", "arguments": arguments, "requestState": state, "inputResponses": answers });
        assert_eq!(is_refused(&client.request("tools/call", round).await), refused);
    }

    sandbox.amend("[[profiles", "[profiles.default]\nresources = ['p']\n[[profiles").await;
    assert!(!is_refused(&client.request("resources/read", json!({ "uri": "memo:a" })).await));
    assert_eq!(sandbox.run(&["check"]).await.code, Some(0));
    sandbox.amend("'p__ask'", "'p__asks'").await;
    let checked = sandbox.run(&["check"]).await;
    assert_contains(checked.stdout, "`p__asks` matches no tool");
    assert_eq!(checked.code, Some(1));
}

#[tokio::test]
async fn rates_count_for_each_user_and_outlast_a_reload() {
    let limits = "[profiles.default]\nrate_limit = '3/hour'\n[[profiles.default.rules]]\ntool = 'p__c*'\nrate_limit = '1/day'\n";
    let users = account("ada", "") + &account("bob", "rate_limit = '2 / 2h'");
    let sandbox = Sandbox::with_puppet(json!({}), &(limits.to_owned() + &users));
    let endpoint = sandbox.http().await;
    let refusal = async |user, tool| {
        let response = endpoint.client(holding(user, LEGACY)).await.call(tool, json!({})).await;
        is_refused(&response).then(|| text(&response).to_owned())
    };
    assert_eq!(refusal("ada", "p__count").await, None);
    assert_contains(
        refusal("ada", "p__count").await.unwrap(),
        "1 call in 24h is used up. Retry in 2",
    );
    assert_eq!([refusal("ada", "p__pid").await, refusal("ada", "p__pid").await], [None, None]);
    sandbox.amend("[users.ada]", "# edited\n[users.ada]").await;
    assert_contains(refusal("ada", "p__pid").await.unwrap(), "3 calls in 1h");

    assert_eq!([refusal("bob", "p__count").await, refusal("bob", "p__pid").await], [None, None]);
    assert_contains(refusal("bob", "p__pid").await.unwrap(), "2 calls in 2h");
    assert_eq!(sandbox.received("p", "tools/call").len(), 5);
}
