//! An MCP client for any revision and transport. It writes its JSON by hand, exposes every message
//! that it receives, and never answers a server request by itself.

use std::{
    collections::HashMap,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::StreamExt;
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use sse_stream::SseByteStream;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, Command},
    sync::{self, mpsc, oneshot},
    task::JoinSet,
    time::timeout,
};

use super::{HANG_TIMEOUT, column, text};

pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";

#[derive(Clone)]
pub struct Options {
    pub revision: &'static str,
    pub capabilities: Value,
    /// Extra headers for every HTTP request.
    pub headers: Vec<(&'static str, String)>,
}

impl From<&'static str> for Options {
    fn from(revision: &'static str) -> Self {
        Self::offering(revision, json!({}))
    }
}

impl Options {
    pub fn offering(revision: &'static str, capabilities: Value) -> Self {
        Self { revision, capabilities, headers: Vec::new() }
    }
}

pub struct Client {
    /// The result of `initialize`.
    pub greeting: Value,
    /// The gateway, if it is this client's child.
    pub process: Option<Child>,
    pub session: Mutex<Option<String>>,
    options: Options,
    stdin: sync::Mutex<Option<ChildStdin>>,
    url: String,
    http: reqwest::Client,
    last_id: AtomicU64,
    inbox: Arc<Inbox>,
    events: sync::Mutex<mpsc::UnboundedReceiver<Value>>,
    readers: Mutex<JoinSet<()>>,
}

/// Routes the messages that arrive.
struct Inbox {
    awaited: Mutex<HashMap<Value, oneshot::Sender<String>>>,
    /// Receives every message that is not the response to a waiting request.
    events: mpsc::UnboundedSender<Value>,
}

#[derive(Default, Deserialize)]
struct Envelope {
    id: Option<Value>,
    method: Option<String>,
}

impl Client {
    fn new(url: &str, options: Options) -> Self {
        let (events, receiver) = mpsc::unbounded_channel();
        Self {
            greeting: Value::Null,
            process: None,
            session: Mutex::default(),
            options,
            stdin: sync::Mutex::default(),
            url: url.to_owned(),
            http: Self::plain_http(),
            last_id: AtomicU64::new(0),
            inbox: Arc::new(Inbox { awaited: Mutex::default(), events }),
            events: sync::Mutex::new(receiver),
            readers: Mutex::default(),
        }
    }

    pub fn plain_http() -> reqwest::Client {
        reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
    }

    pub async fn stdio(mut command: Command, options: Options) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut client = Self::new("", options);
        let (mut lines, inbox) =
            (BufReader::new(process.stdout.take().unwrap()).lines(), client.inbox.clone());
        client.readers.lock().spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                inbox.deliver(line);
            }
        });
        *client.stdin.get_mut() = process.stdin.take();
        client.process = Some(process);
        client.initialize().await
    }

    /// Connects over Streamable HTTP, or over HTTP+SSE if the URL contains `/sse`.
    pub async fn http(url: &str, options: Options) -> Self {
        let mut client = Self::new(url, options);
        if url.contains("/sse") {
            client.listen().await;
            let endpoint = client.event().await["endpoint"].as_str().unwrap().to_owned();
            client.url = url::Url::parse(url).unwrap().join(&endpoint).unwrap().into();
        }
        let client = client.initialize().await;
        if client.session.lock().is_some() {
            client.listen().await;
        }
        client
    }

    async fn initialize(mut self) -> Self {
        if self.options.revision != MODERN {
            let Options { revision, capabilities, .. } = &self.options;
            let params = json!({ "protocolVersion": revision, "capabilities": capabilities, "clientInfo": { "name": "test", "version": "1" } });
            self.greeting = self.request("initialize", params).await["result"].take();
            self.notify("notifications/initialized", json!({})).await;
        }
        self
    }

    async fn listen(&self) {
        let response =
            self.http_request(Method::GET).send().await.unwrap().error_for_status().unwrap();
        self.readers.lock().spawn(self.inbox.clone().read(response));
    }

    /// Starts an HTTP request that has this client's headers and no body.
    pub fn http_request(&self, method: Method) -> RequestBuilder {
        let session = self.session.lock().clone().map(|id| ("mcp-session-id", id));
        let usual = [
            ("accept", "application/json, text/event-stream"),
            ("content-type", "application/json"),
            ("mcp-protocol-version", self.options.revision),
        ];
        let headers = usual
            .map(|(name, value)| (name, value.to_owned()))
            .into_iter()
            .chain(session)
            .chain(self.options.headers.clone());
        headers.fold(self.http.request(method, &self.url), |request, (name, value)| {
            request.header(name, value)
        })
    }

    /// Sends any text. Over HTTP the future also reads the response, and dropping it disconnects.
    pub async fn send(&self, message: impl ToString) {
        let message = message.to_string();
        if let Some(stdin) = &mut *self.stdin.lock().await {
            return stdin.write_all(format!("{message}\n").as_bytes()).await.unwrap();
        }
        self.inbox.clone().read(self.post(message).await).await;
    }

    /// Posts a message, and returns the HTTP response with its body unread.
    pub async fn post(&self, message: impl ToString) -> Response {
        let (message, mut request) = (message.to_string(), self.http_request(Method::POST));
        if self.options.revision == MODERN {
            let body: Value = serde_json::from_str(&message).unwrap_or_default();
            let subject =
                ["name", "uri", "taskId"].iter().find_map(|key| body["params"][key].as_str());
            request = request.header("mcp-method", body["method"].as_str().unwrap_or_default());
            request = request.header("mcp-name", header_value(subject.unwrap_or_default()));
        }
        let response = request.body(message).send().await.unwrap();
        if let Some(id) = response.headers().get("mcp-session-id") {
            *self.session.lock() = Some(id.to_str().unwrap().to_owned());
        }
        response
    }

    /// Sends a request as it is written, and returns the response as it is written.
    pub async fn exchange(&self, request: impl ToString) -> String {
        let request = request.to_string();
        let (waiter, response) = oneshot::channel();
        self.inbox
            .awaited
            .lock()
            .insert(serde_json::from_str::<Envelope>(&request).unwrap().id.unwrap(), waiter);
        let both = async { tokio::join!(self.send(&request), response).1.unwrap() };
        timeout(HANG_TIMEOUT, both)
            .await
            .unwrap_or_else(|_| panic!("no response to {request:.300}"))
    }

    /// Builds a request with a new id, and with the `_meta` that this client's revision needs.
    pub fn compose(&self, method: &str, mut params: Value) -> Value {
        if self.options.revision == MODERN {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.options.capabilities.clone();
        }
        json!({ "jsonrpc": "2.0", "id": self.last_id.fetch_add(1, Relaxed), "method": method, "params": params })
    }

    /// Sends a request, and returns the whole JSON-RPC response.
    pub async fn request(&self, method: &str, params: Value) -> Value {
        serde_json::from_str(&self.exchange(self.compose(method, params)).await).unwrap()
    }

    /// Calls a tool, and returns the whole JSON-RPC response.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({ "name": tool, "arguments": arguments })).await
    }

    /// Calls a tool without arguments, and returns the text of its result. The call must succeed.
    pub async fn ask(&self, tool: &str) -> String {
        let response = self.call(tool, json!({})).await;
        assert_ne!(response["result"]["isError"], true, "{response}");
        text(&response).to_owned()
    }

    pub async fn tools(&self) -> Vec<String> {
        column(&self.request("tools/list", json!({})).await["result"]["tools"], "name")
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params })).await;
    }

    pub async fn answer(&self, question: &Value, result: Value) {
        self.send(json!({ "jsonrpc": "2.0", "id": question["id"], "result": result })).await;
    }

    /// Waits for the next message that no request was waiting for.
    pub async fn event(&self) -> Value {
        timeout(HANG_TIMEOUT, self.events.lock().await.recv()).await.expect("nothing came").unwrap()
    }

    /// Skips messages up to one with this method.
    pub async fn event_of(&self, method: &str) -> Value {
        loop {
            let event = self.event().await;
            if event["method"] == method {
                return event;
            }
        }
    }

    /// Takes the events that have arrived so far, without waiting.
    pub async fn events(&self) -> Vec<Value> {
        let mut events = self.events.lock().await;
        std::iter::from_fn(|| events.try_recv().ok()).collect()
    }

    #[cfg(unix)]
    pub fn pid(&self) -> u32 {
        self.process.as_ref().and_then(Child::id).unwrap()
    }

    /// Closes the gateway's input, and asserts that it exits successfully.
    pub async fn close(mut self) {
        self.stdin.get_mut().take();
        assert!(
            timeout(HANG_TIMEOUT, self.process.take().unwrap().wait())
                .await
                .unwrap()
                .unwrap()
                .success()
        );
    }
}

/// Encodes text for a header such as `Mcp-Name`: in base64, unless it can be sent as it is.
fn header_value(text: &str) -> String {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let looks_encoded = text.starts_with("=?base64?") && text.ends_with("?=");
    if is_printable && text.trim() == text && !looks_encoded {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    }
}

impl Inbox {
    fn deliver(&self, message: String) {
        let envelope: Envelope = serde_json::from_str(&message).unwrap_or_default();
        match envelope
            .id
            .filter(|_| envelope.method.is_none())
            .and_then(|id| self.awaited.lock().remove(&id))
        {
            Some(waiter) => drop(waiter.send(message)),
            None => drop(
                self.events
                    .send(serde_json::from_str(&message).unwrap_or(json!({ "garbage": message }))),
            ),
        }
    }

    async fn read(self: Arc<Self>, response: Response) {
        if response.headers().get("content-type").is_none_or(|kind| kind != "text/event-stream") {
            return response
                .text()
                .await
                .into_iter()
                .filter(|body| !body.is_empty())
                .for_each(|body| self.deliver(body));
        }
        let mut events = SseByteStream::new(response.bytes_stream());
        while let Some(Ok(event)) = events.next().await {
            match (event.event.as_deref(), event.data) {
                (Some("endpoint"), data) => self.deliver(json!({ "endpoint": data }).to_string()),
                (_, data) => data.into_iter().for_each(|data| self.deliver(data)),
            }
        }
    }
}
