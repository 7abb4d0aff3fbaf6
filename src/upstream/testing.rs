//! A scriptable MCP server in memory, for unit tests on a paused clock.
//!
//! A [`TestServer`] answers the handshake, pings and lists by itself, as its [`Script`] says. It
//! hands every other message to the test. Give it to `Pool::new` as the [`ConnectorFactory`], and
//! it stands in for every configured server.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytesize::ByteSize;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::DuplexStream,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Connector, ConnectorFactory, Failure, Instance, Lease, Listing, Observer, Pool, ServerEvent,
    StateLoss,
    rpc::{Connection, LinkContext, Pipe},
};
use crate::{
    config::{Config, Launch, Period, Source},
    credentials::{BearerAuth, Keyring},
    identity::{Access, Handshake, Requester, SessionId, ViewSelector},
    live_config::LiveConfig,
    store::{Cache, State},
    wire::{
        ClientFeatures, Era, Frame, Json, LineReader, ListKind, Message, Method, Notification,
        Object, Queue, Reply, Request, Revision, RpcError, write_lines,
    },
};

/// A test that waits this long for a message fails, instead of hanging.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// How a [`TestServer`] behaves. A change applies to the next connect or message.
pub struct Script {
    /// The eras whose opening request succeeds. The other one gets "method not found".
    pub eras: Vec<Era>,
    pub is_child: bool,
    pub is_remote: bool,
    /// The server behind `Connector::fallback`.
    pub fallback: Option<TestServer>,
    pub capabilities: Value,
    /// The result of `tools/list`. All other lists are empty.
    pub tools: Vec<Value>,
    /// How long each connect takes.
    pub connect_delay: Duration,
    /// How many of the next connects fail.
    pub failing_connects: usize,
    /// Methods that the server hands to the test, although it could answer them by itself.
    pub manual: Vec<Method>,
}

#[derive(Clone)]
pub struct TestServer(Arc<Shared>);

struct Shared {
    script: Mutex<Script>,
    /// When each connect began, including those that failed.
    connects: Mutex<Vec<Instant>>,
    peers: Mutex<Vec<Peer>>,
    /// The messages for the test that it has not taken yet.
    inbox: tokio::sync::watch::Sender<Vec<(Peer, Message)>>,
}

/// The server's end of one connection.
#[derive(Clone, Default)]
pub struct Peer {
    outbox: Arc<Queue>,
    closed: CancellationToken,
    methods: Arc<Mutex<Vec<Method>>>,
}

/// A request that the test must answer. If it is dropped, the request stays unanswered.
pub struct TestRequest {
    pub id: Json,
    pub params: Object,
    pub peer: Peer,
}

pub fn object(value: Value) -> Object {
    Json::from(value).object().expect("the value is an object")
}

impl TestServer {
    /// Creates a child that speaks one era, and has one tool, `work`.
    pub fn new(era: Era) -> Self {
        let script = Script {
            eras: vec![era],
            is_child: true,
            is_remote: false,
            fallback: None,
            capabilities: json!({ "tools": {} }),
            tools: vec![json!({ "name": "work", "inputSchema": { "type": "object" } })],
            connect_delay: Duration::ZERO,
            failing_connects: 0,
            manual: Vec::new(),
        };
        Self(Arc::new(Shared {
            script: Mutex::new(script),
            connects: Mutex::default(),
            peers: Mutex::default(),
            inbox: Default::default(),
        }))
    }

    /// Like [`Self::new`], but the connector claims to be remote.
    pub fn remote(era: Era) -> Self {
        let server = Self::new(era);
        server.script().is_child = false;
        server.script().is_remote = true;
        server
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.script.lock()
    }

    /// When each connect began, including those that failed.
    pub fn connects(&self) -> Vec<Instant> {
        self.0.connects.lock().clone()
    }

    /// All connections that were opened, oldest first.
    pub fn peers(&self) -> Vec<Peer> {
        self.0.peers.lock().clone()
    }

    /// The newest connection.
    pub fn peer(&self) -> Peer {
        self.peers().pop().expect("the server has had a connection")
    }

    /// Waits for the next request that the server does not answer by itself.
    pub async fn next_request(&self) -> TestRequest {
        self.take(|peer, message| {
            let Message::Request(Request { id, params, .. }) = message else { return None };
            Some(TestRequest { id, params, peer })
        })
        .await
    }

    /// Waits for the next notification, except `notifications/initialized`.
    pub async fn next_notification(&self) -> Notification {
        self.take(|_, message| match message {
            Message::Notification(notification) => Some(notification),
            _ => None,
        })
        .await
    }

    /// Waits for the reply to the server request with this id.
    pub async fn reply_to(&self, request_id: &str) -> Reply {
        self.take(|_, message| match message {
            Message::Response { id, reply } if id == request_id.into() => Some(reply),
            _ => None,
        })
        .await
    }

    /// Removes the oldest message that `select` accepts, and waits for one if necessary.
    async fn take<T>(&self, select: impl Fn(Peer, Message) -> Option<T>) -> T {
        let mut changes = self.0.inbox.subscribe();
        loop {
            let mut found = None;
            self.0.inbox.send_if_modified(|inbox| {
                inbox.retain(|(peer, message)| {
                    found.is_some() || {
                        found = select(peer.clone(), message.clone());
                        found.is_none()
                    }
                });
                false
            });
            if let Some(found) = found {
                return found;
            }
            let changed = timeout(MESSAGE_TIMEOUT, changes.changed()).await;
            changed.expect("the server gets the expected message").unwrap();
        }
    }

    async fn serve(self, peer: Peer, stream: DuplexStream) {
        let (input, output) = tokio::io::split(stream);
        let reading = async {
            let mut lines = LineReader::new(input);
            while let Some(line) = lines.next(ByteSize::gib(1)).await {
                let frame = line.and_then(|line| Frame::parse(&line, usize::MAX));
                for message in frame.expect("the gateway sends JSON").into_messages() {
                    self.handle(&peer, message.expect("the gateway sends JSON-RPC"));
                }
            }
        };
        tokio::select! {
            () = reading => {}
            _ = write_lines(&peer.outbox, output) => {}
        }
        peer.closed.cancel();
    }

    fn handle(&self, peer: &Peer, message: Message) {
        match &message {
            Message::Request(Request { id, method, .. }) => {
                peer.methods.lock().push(method.clone());
                if let Some(reply) = self.script().reply(method) {
                    return peer.send(Message::Response { id: id.clone(), reply });
                }
            }
            Message::Notification(Notification { method: Method::Initialized, .. }) => return,
            _ => {}
        }
        self.0.inbox.send_modify(|inbox| inbox.push((peer.clone(), message)));
    }
}

impl Script {
    /// The server's own reply, or `None` if the request goes to the test.
    fn reply(&self, method: &Method) -> Option<Reply> {
        let result = match method {
            _ if self.manual.contains(method) => return None,
            Method::Initialize if self.eras.contains(&Era::Legacy) => json!({
                "protocolVersion": Revision::NEWEST_LEGACY.as_str(),
                "capabilities": self.capabilities,
                "serverInfo": { "name": "test", "version": "1" },
            }),
            Method::Discover if self.eras.contains(&Era::Modern) => json!({
                "supportedVersions": [Revision::MODERN.as_str()],
                "capabilities": self.capabilities,
            }),
            Method::Initialize | Method::Discover => {
                return Some(Err(RpcError::method_not_found(method)));
            }
            Method::Ping => json!({}),
            Method::ListTools => json!({ "tools": self.tools }),
            _ => json!({ ListKind::listed_by(method)?.key(): [] }),
        };
        Some(Ok(object(result)))
    }
}

impl Peer {
    pub fn send(&self, message: Message) {
        self.outbox.push(message);
    }

    pub fn notify(&self, method: Method, params: Value) {
        self.send(Message::notification(method, object(params)));
    }

    /// Sends a server request. [`TestServer::reply_to`] returns its reply.
    pub fn request(&self, id: &str, method: Method, params: Value) {
        self.send(Message::Request(Request { id: id.into(), method, params: object(params) }));
    }

    /// Closes the connection as a crash would, after the messages that were already sent.
    pub fn close(&self) {
        self.outbox.close();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    /// Waits until either side has closed the connection.
    pub async fn closed(&self) {
        timeout(MESSAGE_TIMEOUT, self.closed.cancelled()).await.expect("the connection closes");
    }

    /// The methods of all requests that arrived on this connection, in order.
    pub fn methods(&self) -> Vec<Method> {
        self.methods.lock().clone()
    }
}

impl TestRequest {
    pub fn reply(&self, result: Value) {
        self.peer.send(Message::Response { id: self.id.clone(), reply: Ok(object(result)) });
    }

    pub fn fail(&self, error: RpcError) {
        self.peer.send(Message::Response { id: self.id.clone(), reply: Err(error) });
    }
}

#[async_trait]
impl Connector for TestServer {
    async fn connect(&self, context: &Arc<LinkContext>) -> Result<Connection, Failure> {
        self.0.connects.lock().push(Instant::now());
        let delay = self.script().connect_delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        if let failing @ 1.. = &mut self.script().failing_connects {
            *failing -= 1;
            return Err(Failure::Unreachable("the test has failed this connect".into()));
        }
        let (connection, stream) = Pipe::in_memory(context);
        let peer = Peer::default();
        self.0.peers.lock().push(peer.clone());
        tokio::spawn(self.clone().serve(peer, stream));
        Ok(connection)
    }

    fn is_child(&self) -> bool {
        self.script().is_child
    }

    fn is_remote(&self) -> bool {
        self.script().is_remote
    }

    fn fallback(&self) -> Option<Box<dyn Connector>> {
        Some(Box::new(self.script().fallback.clone()?))
    }
}

impl ConnectorFactory for TestServer {
    fn connector(
        &self,
        _: Launch<String>,
        _: Option<Arc<BearerAuth>>,
        _: &ViewSelector,
    ) -> Box<dyn Connector> {
        Box::new(self.clone())
    }
}

/// One instance of a test server, in a pool of its own.
pub(super) struct TestInstance {
    pub instance: Arc<Instance>,
    pub unsolicited: Arc<UnsolicitedEvents>,
    _folder: TempDir,
}

/// An observer that keeps the unsolicited events.
#[derive(Default)]
pub(super) struct UnsolicitedEvents(pub Mutex<Vec<(SessionId, ServerEvent)>>);

impl TestInstance {
    /// The pool's idle timeout.
    pub const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

    /// Creates the instance for a caller of this `era`. `settings` are lines of the server's table
    /// in the config.
    pub fn new(server: &TestServer, era: Era, settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let text = format!("[servers.test]\ncommand = 'test'\n{settings}");
        let source = Source { path: folder.path().join("config.toml"), text };
        let config = Config::parse(source, &|_| None).unwrap();
        let backend = config.servers.last().unwrap().backend.clone();
        let state = State::open(folder.path().into()).unwrap();
        let unsolicited = Arc::<UnsolicitedEvents>::default();
        let pool = Pool::new(
            &LiveConfig::new(config),
            Box::new(server.clone()),
            &Keyring::new(&state, Arc::default()),
            &Arc::default(),
            Cache::new(state),
            Period(Self::IDLE_TIMEOUT),
            Arc::<UnsolicitedEvents>::downgrade(&unsolicited),
        );
        let handshake = Handshake { era, features: ClientFeatures::default() };
        let selector = ViewSelector { access: Access::local(None, None), handshake, session: None };
        Self { instance: pool.instance(&backend, &selector), unsolicited, _folder: folder }
    }

    pub async fn lease(&self) -> Result<Lease, Failure> {
        let requester = Requester { session: None, era: self.instance.handshake.era };
        self.instance.lease(requester).await
    }
}

impl Observer for UnsolicitedEvents {
    fn listed(&self, _: &Arc<Instance>, _: Option<Arc<Listing>>, _: &[ListKind], _: bool) {}

    fn ended(&self, _: &Arc<Instance>, _: Option<&Failure>) {}

    fn unsolicited(&self, session: SessionId, event: ServerEvent) {
        self.0.lock().push((session, event));
    }

    fn lost_state(&self, _: &str, _: Option<&str>, _: &StateLoss) {}

    fn has_session(&self, _: SessionId) -> bool {
        true
    }
}

/// Lets all tasks run until they are idle. On a paused clock, a sleep ends only then.
pub async fn run_until_idle() {
    sleep(Duration::from_millis(1)).await;
}
