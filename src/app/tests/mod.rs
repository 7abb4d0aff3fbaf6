//! Tests of a whole gateway, on a paused clock and with one server in memory.
//!
//! A paused clock advances only when no task is ready and no `spawn_blocking` job is running. The
//! gateway does all of its disk work and merging in such jobs, so real delays cannot cause a
//! timeout here.

mod checks;
mod defaults;
mod resuming;
mod timeouts;

use std::{fs, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{task::JoinHandle, time::timeout};

use super::{App, Options, RunMode};
use crate::{
    audit::{Filter, Index, LoggedCall, Outcome},
    config::Location,
    gateway::{Caller, Client, ClientSink},
    identity::{Access, SessionId, User},
    store::State,
    upstream::testing::{TestRequest, TestServer, object},
    wire::{Era, Json, Message, Method, Request, Revision, RpcError},
};

/// A test that waits this long for the gateway fails, instead of hanging.
const WAIT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// A gateway whose only server is `p`, with the tool `p__work`.
struct Fixture {
    app: Arc<App>,
    server: TestServer,
    _dir: TempDir,
}

/// A client of the gateway that supports elicitation.
struct TestClient {
    app: Arc<App>,
    caller: Arc<Caller>,
}

/// A request in flight. It yields the result, or the message of the error.
type Pending = JoinHandle<Result<Value, String>>;

impl Fixture {
    /// Starts a gateway for a server of this era. `settings` are added to the config.
    fn new(era: Era, settings: &str) -> Self {
        Self::with(TestServer::new(era), RunMode::Service, settings)
    }

    fn with(server: TestServer, mode: RunMode, settings: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("gateway.toml");
        let text = format!("sysmon.enabled = false\nservers.p.command = 'p'\n{settings}");
        fs::write(&path, text).unwrap();
        let location = Location { path, is_default: false };
        let config = location.load().unwrap();
        let state = State::open(dir.path().join("state")).unwrap();
        let options = Options { location, mode, profile: None };
        let app = App::new(options, config, state, |_| Box::new(server.clone()));
        Self { app, server, _dir: dir }
    }

    /// A legacy client with a session, as over stdio.
    fn legacy_client(&self) -> TestClient {
        let session =
            self.app.gateway.sessions.open(SessionId::random(), Access::local(None, None));
        let client = session.initialize(client_of(Revision::NEWEST_LEGACY)).clone();
        let caller = session.caller(client, ClientSink::default(), None);
        TestClient { app: self.app.clone(), caller: caller.into() }
    }

    /// A modern client without a session, as over HTTP.
    fn modern_client(&self) -> TestClient {
        self.modern_client_of(User::local())
    }

    fn modern_client_of(&self, user: User) -> TestClient {
        let share = self.app.gateway.quota.share(&user.name);
        let (access, client) =
            (Access { user, profile: None, workspace: None }, client_of(Revision::MODERN));
        let caller = Caller::new(access, client.into(), None, share, ClientSink::default());
        TestClient { app: self.app.clone(), caller: caller.into() }
    }

    /// How many tool calls the server has received.
    fn calls_received(&self) -> usize {
        let methods = self.server.peers().into_iter().flat_map(|peer| peer.methods());
        methods.filter(|method| *method == Method::CallTool).count()
    }

    /// The calls in the audit log, oldest first.
    async fn audit_rows(&self) -> Vec<LoggedCall> {
        let index = Index::new(&self.app.gateway.state);
        index.catch_up(|_, _| {}).await.unwrap();
        let (newest_first, _) = index.page(Filter::default(), 100).await.unwrap();
        newest_first.into_iter().rev().collect()
    }

    async fn outcomes(&self) -> Vec<Outcome> {
        self.audit_rows().await.iter().map(|row| row.outcome).collect()
    }
}

impl TestClient {
    fn request(&self, method: Method, params: Value) -> Pending {
        let (app, caller) = (self.app.clone(), self.caller.clone());
        let request = Request { id: 1.into(), method, params: object(params) };
        tokio::spawn(async move {
            let reply = timeout(WAIT_TIMEOUT, app.gateway.handle(&caller, request)).await;
            let reply = reply.expect("the gateway replies");
            reply.map(|result| result.to_json().decode().unwrap()).map_err(message_of)
        })
    }

    /// Calls `p__work`, with these further `params`.
    fn call(&self, mut params: Value) -> Pending {
        params["name"] = "p__work".into();
        self.request(Method::CallTool, params)
    }

    async fn list_tools(&self) -> Value {
        result_of(self.request(Method::ListTools, json!({}))).await["tools"].take()
    }

    /// Waits for the next request that the gateway sends to this legacy client.
    async fn next_request(&self) -> Request {
        let message = timeout(WAIT_TIMEOUT, self.caller.sink.queue.next()).await;
        match message.expect("the client gets a message") {
            Some(Message::Request(request)) => request,
            _ => panic!("the message is not a request"),
        }
    }

    fn answer(&self, request: &Request) {
        let session = self.caller.session.as_ref().unwrap();
        session.handle_response(&request.id, Ok(object(answer())));
    }
}

fn client_of(revision: Revision) -> Client {
    Client::new(revision, None, object(json!({ "elicitation": {} })))
}

fn message_of(error: RpcError) -> String {
    error.message().to_string()
}

async fn result_of(pending: Pending) -> Value {
    pending.await.unwrap().unwrap()
}

async fn error_of(pending: Pending) -> String {
    pending.await.unwrap().unwrap_err()
}

/// Waits for a tool's result, and returns its text.
async fn text_of(pending: Pending) -> String {
    let result = result_of(pending).await;
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}")).into()
}

/// A member of the `params` that the server has received.
fn param(call: &TestRequest, key: &str) -> Value {
    call.params.get(key).and_then(Json::decode).unwrap_or_default()
}

/// Makes the server end a call with the text `done`.
fn finish(call: &TestRequest) {
    call.reply(json!({ "content": [{ "type": "text", "text": "done" }] }));
}

/// Makes a legacy server ask for input during a call, with a request of this id.
fn ask(call: &TestRequest, id: &str) {
    call.peer.request(id, Method::Elicit, elicitation());
}

fn elicitation() -> Value {
    json!({ "message": "Continue?", "requestedSchema": { "type": "object", "properties": {} } })
}

/// The user's answer to [`elicitation`].
fn answer() -> Value {
    json!({ "action": "accept", "content": {} })
}

async fn sleep_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
