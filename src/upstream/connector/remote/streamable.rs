//! The Streamable HTTP transport, in both eras.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::http::{HeaderMap, HeaderValue, Method as Verb, StatusCode, header};
use futures_util::{FutureExt, future::BoxFuture};
use reqwest::Response;
use tokio::time::{sleep, timeout};

use super::{
    client::RemoteClient,
    events::{Events, Position},
};
use crate::{
    http_client::is_event_stream,
    upstream::{
        Failure, backoff,
        rpc::{Link, SourceRequest, Transport},
    },
    wire::{Frame, Message, Method, Revision, headers},
};

const ACCEPT_BOTH: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const DELETE_TIMEOUT: Duration = Duration::from_millis(500);
/// How often resuming a call's stream may bring nothing at all before the call fails.
const FRUITLESS_RESUMES: u32 = 5;

pub struct Streamable {
    remote: RemoteClient,
    legacy: OnceLock<Revision>,
    session: OnceLock<HeaderValue>,
}

impl Transport for Streamable {
    fn send(
        self: Arc<Self>,
        link: Arc<Link>,
        message: Message,
        headers: HeaderMap,
        source: Option<SourceRequest>,
    ) -> BoxFuture<'static, Result<(), Failure>> {
        self.post(link, message, headers, source).boxed()
    }

    /// A modern server takes the closing of the HTTP response as the cancellation.
    fn needs_cancellation(&self, _: bool) -> bool {
        self.is_legacy()
    }

    fn set_legacy_revision(&self, revision: Revision) {
        self.legacy.get_or_init(|| revision);
    }

    fn on_initialized(self: Arc<Self>, link: &Arc<Link>) {
        link.spawn(self.listen(link.clone()));
    }

    /// Each call has its own HTTP response, which these failures of other requests do not affect.
    fn on_close(&self, failure: &Failure) -> bool {
        matches!(failure, Failure::SessionLost | Failure::Unreachable(_))
    }

    fn end_session(self: Arc<Self>) {
        if self.session.get().is_some() {
            self.remote.context.tasks.clone().spawn(async move {
                timeout(DELETE_TIMEOUT, self.request(Verb::DELETE, HeaderMap::new(), None)).await
            });
        }
    }
}

impl Streamable {
    pub fn new(remote: RemoteClient) -> Self {
        Self { remote, legacy: OnceLock::new(), session: OnceLock::new() }
    }

    fn is_legacy(&self) -> bool {
        self.legacy.get().is_some()
    }

    /// Sends one message, and hands the link all that its response holds.
    async fn post(
        self: Arc<Self>,
        link: Arc<Link>,
        message: Message,
        mut headers: HeaderMap,
        source: Option<SourceRequest>,
    ) -> Result<(), Failure> {
        let (link, source) = (&link, source.as_ref());
        let mut opens_session = false;
        if let Message::Request(request) = &message {
            opens_session = request.method == Method::Initialize;
            if !opens_session && !self.is_legacy() {
                headers
                    .insert(headers::VERSION, HeaderValue::from_static(Revision::MODERN.as_str()));
                headers::mirror(&mut headers, &request.method, &request.params);
            }
        }
        headers.insert(header::ACCEPT, ACCEPT_BOTH);
        let response = self.request(Verb::POST, headers, Some(message.to_vec())).await?;
        drop(message);
        let status = response.status();
        if let Some(session) = response.headers().get(headers::SESSION_ID).filter(|_| opens_session)
        {
            self.session.get_or_init(|| session.clone());
        }

        match source {
            Some(source) if is_event_stream(&response) => {
                return self.follow(link, response, source).await;
            }
            None if status.is_success() => return Ok(()),
            _ => {}
        }
        let body =
            self.remote.body(response, source.and_then(|source| source.inbox.share())).await?;
        if self.has_lost_session(status, &body) {
            return Err(Failure::SessionLost);
        }
        let refusal = || self.remote.refusal(status, &body);
        let is_reply = || {
            matches!(Frame::parse(&body, usize::MAX), Ok(Frame::Single(Message::Response { .. })))
        };
        let Some(source) = source else { return Err(refusal()) };
        if !status.is_success() && (matches!(status.as_u16(), 401 | 403) || !is_reply()) {
            return Err(refusal());
        }
        if !body.is_empty() {
            link.receive(&body, Some(source)).await;
        }
        // A legacy server that only accepts the request may still reply on the GET stream.
        let may_follow = status == StatusCode::ACCEPTED && self.is_legacy();
        if link.awaits(source) && !may_follow {
            return Err(Failure::Broken(format!("its answer (HTTP {status}) is not an MCP reply")));
        }
        Ok(())
    }

    /// Reads a call's event stream up to its reply, across the breaks that a legacy server may make.
    async fn follow(
        &self,
        link: &Arc<Link>,
        response: Response,
        source: &SourceRequest,
    ) -> Result<(), Failure> {
        let mut position = Position::default();
        let mut response = Some(response);
        let mut fruitless = 0;
        loop {
            if let Some(response) = response {
                let before = position.last_id.clone();
                self.read(link, response, &mut position, Some(source)).await?;
                if position.last_id != before {
                    fruitless = 0;
                }
            }
            if !link.awaits(source) {
                return Ok(());
            }
            if !self.is_legacy() || position.last_id.is_none() || fruitless == FRUITLESS_RESUMES {
                return Err(Failure::Broken("it closed the stream before its reply".into()));
            }
            fruitless += 1;
            sleep(position.retry.unwrap_or_else(|| backoff::delay(fruitless, LONGEST_PAUSE))).await;
            response = self
                .request(Verb::GET, position.resume_headers(), None)
                .await
                .ok()
                .filter(is_event_stream);
            // A server that polls may well have nothing new for a long time.
            if response.is_some() && position.retry.is_some() {
                fruitless = 0;
            }
        }
    }

    /// Keeps the stream open on which a legacy server speaks outside any call.
    async fn listen(self: Arc<Self>, link: Arc<Link>) {
        let mut position = Position::default();
        let mut has_worked = false;
        let mut failures = 0;
        loop {
            failures += 1;
            match self.request(Verb::GET, position.resume_headers(), None).await {
                Ok(response) if is_event_stream(&response) => {
                    has_worked = true;
                    let opened = tokio::time::Instant::now();
                    if self.read(&link, response, &mut position, None).await.is_err() {
                        position.last_id = None;
                    }
                    if opened.elapsed() > LONGEST_PAUSE / 10 {
                        failures = 1;
                    }
                }
                // It has no such stream.
                Ok(response) if !has_worked && !response.status().is_server_error() => return,
                Err(Failure::Refused { .. }) if !has_worked => return,
                Ok(response) => {
                    let status = response.status();
                    if self.has_lost_session(
                        status,
                        &self.remote.body(response, None).await.unwrap_or_default(),
                    ) {
                        return link.close(Failure::SessionLost);
                    }
                    position.last_id = None;
                }
                Err(_) => {}
            }
            sleep(backoff::delay(failures, LONGEST_PAUSE).max(position.retry.unwrap_or_default()))
                .await;
        }
    }

    async fn read(
        &self,
        link: &Arc<Link>,
        response: Response,
        position: &mut Position,
        source: Option<&SourceRequest>,
    ) -> Result<(), Failure> {
        let share = source.and_then(|source| source.inbox.share());
        let mut events = Events::new(response, link.context.message_limit(), share);
        let reading = async {
            while let Some((name, data)) = events.next(position).await? {
                if name == "message" {
                    link.receive(&data, source).await;
                }
                if let Some(source) = source {
                    source.inbox.wait_for_space().await;
                }
                tokio::task::coop::consume_budget().await;
            }
            Ok(())
        };
        link.throttled(reading).await
    }

    async fn request(
        &self,
        verb: Verb,
        mut headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response, Failure> {
        if let Some(revision) = self.legacy.get() {
            headers.insert(headers::VERSION, HeaderValue::from_static(revision.as_str()));
        }
        if let Some(session) = self.session.get() {
            headers.insert(headers::SESSION_ID, session.clone());
        }
        self.remote.send(verb, &self.remote.url, headers, body).await
    }

    /// The specification says 404, but servers modelled on the SDKs' examples say 400.
    fn has_lost_session(&self, status: StatusCode, body: &[u8]) -> bool {
        let blames_session =
            || String::from_utf8_lossy(body).to_lowercase().contains("valid session id");
        self.session.get().is_some()
            && (status == StatusCode::NOT_FOUND
                || status == StatusCode::BAD_REQUEST && blames_session())
    }
}
