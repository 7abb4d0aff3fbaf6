//! Limits hold for every way in, and for all that a user can make the gateway keep.

#[cfg(unix)]
use futures_util::future::join_all;

use super::*;

const SEARCH_MODE: &str = "[profiles.default]\nmode = 'search'\n";

fn nested(depth: usize) -> String {
    format!(r#"{{"path":{}"/srv/a"{}}}"#, "[".repeat(depth), "]".repeat(depth))
}

#[tokio::test]
async fn nesting_is_limited_in_arguments_that_come_as_text() {
    let rule = "[[profiles.default.rules]]\ntool = 'p__pid'\nargument = 'path'\nunder = ['/srv']";
    let sandbox = team_of(&["ada"], json!({}), &format!("{SEARCH_MODE}{rule}"));
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let browser = crate::console::Browser::signed_in(&endpoint.origin, "ada").await;
    for (depth, is_too_deep) in [(125, false), (126, true), (50_000, true)] {
        let called =
            ada.call("call_tool", json!({ "name": "p__pid", "arguments": nested(depth) })).await;
        assert_eq!(said(&called).contains("limits.nesting"), is_too_deep, "{depth}");
        let tried = browser.post("tool?name=p__pid", &format!("json={}", nested(depth))).await;
        assert_eq!(tried.text().await.unwrap().contains("limits.nesting"), is_too_deep, "{depth}");
    }
    assert_eq!(
        column(&sandbox.audited(&[]).await, "outcome"),
        [&["ok"; 2][..], &["denied"; 4]].concat()
    );
}

#[tokio::test]
async fn a_rule_does_not_recurse_however_much_nesting_is_allowed() {
    let rule = "[[profiles.default.rules]]\ntool = 'p__*'\nargument = 'path'\none_of = ['other']";
    let sandbox = Sandbox::with_puppet(json!({}), &format!("[limits]\nnesting = 9000\n{rule}"));
    let ran = sandbox.run(&["call", "p__pid", &nested(8000)]).await;
    assert_contains(ran.stdout, "this `path` is not allowed");
}

#[tokio::test]
async fn searches_and_completions_count_against_rates() {
    let sandbox = team_of(
        &["ada"],
        json!({ "prompts": ["greet"] }),
        &format!("{SEARCH_MODE}rate_limit = '2/day'"),
    );
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let completion = json!({ "ref": { "type": "ref/prompt", "name": "p__greet" }, "argument": { "name": "a", "value": "" } });
    for is_used_up in [false, true] {
        let searched = ada.call("search_tools", json!({ "query": "count" })).await;
        let completed = ada.request("completion/complete", completion.clone()).await;
        for response in [searched, completed] {
            assert_eq!(response.to_string().contains("rate limit"), is_used_up, "{response}");
        }
    }
    assert_contains(text(&ada.call("call_tool", json!({ "name": "p__typo" })).await), "rate limit");
}

#[tokio::test]
async fn a_search_counts_as_a_call_in_flight() {
    let sandbox =
        team_of(&["ada"], json!({}), &format!("{SEARCH_MODE}[limits]\ncalls_per_user = 1"));
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let search = async {
        sandbox.until_received("p", "tools/call", 1).await;
        ada.call("search_tools", json!({ "query": "count" })).await
    };
    tokio::select! {
        ended = ada.call("p__sleep", json!({ "ms": 600_000 })) => panic!("{ended}"),
        refused = search => assert_contains(said(&refused), "limits.calls_per_user"),
    }
}

#[tokio::test]
async fn calls_that_wait_for_a_server_to_start_count_as_in_flight() {
    let sandbox =
        team_of(&["ada"], json!({ "starts_on_cue": true }), "[limits]\ncalls_per_user = 2");
    let endpoint = sandbox.http().await;
    let ada = Client::http(&endpoint.url("/sse"), holding("ada", LEGACY)).await;
    for _ in 0..3 {
        ada.send(ada.compose("tools/call", json!({ "name": "p__count" }))).await;
    }
    assert_contains(said(&ada.event().await), "limits.calls_per_user");
}

#[tokio::test]
async fn a_retry_without_an_answer_counts_against_rates_and_an_answer_does_not() {
    let sandbox = team_of(&["ada"], json!({}), "[profiles.default]\nrate_limit = '1/day'");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let asked = ada.call("p__ask", json!({})).await;
    let mut retry = json!({ "name": "p__ask", "requestState": asked["result"]["requestState"] });
    assert_contains(text(&ada.request("tools/call", retry.clone()).await), "rate limit");
    retry["inputResponses"] = json!({ "question": { "action": "accept" } });
    assert_contains(text(&ada.request("tools/call", retry).await), "accept");
}

#[tokio::test]
async fn search_results_and_opened_filters_count_against_their_users_bytes() {
    let tool = json!({ "name": "t", "description": "x".repeat(300_000) }).to_string();
    let rest = format!("{SEARCH_MODE}[limits]\nbytes_per_user = '1MB'");
    let sandbox = team_of(&["ada"], json!({ "tools": [tool] }), &rest);
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", "2025-03-26")).await;
    let search = json!({ "name": "search_tools", "arguments": { "query": "p__t" } });
    let batch: Value = (0..10).map(|_| ada.compose("tools/call", search.clone())).collect();
    let responses = ada.post(batch).await.text().await.unwrap();
    assert_eq!(responses.matches("limits.bytes_per_user").count(), 8);

    let filter: Value = (0..20_000).map(|number| (number.to_string(), 0)).collect();
    let modern = endpoint.client(holding("ada", MODERN)).await;
    let refused = modern.request("subscriptions/listen", json!({ "notifications": filter })).await;
    assert_contains(said(&refused), "limits.bytes_per_user");
}

#[tokio::test]
async fn the_form_that_signs_in_may_come_in_chunks() {
    let sandbox = team_of(&["ada"], json!({}), "");
    let endpoint = sandbox.http().await;
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let http = http.redirect(reqwest::redirect::Policy::none()).build().unwrap();
    for (padding, status) in [(0, 303), (20_000, 413)] {
        let form = format!("token=ada&padding={}", "x".repeat(padding));
        let body = reqwest::Body::wrap_stream(futures_util::stream::iter([anyhow::Ok(form)]));
        let request =
            http.post(endpoint.url("/console/sign-in")).header("origin", &endpoint.origin);
        assert_eq!(request.body(body).send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn subscriptions_count_against_their_users_bytes() {
    let sandbox = team_of(&["ada"], json!({}), "[limits]\nbytes_per_user = '1MB'");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", LEGACY)).await;
    let subscribe = async |number: usize| {
        let uri = format!("p+memo:{number}{}", "x".repeat(100_000));
        ada.request("resources/subscribe", json!({ "uri": uri })).await
    };
    assert!(!is_refused(&subscribe(1).await));
    assert_contains(said(&subscribe(2).await), "limits.bytes_per_user");
}

#[tokio::test]
async fn a_huge_schema_is_mended_whole() {
    let properties: Value = (0..60_000).map(|number| (format!("p{number}"), true)).collect();
    let tool =
        json!({ "name": "t", "inputSchema": { "type": "object", "properties": properties } });
    let sandbox = Sandbox::with_puppet(json!({ "tools": [tool.to_string()] }), "");
    let listed = sandbox.stdio(LEGACY).await.request("tools/list", json!({})).await;
    let mended = listed["result"]["tools"][0]["inputSchema"]["properties"].as_object().unwrap();
    assert_eq!(mended.values().filter(|schema| **schema == json!({})).count(), 60_000);
}

#[cfg(target_os = "linux")]
mod memory {
    use super::*;

    const MIB: u64 = 1 << 20;
    const SHARE: &str = "[limits]\nbytes_per_user = '16MiB'";

    #[tokio::test]
    async fn a_batch_of_lists_stays_within_its_users_share() {
        let tool = |number| {
            json!({ "name": format!("t{number}"), "description": "x".repeat(10_000) }).to_string()
        };
        let sandbox =
            team_of(&["eve"], json!({ "tools": Vec::from_iter((0..100).map(tool)) }), SHARE);
        let endpoint = sandbox.http().await;
        let eve = endpoint.client(holding("eve", "2025-03-26")).await;
        eve.tools().await;
        let before = memory_of(endpoint.pid(), "VmHWM");
        let batch: Value = (0..1024).map(|_| eve.compose("tools/list", json!({}))).collect();
        let responses = eve.post(batch).await.bytes().await.unwrap();
        let responses: Vec<Value> = serde_json::from_slice(&responses).unwrap();
        assert_eq!(responses.len(), 1024);
        assert_eq!(responses[0]["result"]["tools"].as_array().unwrap().len(), 100);
        assert_contains(said(&responses[1023]), "limits.bytes_per_user");
        assert!(memory_of(endpoint.pid(), "VmHWM") < before + 32 * MIB);
        assert_eq!(eve.tools().await.len(), 100);
    }

    #[tokio::test]
    async fn replies_that_come_after_the_share_is_used_up_are_not_kept() {
        for is_remote in [false, true] {
            let sandbox = team_of(&["ada", "eve"], json!({}), SHARE);
            let remote = sandbox.remote_puppet("r", json!({}), 0).await;
            let url = format!("\n[servers.r]\nurl = '{}'", remote.url("/mcp"));
            sandbox.configure(&(sandbox.config_text() + &url));
            let endpoint = sandbox.http().await;
            let server = if is_remote { "r" } else { "p" };
            let eve = endpoint.client(holding("eve", MODERN)).await;
            eve.ask(&format!("{server}__pid")).await;
            let before = memory_of(endpoint.pid(), "VmHWM");

            let arguments = json!({ "bytes": 8 * MIB, "ms": 500 });
            let big = json!({ "name": format!("{server}__big"), "arguments": arguments });
            let unread =
                join_all((0..40).map(|_| eve.post(eve.compose("tools/call", big.clone())))).await;
            assert!(memory_of(endpoint.pid(), "VmHWM") < before + 128 * MIB);
            let ada = endpoint.client(holding("ada", MODERN)).await;
            let hers = ada.call(&format!("{server}__big"), json!({ "bytes": MIB })).await;
            assert_eq!(text(&hers).len() as u64, MIB);

            let bodies = join_all(unread.into_iter().map(|response| response.text())).await;
            let whole = bodies.iter().flatten().filter(|body| body.len() as u64 > 8 * MIB).count();
            let refused =
                bodies.iter().flatten().filter(|body| body.contains("bytes_per_user")).count();
            assert!(whole > 0 && whole + refused == 40, "{whole} whole, {refused} refused");
        }
    }

    #[tokio::test]
    async fn a_batch_of_many_short_keys_is_refused_before_it_is_opened() {
        let sandbox = team_of(&["eve"], json!({}), "");
        let endpoint = sandbox.http().await;
        let eve = endpoint.client(holding("eve", "2025-03-26")).await;
        let before = memory_of(endpoint.pid(), "VmHWM");
        let member = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{{{}"":0}}}}"#,
            r#""":0,"#.repeat(60_000)
        );
        eve.send(format!("[{}]", vec![member; 30].join(","))).await;
        assert_contains(eve.event().await, "too many keys");
        assert!(memory_of(endpoint.pid(), "VmHWM") < before + 64 * MIB);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_time_for_which_the_gateway_is_suspended_is_not_held_against_a_call() {
    use rustix::process::Signal;

    let sandbox = team_of(&["ada"], json!({}), "timeout = 3\n[limits]\ncall_time = 4");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", MODERN)).await;
    let child: u32 = ada.ask("p__pid").await.parse().unwrap();
    // The server is suspended too, as with `docker pause`, and has the calls still to read.
    signal(child, Signal::STOP);
    let suspend = async {
        let are_running = async || {
            (sandbox.audited(&["--outcome", "running"]).await[9] != Value::Null).then_some(())
        };
        eventually("the calls were sent", are_running).await;
        signal(endpoint.pid(), Signal::STOP);
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        [endpoint.pid(), child].into_iter().for_each(|pid| signal(pid, Signal::CONT));
    };
    let calls =
        join_all((0..10).map(|_| ada.call("p__sleep", json!({ "ms": 200, "text": "done" }))));
    tokio::join!(calls, suspend).0.iter().for_each(|response| assert_eq!(text(response), "done"));
}
