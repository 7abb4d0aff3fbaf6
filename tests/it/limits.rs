//! Past a limit, one request fails and names the setting. Slow parties delay nobody else.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::*;

fn complaint(response: &Value) -> &str {
    response["error"]["message"].as_str().unwrap_or_else(|| text(response))
}

#[tokio::test]
async fn only_the_oversized_reply_fails() {
    let sandbox = Sandbox::new();
    let remote = sandbox.remote_puppet("r", json!({}), 0).await;
    sandbox.configure(&format!(
        "limits.message = '24MB'\nservers.r.url = '{}'{}",
        remote.url("/mcp"),
        sandbox.puppet("p", json!({}))
    ));
    let endpoint = sandbox.http().await;
    let client = endpoint.client(LEGACY).await;
    for server in ["p", "r"] {
        let big = async |bytes: usize| {
            client.call(&format!("{server}__big"), json!({ "bytes": bytes })).await
        };
        assert_eq!(text(&big(20_000_000).await).len(), 20_000_000);
        assert_contains(complaint(&big(25_000_000).await), "limits.message");
        assert_eq!(text(&big(1).await), "x");
    }
    assert_eq!((sandbox.starts("p").len(), sandbox.received("r", "initialize").len()), (1, 1));
}

#[tokio::test]
async fn a_stdio_client_never_gets_a_message_that_would_close_its_connection() {
    let sandbox = Sandbox::with_puppet(json!({}), "");
    let client = sandbox.stdio(LEGACY).await;
    assert_contains(
        complaint(&client.call("p__big", json!({ "bytes": 10 << 20 })).await),
        "limits.stdio_message",
    );
    assert_eq!(client.ask("p__count").await, "1");
}

#[tokio::test]
async fn requests_that_are_too_deep_or_too_many_are_refused() {
    let sandbox = Sandbox::with_puppet(
        json!({}),
        "[limits]\ncalls_per_user = 3\nbytes_per_user = '1MB'\nsubscriptions = 1",
    );
    let endpoint = sandbox.http().await;
    let clients = [sandbox.stdio(LEGACY).await, endpoint.client(LEGACY).await];
    for (client, cue) in clients.into_iter().zip(["stdio", "http"]) {
        let deep =
            client.compose("tools/call", json!({ "name": "p__pid", "arguments": "X" })).to_string();
        let deep = deep.replace(r#""X""#, &("[".repeat(50_000) + &"]".repeat(50_000)));
        assert_contains(client.exchange(deep).await, "limits.nesting");

        let burst = async |count| {
            let received = sandbox.received("p", "tools/call").len();
            // The server holds the calls until it has three of them and another has been refused.
            let call = async |_| {
                let response = client.call("p__sleep", json!({ "until": cue })).await;
                let error = response["error"]["message"].as_str()?.to_owned();
                sandbox.until_received("p", "tools/call", received + 3).await;
                sandbox.cue(cue);
                Some(error)
            };
            join_all((0..count).map(call)).await.into_iter().flatten().collect::<Vec<_>>()
        };
        client.ask("p__pid").await;
        assert_eq!(burst(4).await, ["Too many calls are in flight: limits.calls_per_user is 3"]);
        let heavy = client.compose(
            "tools/call",
            json!({ "name": "p__pid", "arguments": { "padding": "x".repeat(1_100_000) } }),
        );
        client.send(heavy).await;
        assert_contains(complaint(&client.event().await), "limits.bytes_per_user");
        assert_eq!(burst(3).await, [] as [&str; 0]);

        client.request("resources/subscribe", json!({ "uri": "p+memo:1" })).await;
        assert_contains(
            complaint(&client.request("resources/subscribe", json!({ "uri": "p+memo:2" })).await),
            "limits.subscriptions",
        );
    }
}

#[tokio::test]
async fn an_endless_list_fails_only_its_server() {
    let sandbox = Sandbox::new();
    let server = |name, tools: usize, page_size: usize| {
        sandbox.puppet(name, json!({ "tools": Vec::from_iter((0..tools).map(|n| format!("t{n}"))), "page_size": page_size }))
    };
    sandbox.configure(
        &(server("many", 11, 20)
            + &server("paged", 5, 1)
            + &server("good", 10, 3)
            + "[limits]\ntools = 10\nlist_pages = 4"),
    );
    let ran = sandbox.run(&["tools", "--json"]).await;
    assert_eq!(column(&serde_json::from_str(&ran.stdout).unwrap(), "name").len(), 10);
    assert_contains(&ran.stderr, "limits.tools (10)");
    assert_contains(&ran.stderr, "limits.list_pages (4)");
}

#[tokio::test]
async fn at_the_cap_a_child_that_was_only_listed_goes_first_and_a_busy_one_never() {
    for setting in ["children", "children_per_user"] {
        let sandbox = Sandbox::new();
        let servers =
            ["served", "listed", "third"].map(|name| sandbox.puppet(name, json!({}))).concat();
        sandbox.configure(&format!(
            "{servers}[limits]\n{setting} = 2\n[profiles.two]\ndeny = ['third__*']"
        ));
        let endpoint = sandbox.http().await;
        let client = endpoint.client(LEGACY).await;
        client.ask("served__count").await;
        Client::http(&endpoint.url("/mcp/two"), LEGACY.into()).await.tools().await;
        client.ask("third__count").await;
        until_exited(sandbox.starts("listed")[0]).await;
        assert_eq!(client.ask("served__count").await, "2");

        let refused = async {
            sandbox.until_received("served", "tools/call", 3).await;
            sandbox.until_received("third", "tools/call", 2).await;
            assert_contains(
                complaint(&client.call("listed__count", json!({})).await),
                &format!("limits.{setting} (2)"),
            );
        };
        let busy = json!({ "ms": 600_000 });
        tokio::select! {
            _ = join_all([client.call("served__sleep", busy.clone()), client.call("third__sleep", busy)]) => panic!("they ended"),
            () = refused => {}
        }
    }
}

#[tokio::test]
async fn more_servers_than_the_cap_can_all_be_listed() {
    let sandbox = Sandbox::new();
    let servers: String = (0..6)
        .map(|n| sandbox.puppet(&format!("s{n}"), json!({ "tools": ["t"], "start_ms": 100 })))
        .collect();
    sandbox.configure(&(servers + "[limits]\nchildren = 2\nlist_wait = '1h'"));
    assert_eq!(sandbox.stdio(LEGACY).await.tools().await.len(), 6);
    assert_eq!(sandbox.run(&["check"]).await.code, Some(0));
}

#[tokio::test]
async fn a_child_that_stops_reading_delays_no_other() {
    let sandbox = Sandbox::new();
    sandbox.configure(
        &(sandbox.puppet("deaf", json!({})) + "timeout = '3s'" + &sandbox.puppet("p", json!({}))),
    );
    let client = sandbox.stdio(LEGACY).await;
    client
        .send(client.compose(
            "tools/call",
            json!({ "name": "deaf__freeze", "arguments": { "for": 600_000 } }),
        ))
        .await;
    sandbox.until_received("deaf", "tools/call", 1).await;
    let stuck = join_all(
        (0..20).map(|_| client.call("deaf__pid", json!({ "padding": "x".repeat(200_000) }))),
    );
    let (stuck, count) = tokio::join!(stuck, client.ask("p__count"));
    assert_eq!(count, "1");
    stuck.iter().for_each(|response| assert_contains(text(response), "no progress"));
}

#[cfg(target_os = "linux")]
mod memory {
    use reqwest::Method;
    use tokio::{io::AsyncWriteExt, net::TcpStream};

    use super::*;

    const MIB: u64 = 1 << 20;

    #[tokio::test]
    async fn an_oversized_request_is_refused_without_being_held() {
        let sandbox = Sandbox::with_puppet(json!({}), "[limits]\nmessage = '1MiB'");
        let endpoint = sandbox.http().await;
        let (piped, posting) = (sandbox.stdio(LEGACY).await, endpoint.client(LEGACY).await);
        let huge = format!(
            r#"{{"method":"tools/call","params":{{"name":"p__pid","x":"{}"}},"jsonrpc":"2.0","id":77}}"#,
            "x".repeat(100 << 20)
        );
        for (client, pid, id) in
            [(&piped, piped.pid(), json!(77)), (&posting, endpoint.pid(), json!(null))]
        {
            client.ask("p__pid").await;
            let before = memory_of(pid, "VmHWM");
            client.send(&huge).await;
            let refusal = client.event().await;
            assert_contains(complaint(&refusal), "limits.message");
            assert_eq!(refusal["id"], id);
            assert!(memory_of(pid, "VmHWM") < before + 24 * MIB);
            assert_eq!(client.ask("p__count").await, "1");
        }
    }

    #[tokio::test]
    async fn a_flood_towards_a_client_that_does_not_read_takes_bounded_memory() {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let endpoint = sandbox.http().await;
        let client = endpoint.client(MODERN).await;
        client.ask("p__pid").await;
        let before = memory_of(endpoint.pid(), "VmHWM");

        let arguments = json!({ "steps": 1_000, "text": "x".repeat(100_000) });
        let flood = client.compose("tools/call", json!({ "name": "p__progress", "arguments": arguments, "_meta": { "progressToken": 1 } })).to_string();
        let mut deaf = TcpStream::connect(("127.0.0.1", endpoint.port())).await.unwrap();
        let head = format!(
            "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nMCP-Protocol-Version: {MODERN}\r\n\
             Mcp-Method: tools/call\r\nMcp-Name: p__progress\r\nContent-Length: {}\r\n\r\n",
            flood.len()
        );
        deaf.write_all((head + &flood).as_bytes()).await.unwrap();
        sandbox.until_received("p", "tools/call", 2).await;
        assert_eq!(client.ask("p__count").await, "1");
        sandbox.until_logged(r#"tool="p__progress""#).await;
        assert!(memory_of(endpoint.pid(), "VmHWM") < before + 32 * MIB);
    }

    #[tokio::test]
    async fn small_messages_of_many_parts_and_huge_handshakes_take_little() {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let endpoint = sandbox.http().await;
        let client = endpoint.client("2025-03-26").await;
        let before = memory_of(endpoint.pid(), "VmHWM");
        let crowded = format!(
            r#"{{"jsonrpc":"2.0","id":5,"method":"ping","params":{{{}"":0}}}}"#,
            r#""":0,"#.repeat(400_000)
        );
        for (message, complaint) in
            [(format!("[{}1]", "1,".repeat(500_000)), "1 to 1024"), (crowded, "65536 entries")]
        {
            client.send(message).await;
            assert_contains(client.event().await, complaint);
        }
        let padded = json!({ "name": "x".repeat(1 << 20) });
        for _ in 0..40 {
            client.request("initialize", json!({ "protocolVersion": LEGACY, "capabilities": padded, "clientInfo": padded })).await;
        }
        assert!(memory_of(endpoint.pid(), "VmHWM") < before + 72 * MIB);
    }

    #[tokio::test]
    async fn replies_that_are_not_read_count_against_their_user() {
        let sandbox = Sandbox::with_puppet(json!({}), "[limits]\nbytes_per_user = '8MB'");
        let endpoint = sandbox.http().await;
        let client = endpoint.client(LEGACY).await;
        let call = client.compose(
            "tools/call",
            json!({ "name": "p__big", "arguments": { "bytes": 20_000_000 } }),
        );
        let unread = client.http_request(Method::POST).body(call.to_string()).send().await.unwrap();
        let is_refused = async || {
            client.call("p__pid", json!({})).await.to_string().contains("limits.bytes_per_user")
        };
        eventually("it was refused", async || is_refused().await.then_some(())).await;
        drop(unread);
        eventually("it was served", async || (!is_refused().await).then_some(())).await;
    }

    #[tokio::test]
    async fn a_thousand_abandoned_sessions_leave_children_and_memory_flat() {
        let sandbox = Sandbox::with_puppet(json!({}), "");
        let endpoint = sandbox.http().await;
        let client = endpoint.client(LEGACY).await;
        let hello = json!({ "protocolVersion": LEGACY, "capabilities": {}, "clientInfo": { "name": "passer-by", "version": "1" } });
        let mut before = 0;
        for session in 0..1100 {
            client.session.lock().take();
            client.request("initialize", hello.clone()).await;
            client.ask("p__count").await;
            if session == 100 {
                before = memory_of(endpoint.pid(), "RssAnon");
            }
        }
        assert_eq!(client.http_request(Method::DELETE).send().await.unwrap().status(), 200);
        assert_eq!(sandbox.starts("p").len(), 1);
        assert!(memory_of(endpoint.pid(), "RssAnon") < before + 8 * MIB);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_low_allowance_of_descriptors_does_not_limit_the_servers() {
    let sandbox = Sandbox::new();
    let servers = (0..20).map(|number| sandbox.puppet(&format!("p{number}"), json!({})));
    sandbox.configure(&String::from_iter(servers));
    let usual = sandbox.command(&[]);
    let mut check = tokio::process::Command::new("sh");
    check.args(["-c", r#"ulimit -Sn 48; exec "$0" check"#, env!("CARGO_BIN_EXE_mcpbay")]);
    check.envs(usual.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
    let report = String::from_utf8(check.output().await.unwrap().stdout).unwrap();
    assert_eq!(report.lines().filter(|line| line.starts_with("ok ")).count(), 20, "{report}");
}
