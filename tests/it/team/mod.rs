//! One endpoint for many users: who gets in, what they may do, and what stays their own.

mod children;
mod connections;
mod endpoint;
mod isolation;
mod limits;
mod oidc;
mod own_calls;
mod replays;
mod revocation;
mod rules;
mod upgrades;
mod users;

use std::fs;

use reqwest::{Method, Response};
use serde_json::{Value, json};

use crate::support::*;

impl Sandbox {
    /// Runs `mcpbay user ARGS`, which must succeed, and returns what it prints.
    async fn user(&self, args: &[&str]) -> String {
        let ran = self.run(&[&["user"], args].concat()).await;
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        ran.stdout.trim_end().to_owned()
    }

    fn config_text(&self) -> String {
        fs::read_to_string(self.path("gateway.toml")).unwrap()
    }

    /// Changes a part of the config, and waits for the running gateway to take it up.
    async fn amend(&self, from: &str, to: &str) {
        let reloads = || self.stderr().matches("the config was reloaded").count();
        let (text, before) = (self.config_text(), reloads());
        assert_contains(&text, from);
        self.configure(&text.replace(from, to));
        eventually("the config was reloaded", async || (reloads() > before).then_some(())).await;
    }
}

/// The table of a user whose token is their name.
fn account(name: &str, rest: &str) -> String {
    let hash = token_hash(name);
    format!("\n[users.{name}]\ntoken_sha256 = '{hash}'\n{rest}\n")
}

/// A team with the puppet `p`. `rest` follows its table, and each user's token is their name.
fn team_of(names: &[&str], script: Value, rest: &str) -> Sandbox {
    let users: String = names.iter().map(|name| account(name, "")).collect();
    Sandbox::with_puppet(script, &format!("{rest}\n{users}"))
}

/// With every capability, so that nothing is refused for the lack of one.
fn holding(token: &str, revision: &'static str) -> Options {
    let offers =
        json!({ "elicitation": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let mut options = Options::offering(revision, offers);
    options
        .headers
        .extend((!token.is_empty()).then(|| ("authorization", format!("Bearer {token}"))));
    options
}

/// Asks for a handshake, with these headers.
async fn knock_with(url: &str, headers: &[(&str, &str)]) -> Response {
    let params = json!({ "protocolVersion": LEGACY, "capabilities": {} });
    let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params });
    let request = Client::plain_http().post(url).header("content-type", "application/json");
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    request.body(body.to_string()).send().await.unwrap()
}

async fn knock(url: &str, token: &str) -> u16 {
    knock_with(url, &[("authorization", &format!("Bearer {token}"))]).await.status().as_u16()
}

async fn until_status(url: &str, token: &str, status: u16) {
    let probe = async || (knock(url, token).await == status).then_some(());
    eventually(&format!("{url} answered {status}"), probe).await;
}

/// One of each kind of stream that has no end of its own.
async fn open_streams(origin: &str, profile: &str, token: &str) -> Vec<Response> {
    let url = format!("{origin}/mcp{profile}");
    let legacy = Client::http(&url, holding(token, LEGACY)).await;
    let modern = Client::http(&url, holding(token, MODERN)).await;
    let filter = json!({ "notifications": { "toolsListChanged": true } });
    let listen = modern.compose("subscriptions/listen", filter).to_string();
    let requests = [
        legacy.http_request(Method::GET),
        modern.http_request(Method::POST).header("mcp-method", "subscriptions/listen").body(listen),
        Client::plain_http().get(format!("{origin}/sse{profile}")).bearer_auth(token),
    ];
    let mut streams = Vec::new();
    for request in requests {
        let stream = request.send().await.unwrap();
        assert_eq!(stream.headers()["content-type"], "text/event-stream");
        streams.push(stream);
    }
    streams
}

async fn until_closed(streams: Vec<Response>) {
    for (index, stream) in streams.into_iter().enumerate() {
        let ended = tokio::time::timeout(HANG_TIMEOUT, stream.bytes()).await;
        ended.unwrap_or_else(|_| panic!("stream {index} stayed open")).unwrap();
    }
}

/// The message of an error, or the text of a tool's result.
fn said(response: &Value) -> &str {
    response["error"]["message"].as_str().unwrap_or_else(|| text(response))
}

fn is_refused(response: &Value) -> bool {
    response.get("error").is_some() || response["result"]["isError"] == true
}

#[tokio::test]
async fn resources_that_may_be_one_users_files_are_not_listed_for_another() {
    let sandbox = team_of(&["ann", "bob"], json!({ "resources": ["notes://private"] }), "");
    let endpoint = sandbox.http().await;
    let ann = endpoint.client(holding("ann", LEGACY)).await;
    let argv: Value = serde_json::from_str(&ann.ask("p__argv").await).unwrap();
    fs::write(std::path::Path::new(argv["cwd"].as_str().unwrap()).join("private"), "").unwrap();
    ann.call("p__crash", json!({})).await;
    assert_eq!(sandbox.run(&["restart", "p"]).await.code, Some(0));

    let bob = endpoint.client(holding("bob", LEGACY)).await;
    assert_eq!(bob.request("resources/list", json!({})).await["result"]["resources"], json!([]));
}
