//! Merging, naming and filtering.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::*;

fn tool(name: &str, rest: Value) -> String {
    let mut tool = json!({ "name": name, "inputSchema": { "type": "object" } });
    tool.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    tool.to_string()
}

#[tokio::test]
async fn every_page_of_a_list_arrives_as_one() {
    let sandbox =
        Sandbox::with_puppet(json!({ "tools": ["a", "b", "c", "d", "e"], "page_size": 2 }), "");
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.tools().await, ["p__a", "p__b", "p__c", "p__d", "p__e"]);
    assert_eq!(
        client.request("tools/list", json!({ "cursor": "x" })).await["error"]["code"],
        -32602
    );
}

#[tokio::test]
async fn names_do_not_depend_on_which_server_starts_first() {
    let mut lists = Vec::new();
    for (early, late) in [(["a", "c"], ["b", "d"]), (["b", "d"], ["a", "c"])] {
        let sandbox = Sandbox::new();
        let server = |name| {
            sandbox
                .puppet(name, json!({ "tools": ["search"], "starts_on_cue": late.contains(&name) }))
        };
        let bare = |name| server(name) + "prefix = ''";
        let limits = "\n[limits]\nlist_wait = '1h'".to_owned();
        sandbox.configure(&[server("a"), server("b"), bare("c"), bare("d"), limits].concat());
        let client = sandbox.stdio(LEGACY).await;
        let start_the_rest = async {
            for name in early {
                sandbox.until_received(name, "tools/list", 1).await;
            }
            late.iter().for_each(|name| sandbox.cue(name));
        };
        let (tools, ()) = tokio::join!(client.tools(), start_the_rest);
        for (tool, owner) in tools.iter().zip(["a", "b", "c", "d"]) {
            assert_eq!(client.ask(tool).await, format!("{owner}:search"));
        }
        lists.push(tools);
    }
    assert_eq!(lists[0][..3], ["a__search", "b__search", "search"]);
    assert_eq!((lists[0].len(), &lists[0]), (4, &lists[1]));
}

#[tokio::test]
async fn awkward_names_become_valid_and_distinct_and_reach_their_own_tool() {
    let long = "x".repeat(69);
    let names = [
        "a.b",
        "a:b",
        "a/b",
        "a b",
        "a_b",
        "A-B",
        "aB",
        &format!("{long}1"),
        &format!("{long}2"),
        "查询天气",
        "查询时间",
        "…",
    ];
    let sandbox = Sandbox::new();
    sandbox.configure(
        &["p", "天气"].map(|server| sandbox.puppet(server, json!({ "tools": names }))).concat(),
    );
    let client = sandbox.stdio(LEGACY).await;
    let tools = client.tools().await;

    let folded: HashSet<_> =
        tools.iter().map(|name| name.to_lowercase().replace(['_', '-'], "")).collect();
    assert_eq!(folded.len(), 2 * names.len());
    let owners =
        ["p", "天气"].into_iter().flat_map(|server| names.map(|name| format!("{server}:{name}")));
    for (tool, owner) in tools.iter().zip(owners) {
        assert!(
            tool.len() <= 48
                && tool.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c)),
            "{tool}"
        );
        assert_eq!(client.ask(tool).await, owner);
    }
}

#[tokio::test]
async fn an_invalid_schema_is_mended_or_costs_only_its_own_tool() {
    let input = |name, schema| tool(name, json!({ "inputSchema": schema }));
    let tools = [
        input("untyped", json!({ "properties": { "any": true }, "required": null })),
        input("absent", Value::Null),
        input("hopeless", json!({ "type": "string" })),
        tool(
            "dangling",
            json!({ "outputSchema": { "type": "object", "properties": { "a": { "$ref": "#/$defs/gone" } } } }),
        ),
        tool("nulls", json!({ "description": null, "annotations": { "readOnlyHint": "yes" } })),
        json!({ "description": "nameless" }).to_string(),
    ];
    let ran = Sandbox::with_puppet(json!({ "tools": tools }), "").run(&["tools", "--json"]).await;
    let object = json!({ "type": "object" });
    assert_eq!(
        serde_json::from_str::<Value>(&ran.stdout).unwrap(),
        json!([
            { "name": "p__untyped", "inputSchema": { "type": "object", "properties": { "any": {} } } },
            { "name": "p__absent", "inputSchema": object },
            { "name": "p__dangling", "inputSchema": object },
            { "name": "p__nulls", "inputSchema": object, "annotations": {} },
        ])
    );
    assert_contains(
        &ran.stderr,
        r#"tool "hopeless" is withheld: its inputSchema is not of type `object`"#,
    );
}

#[tokio::test]
async fn a_hidden_tool_is_unknown_and_its_server_sees_nothing() {
    let tools = ["read", "delete_all", "secret", "renamed", "other"]
        .map(|name| tool(name, json!({ "annotations": { "readOnlyHint": name != "other" } })));
    let rest = "deny = ['delete_*']\ntools.renamed.name = 'alias'\n\
                [profiles.default]\ndeny = ['p__secret', 'p__renamed']\nread_only = true";
    let sandbox = Sandbox::with_puppet(json!({ "tools": tools }), rest);
    let client = sandbox.stdio(LEGACY).await;
    for name in [
        "p__delete_all",
        "p__secret",
        "alias",
        "p__renamed",
        "p__other",
        "read",
        "P__READ",
        "p__never_was",
    ] {
        let error = &client.call(name, json!({})).await["error"];
        assert_eq!(*error, json!({ "code": -32602, "message": format!("Unknown tool: {name}") }));
    }
    assert_eq!(client.tools().await, ["p__read"]);
    assert_eq!(sandbox.received("p", "tools/call"), [] as [Value; 0]);
}

#[tokio::test]
async fn prefixes_renames_and_descriptions_apply_and_patterns_keep_to_the_original() {
    let rest = "prefix = 'my'\nallow = ['a', 'b', 'c']\n[servers.p.tools.a]\nname = 'first'\ndescription = '第一'\n\
                [profiles.original]\nallow = ['p__a']\n[profiles.exposed]\nallow = ['first']\n[profiles.denied]\ndeny = ['my__b']";
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["a", "b", "c", "d"] }), rest);
    assert_eq!(
        sandbox
            .run(&["tools"])
            .await
            .stdout
            .split_whitespace()
            .filter(|word| word.contains("first") || word.contains("__"))
            .count(),
        3
    );
    assert_eq!(sandbox.run(&["call", "first"]).await.stdout, "p:a\n");
    let endpoint = sandbox.http().await;
    let under = async |profile| {
        Client::http(&endpoint.url(&format!("/mcp/{profile}")), MODERN.into()).await
    };
    let listed = under("original").await.request("tools/list", json!({})).await;
    assert_eq!(
        listed["result"]["tools"],
        json!([{ "name": "first", "inputSchema": { "type": "object" }, "description": "第一" }])
    );
    assert_eq!(under("exposed").await.tools().await, [] as [&str; 0]);
    assert_eq!(under("denied").await.tools().await, ["first", "my__c"]);
}

#[tokio::test]
async fn a_setting_that_matches_nothing_is_reported_with_its_line() {
    let rest = "deny = ['serach']\ntools.nope.name = 'x'\n[profiles.one]\nallow = ['q__*']";
    let ran = Sandbox::with_puppet(json!({ "tools": ["search"] }), rest).run(&["check"]).await;
    assert_contains(&ran.stdout, "gateway.toml:5: `serach` matches no tool of server `p`");
    assert_contains(&ran.stdout, "did you mean `search`?");
    assert_contains(&ran.stdout, "gateway.toml:6: `nope` matches no tool");
    assert_contains(&ran.stdout, "gateway.toml:8: `q__*` matches no tool");
}

#[tokio::test]
async fn a_good_server_is_served_beside_a_missing_and_a_mute_one() {
    let sandbox = Sandbox::new();
    let mute = sandbox.puppet("mute", json!({ "start_ms": 600_000 })) + "start_timeout = '2s'\n";
    sandbox.configure(&(sandbox.puppet("good", json!({ "tools": ["a"] })) + &mute + "[servers.missing]\ncommand = 'no-such-program'\n[sysmon]\nallow = ['get_gateway_status']"));
    let client = sandbox.stdio(LEGACY).await;
    assert_eq!(client.tools().await, ["sysmon__get_gateway_status", "good__a"]);

    let (status, checked) =
        (client.ask("sysmon__get_gateway_status").await, sandbox.run(&["check"]).await);
    for report in [&status, &checked.stdout, &sandbox.stderr()] {
        assert_contains(report, "the program `no-such-program` was not found");
        assert_contains(report, "it did not start within its start_timeout (2s)");
    }
    assert_eq!(checked.code, Some(1));
    assert_contains(
        text(&client.call("missing__anything", json!({})).await),
        "Server `missing` failed: the program",
    );
}

#[tokio::test]
async fn a_server_that_the_profile_hides_is_never_started_or_mentioned() {
    let sandbox = Sandbox::with_puppet(json!({}), "[profiles.default]\nallow = ['sysmon__*']");
    let client = sandbox.stdio(LEGACY).await;
    client.tools().await;
    assert_eq!(client.call("p__pid", json!({})).await["error"]["code"], -32602);
    let status = client.call("sysmon__get_gateway_status", json!({})).await;
    assert_eq!(column(&status["result"]["structuredContent"]["servers"], "name"), ["sysmon"]);
    assert_eq!(sandbox.starts("p"), [] as [u32; 0]);
}

#[tokio::test]
async fn instructions_arrive_labelled_and_only_from_servers_in_view() {
    let sandbox = Sandbox::new();
    let server =
        |name| sandbox.puppet(name, json!({ "instructions": format!("How to use {name}.") }));
    sandbox
        .configure(&(["a", "b", "c"].map(server).concat() + "[profiles.default]\ndeny = ['c__*']"));
    assert_eq!(sandbox.run(&["check"]).await.code, Some(0));
    let expected = "# Server a (its tools start with a__)\n\nHow to use a.\n\n# Server b (its tools start with b__)\n\nHow to use b.";
    assert_eq!(sandbox.stdio(LEGACY).await.greeting["instructions"], expected);
    assert_eq!(
        sandbox.stdio(MODERN).await.request("server/discover", json!({})).await["result"]["instructions"],
        expected
    );
    assert_eq!(sandbox.starts("a").len(), 1, "a handshake starts nothing");
}

#[tokio::test]
async fn a_hundred_change_notices_cost_a_few_listings_and_the_client_is_told() {
    for (revision, script) in [
        (LEGACY, json!({})),
        (MODERN, json!({})),
        (LEGACY, json!({ "legacy": "none", "probe": "modern" })),
    ] {
        let sandbox = Sandbox::with_puppet(script, "");
        let client = sandbox.stdio(revision).await;
        client.tools().await;
        if revision == MODERN {
            client
                .send(client.compose(
                    "subscriptions/listen",
                    json!({ "notifications": { "toolsListChanged": true } }),
                ))
                .await;
            client.event_of("notifications/subscriptions/acknowledged").await;
        }
        client.call("p__grow", json!({ "name": "new", "notices": 100 })).await;
        client.event_of("notifications/tools/list_changed").await;
        assert!(client.tools().await.contains(&"p__new".to_owned()));
        assert!(sandbox.received("p", "tools/list").len() <= 10);
    }
}

#[tokio::test]
async fn a_first_call_reaches_the_owner_of_a_clashing_name_though_it_starts_last() {
    let sandbox = Sandbox::new();
    let bare = |name, waits| {
        sandbox.puppet(name, json!({ "tools": ["search"], "starts_on_cue": waits })) + "prefix = ''"
    };
    // The owner takes 700 ms longer, however long the other takes.
    sandbox.configure(&(bare("slow", true) + &bare("quick", false)));
    let client = sandbox.stdio(LEGACY).await;
    let start_the_owner = async {
        sandbox.until_received("quick", "tools/list", 1).await;
        tokio::time::sleep(std::time::Duration::from_millis(700)).await;
        sandbox.cue("slow");
    };
    assert_eq!(tokio::join!(client.ask("search"), start_the_owner).0, "slow:search");
}

#[tokio::test]
async fn a_server_that_ignores_cursors_keeps_its_tools() {
    let sandbox = Sandbox::with_puppet(json!({ "tools": ["a", "b"], "always_has_more": true }), "");
    assert_eq!(sandbox.stdio(LEGACY).await.tools().await, ["p__a", "p__b"]);
}
