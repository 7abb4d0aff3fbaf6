//! Connections, sessions, headers and slow bodies: nobody can use up the others' room.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::*;

/// All that comes until the gateway closes the connection.
async fn rest_of(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut bytes = Vec::new();
    let _ = timeout(HANG_TIMEOUT, stream.read_to_end(&mut bytes)).await.expect("it stayed open");
    String::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn at_the_limit_whoever_has_the_most_connections_loses_their_oldest() {
    let sandbox = team_of(&["ada", "eve"], json!({}), "[http]\nconnections = 12");
    let endpoint = sandbox.http().await;
    let ada = endpoint.client(holding("ada", LEGACY)).await;
    ada.tools().await;

    let (mut streams, mut silent) = (Vec::new(), Vec::new());
    for _ in 0..30 {
        let open = Client::plain_http().get(endpoint.url("/sse")).bearer_auth("eve").send();
        streams.push(open.await.unwrap());
    }
    for _ in 0..30 {
        silent.push(TcpStream::connect(("127.0.0.1", endpoint.port())).await.unwrap());
    }
    assert_eq!(rest_of(silent.remove(0)).await, "");
    timeout(HANG_TIMEOUT, streams.remove(0).bytes()).await.expect("it stayed open").unwrap_err();

    // Her stream is the oldest of all, and is still open.
    ada.call("p__grow", json!({ "name": "new", "notices": 1 })).await;
    ada.event_of("notifications/tools/list_changed").await;
    assert_eq!(endpoint.client(holding("eve", MODERN)).await.ask("p__count").await, "1");
}

#[tokio::test]
async fn at_the_limit_whoever_has_the_most_sessions_loses_their_oldest() {
    let sandbox = team_of(&["ada", "eve"], json!({}), "scope = 'session'\n[http]\nsessions = 8");
    let endpoint = sandbox.http().await;
    let open = async |name| {
        let response = knock_with(&endpoint.url("/mcp"), &[("authorization", name)]).await;
        response.headers()["mcp-session-id"].to_str().unwrap().to_owned()
    };
    let count = async |name: &str, session: &str| {
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "p__count" } });
        let request = Client::plain_http().post(endpoint.url("/mcp")).bearer_auth(name);
        let request =
            request.header("mcp-session-id", session).header("content-type", "application/json");
        request.body(call.to_string()).send().await.unwrap().text().await.unwrap()
    };
    let (hers, first) = (open("Bearer ada").await, open("Bearer eve").await);
    assert_contains(count("ada", &hers).await, r#""text":"1""#);
    assert_contains(count("eve", &first).await, r#""text":"1""#);
    for _ in 0..40 {
        open("Bearer eve").await;
    }
    assert_contains(count("ada", &hers).await, r#""text":"2""#);
    assert_contains(count("eve", &first).await, "Session not found");
    assert_contains(sandbox.audit(&["--events", "--user", "eve"]).await, "sessions_dropped");

    // Nor does it help to keep them all busy with streams.
    let mut busy = Vec::new();
    for _ in 0..20 {
        busy.push(endpoint.client(holding("eve", LEGACY)).await);
    }
    assert_contains(count("ada", &hers).await, r#""text":"3""#);
}

#[tokio::test]
async fn a_huge_header_and_a_body_that_trickles_in_are_refused() {
    let sandbox = team_of(&["eve"], json!({}), "[http]\nconnection_timeout = 2");
    let endpoint = sandbox.http().await;
    let connect = async || TcpStream::connect(("127.0.0.1", endpoint.port())).await.unwrap();

    let mut stream = connect().await;
    let head =
        format!("GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-Padding: {}", "x".repeat(1 << 16));
    stream.write_all(&head.as_bytes()[..1 << 16]).await.unwrap();
    assert_contains(rest_of(stream).await, "431");

    let (mut response, mut request) = connect().await.into_split();
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer eve\r\n\
                Content-Type: application/json\r\nContent-Length: 100000\r\n\r\n";
    request.write_all(head.as_bytes()).await.unwrap();
    let trickle = async {
        for _ in 0..600 {
            request.write_all(b" ").await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    };
    let mut status = [0; 12];
    tokio::select! {
        () = trickle => panic!("the body was waited for"),
        read = response.read_exact(&mut status) => read.map(drop).unwrap(),
    }
    assert_eq!(&status, b"HTTP/1.1 408");
}
