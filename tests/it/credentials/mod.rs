//! As whom users reach servers: their own secrets, and their own logins.

mod logins;
mod masking;
pub mod provider;
mod refresh;
mod secrets;
mod team;

use std::{
    fs,
    path::Path,
    process::{Output, Stdio},
};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Child,
    time::timeout,
};

use crate::support::{Client, HANG_TIMEOUT, Sandbox, assert_contains, eventually, text};

/// A command that is waiting for its user.
struct Interactive(Child);

impl Interactive {
    fn open(sandbox: &Sandbox, args: &[&str]) -> Self {
        let mut command = sandbox.command(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    async fn type_in(&mut self, input: &[u8]) {
        // A command that refuses its arguments reads nothing.
        let _ = self.0.stdin.as_mut().unwrap().write_all(input).await;
    }

    /// What it said on stderr, as an error if it failed.
    async fn end(self) -> Result<String, String> {
        let Output { status, stderr, .. } =
            timeout(HANG_TIMEOUT, self.0.wait_with_output()).await.unwrap().unwrap();
        let said = String::from_utf8(stderr).unwrap();
        if status.success() { Ok(said) } else { Err(said) }
    }
}

pub async fn set_secret(sandbox: &Sandbox, args: &[&str], value: &[u8]) -> Result<String, String> {
    let mut running = Interactive::open(sandbox, &[&["secret", "set"], args].concat());
    running.type_in(value).await;
    running.end().await
}

/// Starts `mcpbay login t`, and returns where the person's browser is sent back to.
async fn begin_login(sandbox: &Sandbox, person: &str, args: &[&str]) -> (Interactive, String) {
    let mut running = Interactive::open(sandbox, &[&["login", "t", "--no-browser"], args].concat());
    let mut lines = BufReader::new(running.0.stdout.take().unwrap()).lines();
    let Some(address) = lines.next_line().await.unwrap() else {
        panic!("{:?}", running.end().await)
    };
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let browser = browser.redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let sent = browser.get(format!("{address}&person={person}")).send().await.unwrap();
    (running, sent.headers()["location"].to_str().unwrap().to_owned())
}

async fn visit(address: &str) -> String {
    Client::plain_http().get(address).send().await.unwrap().text().await.unwrap()
}

async fn log_in(sandbox: &Sandbox, person: &str, args: &[&str]) {
    let (running, back) = begin_login(sandbox, person, args).await;
    assert_contains(visit(&back).await, "Logged in");
    running.end().await.unwrap();
}

/// The text of a call that must fail as a tool error.
async fn refusal(client: &Client, tool: &str) -> String {
    let response = client.call(tool, json!({})).await;
    assert_eq!(response["result"]["isError"], true, "{response}");
    text(&response).to_owned()
}

/// Calls until the answer has `part` in it, as it will once a change has reached the gateway.
pub async fn until_answer(client: &Client, tool: &str, part: &str) {
    let has_it =
        async || client.call(tool, json!({})).await.to_string().contains(part).then_some(());
    eventually(&format!("{tool} answered with {part:?}"), has_it).await;
}

/// In no file of the state folder: neither the store, nor the cache, nor the audit log.
fn assert_not_kept(folder: &Path, secret: &str) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_not_kept(&path, secret);
        } else if let Ok(bytes) = fs::read(&path) {
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{secret} is in {path:?}");
        }
    }
}
