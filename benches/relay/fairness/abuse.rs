//! The ways in which a user misbehaves, or makes a server misbehave. Each runs until it is killed,
//! or for a minute.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy, sink},
    net::TcpStream,
    time::{sleep, timeout},
};

/// Printed when the requests are prepared, and the misbehaviour begins.
const READY: &str = "ready";
const MAX_DURATION: Duration = Duration::from_secs(60);
/// How many connections a flood of requests uses.
const CONNECTIONS: usize = 8;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Abuse {
    /// Permitted calls, without a pause
    Calls,
    /// Refused calls, in batches of 1,000
    Refused,
    /// Wrong tokens
    Tokens,
    /// Arguments nested 50,000 deep, as text
    Nesting,
    /// Searches, and names that do not exist
    Searches,
    /// 2 MB of paths for a rule to check
    Rules,
    /// 200 KB of text that looks like passwords
    Secrets,
    /// Requests of 16 MB
    Large,
    /// Batches of 1,024 lists, never read
    Lists,
    /// 150 replies of 8 MiB, never read
    Replies,
    /// 6,000 connections that send half a header
    Connections,
    /// Sessions, opened without end
    Sessions,
    /// Subscriptions, opened without end
    Subscriptions,
    /// Children, started without end
    Children,
    /// A server lists a schema of 60,000 properties
    Schema,
    /// A server changes its tools 50 times a second
    Flapping,
    /// A server floods its stdout and stderr with junk
    Junk,
    /// A server floods its client with notifications
    Notifications,
}

pub async fn run(abuse: Abuse, port: u16) -> Result<()> {
    timeout(MAX_DURATION, misbehave(abuse, port)).await.unwrap_or(Ok(()))
}

async fn misbehave(abuse: Abuse, port: u16) -> Result<()> {
    let repeat = async |request: Vec<u8>| {
        println!("{READY}");
        let flood = async |_| {
            let mut client = Client::connect(port).await?;
            loop {
                client.exchange(&request).await?;
            }
        };
        try_join_all((0..CONNECTIONS).map(flood)).await.map(|_: Vec<()>| ())
    };
    let leave_unread = async |count, request: Vec<u8>| loop {
        println!("{READY}");
        let mut open = Vec::new();
        for _ in 0..count {
            open.push_mut(TcpStream::connect(("127.0.0.1", port)).await?)
                .write_all(&request)
                .await?;
        }
        sleep(Duration::from_secs(2)).await;
    };
    let of_eve = |profile, tool, arguments| request("eve", profile, "", &call(tool, arguments));
    let mut client = Client::connect(port).await?;
    match abuse {
        Abuse::Calls => repeat(of_eve("", "good__echo", json!({ "text": "1" }))).await,
        Abuse::Refused => {
            let member = legacy(
                "tools/call",
                json!({ "name": "good__echo", "arguments": { "text": "x".repeat(4000) } }),
            );
            repeat(request("ned", "", &client.session("ned").await?, &vec![member; 1000].into()))
                .await
        }
        Abuse::Tokens => repeat(request("nobody", "", "", &call("good__echo", json!({})))).await,
        Abuse::Nesting => {
            let deep = format!(r#"{{"paths":{}"/srv"{}}}"#, "[".repeat(50_000), "]".repeat(50_000));
            repeat(of_eve(
                "/search",
                "call_tool",
                json!({ "name": "bad__guarded", "arguments": deep }),
            ))
            .await
        }
        Abuse::Searches => {
            let search = of_eve(
                "/search",
                "search_tools",
                json!({ "query": "tool that returns text", "limit": 20 }),
            );
            let typo = of_eve("/search", "call_tool", json!({ "name": "good_echo".repeat(20) }));
            tokio::try_join!(repeat(search), repeat(typo)).map(drop)
        }
        Abuse::Rules => {
            let paths = vec![format!("/srv{}", "/a".repeat(2000)); 500];
            repeat(of_eve("", "bad__guarded", json!({ "paths": paths }))).await
        }
        Abuse::Secrets => {
            let text = "mysql -u admin password 'token=".repeat(100);
            repeat(of_eve("", "bad__echo", json!({ "commands": vec![text; 64] }))).await
        }
        Abuse::Large => {
            repeat(of_eve("", "bad__echo", json!({ "numbers": vec![1; 8_000_000] }))).await
        }
        Abuse::Lists => {
            let batch = vec![legacy("tools/list", json!({})); 1024].into();
            leave_unread(CONNECTIONS, request("eve", "", &client.session("eve").await?, &batch))
                .await
        }
        Abuse::Replies => leave_unread(150, of_eve("", "bad__big", json!({}))).await,
        Abuse::Connections => {
            leave_unread(6000, b"POST /mcp HTTP/1.1\r\nhost: localhost\r\n".to_vec()).await
        }
        Abuse::Sessions => repeat(request("eve", "", "", &initialize())).await,
        Abuse::Subscriptions => {
            println!("{READY}");
            for number in 0.. {
                let session = client.session("eve").await?;
                let subscribe = |n| {
                    legacy(
                        "resources/subscribe",
                        json!({ "uri": format!("bad+memo:{number}/{n}") }),
                    )
                };
                client
                    .exchange(&request("eve", "", &session, &(0..1024).map(subscribe).collect()))
                    .await?;
            }
            Ok(())
        }
        Abuse::Children => loop {
            println!("{READY}");
            let start = legacy("tools/call", json!({ "name": "each__echo" }));
            let session = client.session("eve").await?;
            client.exchange(&request("eve", "", &session, &start)).await?;
        },
        Abuse::Schema => client.trigger_server(port, "bad__schema").await,
        Abuse::Flapping => client.trigger_server(port, "bad__flap").await,
        Abuse::Junk => client.trigger_server(port, "bad__junk").await,
        Abuse::Notifications => client.trigger_server(port, "bad__chatter").await,
    }
}

struct Client(BufReader<TcpStream>);

impl Client {
    async fn connect(port: u16) -> Result<Self> {
        Ok(Self(BufReader::new(TcpStream::connect(("127.0.0.1", port)).await?)))
    }

    /// Returns the head of the response, and discards its body.
    async fn exchange(&mut self, request: &[u8]) -> Result<String> {
        self.0.write_all(request).await?;
        let head = self.read_through("\r\n\r\n").await?;
        if let Some(length) = header(&head, "content-length") {
            copy(&mut (&mut self.0).take(length.parse()?), &mut sink()).await?;
        } else {
            self.read_through("0\r\n\r\n").await?;
        }
        Ok(head)
    }

    async fn read_through(&mut self, end: &str) -> Result<String> {
        let mut text = String::new();
        while !text.ends_with(end) {
            ensure!(self.0.read_line(&mut text).await? > 0, "the connection was closed");
        }
        Ok(text)
    }

    /// Opens a legacy session, and returns its header.
    async fn session(&mut self, user: &str) -> Result<String> {
        let head = self.exchange(&request(user, "", "", &initialize())).await?;
        Ok(format!(
            "mcp-session-id: {}\r\n",
            header(&head, "mcp-session-id").context("no session")?
        ))
    }

    /// Makes the server misbehave, and then lists the tools after each notification, as hosts do.
    async fn trigger_server(&mut self, port: u16, tool: &str) -> Result<()> {
        let session = self.session("eve").await?;
        let list = request("eve", "", &session, &legacy("tools/list", json!({})));
        let mut stream = Self::connect(port).await?;
        let listen = format!(
            "GET /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer eve\r\n{session}\r\n"
        );
        stream.0.write_all(listen.as_bytes()).await?;
        self.exchange(&list).await?;
        println!("{READY}");
        self.exchange(&request(
            "eve",
            "",
            &session,
            &legacy("tools/call", json!({ "name": tool })),
        ))
        .await?;
        loop {
            if stream.read_through("\n\n").await?.contains("tools/list_changed") {
                self.exchange(&list).await?;
            }
        }
    }
}

pub fn header<'h>(head: &'h str, name: &str) -> Option<&'h str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// Builds a POST to `/mcp{profile}`. A message with `_meta` and no `session` is sent as modern.
pub fn request(user: &str, profile: &str, session: &str, message: &Value) -> Vec<u8> {
    let (body, params) = (message.to_string(), &message["params"]);
    let modern = params["name"].as_str().filter(|_| params.get("_meta").is_some()).map(|name| {
        format!(
            "mcp-protocol-version: 2026-07-28\r\nmcp-method: tools/call\r\nmcp-name: {name}\r\n"
        )
    });
    let request = format!(
        "POST /mcp{profile} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {user}\r\n{session}{}\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        modern.unwrap_or_default(),
        body.len(),
    );
    request.into_bytes()
}

/// Builds a modern client's call.
pub fn call(tool: &str, arguments: Value) -> Value {
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} });
    legacy("tools/call", json!({ "name": tool, "arguments": arguments, "_meta": meta }))
}

fn legacy(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}

/// Builds an `initialize` request for the only revision that has batches.
fn initialize() -> Value {
    legacy("initialize", json!({ "protocolVersion": "2025-03-26", "capabilities": {} }))
}
