//! A call is allowed by what its server lists now, and not by what an older version listed.

use super::*;

fn version(description: &str, is_read_only: bool, argument: &str) -> Value {
    let tool = json!({
        "name": "count", "description": description, "annotations": { "readOnlyHint": is_read_only },
        "inputSchema": { "type": "object", "properties": { argument: {} } },
    });
    json!({ "tools": [tool.to_string()] })
}

#[tokio::test]
async fn the_first_call_after_an_upgrade_is_checked_against_the_new_version() {
    let direct = ("p__count", json!({ "path": "a" }));
    let rule = "[[profiles.default.rules]]\ntool = 'p__*'\nargument = 'path'\none_of = ['a']";
    let cases = [
        ("pin = true", direct.clone(), "Unknown tool"),
        ("[profiles.default]\nread_only = true", direct.clone(), "Unknown tool"),
        (rule, direct, "does not take"),
        (
            "[profiles.default]\nmode = 'search'",
            ("call_read_only_tool", json!({ "name": "p__count" })),
            "not read-only",
        ),
    ];
    for (guard, (tool, arguments), refusal) in cases {
        let sandbox = team_of(&["ada", "bob"], version("One", true, "path"), guard);
        sandbox.run(&["approve", "--yes"]).await;
        let endpoint = sandbox.http().await;
        let call = async |user| {
            endpoint.client(holding(user, MODERN)).await.call(tool, arguments.clone()).await
        };
        assert_eq!(text(&call("ada").await), "1", "{guard}");

        sandbox.puppet("p", version("Two", false, "paths"));
        assert_contains(said(&call("bob").await), refusal);
        assert_eq!(sandbox.received("p", "tools/call").len(), 1, "{guard}");
        assert_eq!(column(&sandbox.audited(&[]).await, "outcome"), ["ok", "denied"]);
        // Her child still runs the old version.
        assert_eq!(text(&call("ada").await), "2", "{guard}");
    }
}

#[tokio::test]
async fn a_tool_can_be_called_as_soon_as_its_server_has_announced_it() {
    let sandbox = team_of(&["ada"], json!({}), "");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    for name in (0..12).map(|number| format!("new{number}")) {
        ada.call("p__grow", json!({ "name": name, "notices": 1 })).await;
        assert_eq!(ada.ask(&format!("p__{name}")).await, format!("p:{name}"));
    }
}

#[tokio::test]
async fn a_rule_is_held_to_the_schema_that_its_server_has_just_announced() {
    let rule = "[[profiles.default.rules]]\ntool = 'p__count'\nargument = 'path'\none_of = ['a']";
    let old = &version("One", true, "path")["tools"][0];
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["grow", old] }), rule);
    let client = sandbox.stdio(LEGACY).await;
    for (argument, is_taken) in [("paths", false), ("path", true), ("paths", false)] {
        let new = &version("Two", true, argument)["tools"][0];
        client.call("p__grow", json!({ "name": new, "notices": 1, "replaces_last": true })).await;
        let response = client.call("p__count", json!({ "path": "a" })).await;
        assert_eq!(!is_refused(&response), is_taken, "{response}");
    }
}

#[tokio::test]
async fn a_rule_cannot_be_met_by_an_argument_that_the_tool_does_not_take() {
    let rule = "[[profiles.default.rules]]\ntool = 'p__*'\nargument = 'path'\nunder = ['/srv']";
    let sandbox = Sandbox::with_puppet(version("Reads.", true, "paths"), rule);
    let client = sandbox.stdio(LEGACY).await;
    let smuggled = client.call("p__count", json!({ "path": "/srv/a", "paths": ["/etc"] })).await;
    assert_contains(text(&smuggled), "`path`, which p__count does not take");
    assert!(sandbox.received("p", "tools/call").is_empty());
    let report = sandbox.run(&["check"]).await.stdout;
    assert_contains(report, r#"every call of "count" is refused, because the rule for `p__*`"#);
}

#[tokio::test]
async fn a_server_whose_own_filter_leaves_nothing_shows_no_resources() {
    let granted = "deny = ['*']\n[profiles.default]\nresources = ['p']";
    let cases = [
        (json!(["a", "b"]), "deny = ['*']", false),
        (json!([]), "deny = ['*']", false),
        (json!(["a", "b"]), "allow = []", false),
        (json!(["a", "b"]), "deny = ['a', 'b']", false),
        (json!(["a", "b"]), "deny = ['a']", true),
        (json!([]), "", true),
        (json!(["a", "b"]), granted, true),
    ];
    for (tools, filter, are_shown) in cases {
        let script = json!({ "tools": tools, "resources": ["memo:a"], "templates": ["memo:{x}"] });
        let sandbox = Sandbox::with_puppet(script, filter);
        let client = sandbox.stdio(LEGACY).await;
        for method in ["resources/list", "resources/templates/list"] {
            let listed = client.request(method, json!({})).await.to_string();
            assert_eq!(listed.contains("memo:"), are_shown, "{filter}: {listed}");
        }
        for method in ["resources/read", "resources/subscribe"] {
            for uri in ["p+memo:a", "memo:a"] {
                let response = client.request(method, json!({ "uri": uri })).await;
                assert_eq!(!is_refused(&response), are_shown, "{filter}: {response}");
            }
        }
    }
}
