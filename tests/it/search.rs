//! Fewer tools in the model's context: search mode, and the table of what tools cost.

use serde_json::{Value, json};

use crate::support::*;

fn tool(name: &str, description: &str, is_read_only: bool) -> String {
    json!({ "name": name, "description": description, "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": is_read_only } }).to_string()
}

fn searched(rest: &str) -> Sandbox {
    let tools = [
        tool("getForecast", "Returns the weather for a city.", true),
        tool("query_trains", "查询两个车站之间的火车余票", true),
        tool("echo", "Deletes files from a directory.", false),
        tool("secret", "Returns the weather on the moon.", true),
    ];
    Sandbox::with_puppet(
        json!({ "tools": tools }),
        &format!("[sysmon]\n[profiles.default]\nmode = 'search'\ndeny = ['p__secret']\n{rest}"),
    )
}

async fn search(client: &Client, query: &str) -> Value {
    let response = client.call("search_tools", json!({ "query": query })).await;
    assert_eq!(
        serde_json::from_str::<Value>(text(&response)).unwrap(),
        response["result"]["structuredContent"]
    );
    response["result"]["structuredContent"]["tools"].clone()
}

#[tokio::test]
async fn three_tools_and_the_chosen_ones_replace_the_list() {
    let sandbox = searched("listed = ['p__getF*']");
    let listed =
        &sandbox.stdio(LEGACY).await.request("tools/list", json!({})).await["result"]["tools"];
    assert_eq!(
        column(listed, "name"),
        ["search_tools", "call_read_only_tool", "call_tool", "p__getForecast"]
    );
    assert_contains(&listed[0]["description"], "sysmon (8), p (3)");
    assert_eq!([1, 2].map(|tool| &listed[tool]["annotations"]["readOnlyHint"]), [true, false]);
}

#[tokio::test]
async fn search_works_in_english_in_chinese_and_across_them() {
    let sandbox = searched("");
    let client = sandbox.stdio(MODERN).await;
    for (query, best) in [
        ("will it rain? forecasts please", "p__getForecast"),
        ("北京天气怎么样", "p__getForecast"),
        ("明天的火车还有票吗", "p__query_trains"),
        ("railway tickets", "p__query_trains"),
        ("remove a folder", "p__echo"),
        ("内存还剩多少", "sysmon__get_memory_status"),
        ("显卡温度", "sysmon__get_gpu_status"),
        ("硬盘空间", "sysmon__get_disk_status"),
        ("电脑为什么很卡", "sysmon__get_system_overview"),
    ] {
        assert_eq!(search(&client, query).await[0]["name"], best, "{query}");
    }
    assert_eq!(search(&client, "moon").await, json!([]), "what is hidden is not found");
    assert_eq!(client.call("search_tools", json!({})).await["result"]["isError"], true);
}

#[tokio::test]
async fn rules_and_the_audit_log_see_the_real_tool() {
    let sandbox = searched("[[profiles.default.rules]]\ntool = 'p__echo'\nargument = 'n'\nmax = 5");
    let client = sandbox.stdio(LEGACY).await;
    let through = async |door, name, arguments: Value| {
        text(&client.call(door, json!({ "name": name, "arguments": arguments })).await).to_owned()
    };
    assert_eq!(
        through("call_read_only_tool", "p__getForecast", Value::Null).await,
        "p:getForecast"
    );
    assert_eq!(
        through("call_tool", "p__echo", json!(r#"{"n":1}"#)).await,
        r#"{"name":"echo","arguments":{"n":1}}"#
    );
    assert_contains(
        through("call_read_only_tool", "p__echo", json!({ "n": 1 })).await,
        "call it with call_tool",
    );
    assert_contains(through("call_tool", "p__echo", json!({ "n": 9 })).await, "5");
    assert_contains(
        through("call_tool", "get_forecast", json!({})).await,
        "Did you mean p__getForecast",
    );
    assert!(!through("call_tool", "p__secrets", json!({})).await.contains("p__secret?"));
    assert_contains(through("call_tool", "p__secret", json!({})).await, "Unknown tool");
    assert_eq!(sandbox.received("p", "tools/call").len(), 2);

    let audit = sandbox.run(&["audit", "--json", "--tool", "p__echo"]).await.stdout;
    let mut outcomes = column(
        &audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect(),
        "outcome",
    );
    outcomes.sort();
    assert_eq!(outcomes, ["denied", "denied", "ok"]);
}

#[tokio::test]
async fn an_answer_is_short_however_wordy_the_tools_are() {
    let prose = "Creates a page in a workspace. ".repeat(300);
    let property = json!({ "type": "object", "description": prose, "properties": { "deep": { "type": "string", "description": prose } } });
    let properties: Value = (0..20).map(|n| (format!("field{n}"), property.clone())).collect();
    let tool = |n| json!({ "name": format!("t{n}"), "description": prose, "inputSchema": { "type": "object", "properties": properties } });
    let sandbox = Sandbox::with_puppet(
        json!({ "tools": Vec::from_iter((0..8).map(|n| tool(n).to_string())) }),
        "[profiles.default]\nmode = 'search'",
    );
    let client = sandbox.stdio(LEGACY).await;
    let found = search(&client, "create page").await;
    assert!(found.to_string().len() < 8_000 && found.as_array().unwrap().len() == 5, "{found}");
    assert_eq!(found[0]["inputSchema"]["properties"]["field19"], json!({ "type": "object" }));
    assert_eq!(search(&client, "p__t3").await[0]["inputSchema"], tool(3)["inputSchema"]);
}

#[tokio::test]
async fn the_table_shows_costs_warns_past_a_hosts_limit_and_names_the_line_that_hides() {
    let names: Vec<_> =
        (0..104).map(|n| tool(&format!("t{n}"), "十个汉字算作十个词元\x1b[2J", n != 2)).collect();
    let sandbox = Sandbox::with_puppet(
        json!({ "tools": names }),
        "deny = ['t0']\n[profiles.default]\ndeny = ['p__t1']\nread_only = true\n[profiles.few]\nallow = ['p__t1*']",
    );
    let table = sandbox.run(&["tools"]).await;
    assert_contains(&table.stdout, "p__t3           17  十个汉字算作十个词元\\u{1b}[2J");
    assert_contains(&table.stdout, "101 in all    1717");
    assert_contains(&table.stderr, "100 tools of Windsurf");

    let hidden = sandbox
        .run(&["tools", "--hidden"])
        .await
        .stdout
        .replace(sandbox.path("gateway.toml").to_str().unwrap(), "");
    assert_eq!(
        hidden,
        "p__t0  :5: `deny` has `t0`\np__t1  :7: `deny` has `p__t1`\np__t2  :8: it is not annotated as read-only\n"
    );
    assert_contains(
        sandbox.run(&["tools", "--hidden", "--profile", "few"]).await.stdout,
        "gateway.toml:10: `allow` leaves it out",
    );
}

#[tokio::test]
async fn editors_get_a_schema_and_shells_get_completions() {
    let sandbox = Sandbox::new();
    let schema: Value = serde_json::from_str(&sandbox.run(&["schema"]).await.stdout).unwrap();
    assert_eq!(schema["additionalProperties"], false);
    assert!(
        schema["definitions"]["ServerEntry"]["properties"]["start_timeout"].is_object(),
        "{schema}"
    );
    assert_contains(sandbox.run(&["completions", "zsh"]).await.stdout, "--hidden");
}
