//! The Streamable HTTP transport, in both eras.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use axum::http::{HeaderMap, HeaderValue, Method as Verb, StatusCode, header};
use reqwest::Response;
use tokio::time::{Instant, sleep, timeout};

use super::{
    client::RemoteClient,
    events::{Events, Position},
};
use crate::{
    http_client::is_event_stream,
    upstream::{
        Failure, backoff,
        rpc::{Link, Outgoing, SourceRequest, Transport},
    },
    wire::{Frame, Message, Method, Revision, headers},
};

const ACCEPT_BOTH: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A GET stream that stays open for this long resets the backoff.
const STABLE_STREAM_TIME: Duration = Duration::from_secs(3);
const DELETE_TIMEOUT: Duration = Duration::from_millis(500);
/// How many times in a row a call's stream may be resumed without a new event before the call
/// fails.
const MAX_EMPTY_RESUMES: u32 = 5;

pub(crate) struct Streamable {
    remote: RemoteClient,
    /// The agreed revision, once a legacy handshake has succeeded.
    legacy: OnceLock<Revision>,
    session: OnceLock<HeaderValue>,
}

#[async_trait]
impl Transport for Streamable {
    /// Posts one message, and passes all messages in its response to the link.
    async fn send(self: Arc<Self>, link: Arc<Link>, outgoing: Outgoing) -> Result<(), Failure> {
        let Outgoing { message, mut headers, source } = outgoing;
        let (link, source) = (&link, source.as_ref());
        let mut opens_session = false;
        if let Message::Request(request) = &message {
            opens_session = request.method == Method::Initialize;
            if !opens_session && !self.is_legacy() {
                let version = HeaderValue::from_static(Revision::MODERN.as_str());
                headers.insert(headers::VERSION, version);
                headers::mirror(&mut headers, &request.method, &request.params);
            }
        }
        headers.insert(header::ACCEPT, ACCEPT_BOTH);
        let response = self.request(Verb::POST, headers, Some(message.to_vec())).await?;
        drop(message);
        let status = response.status();
        if opens_session && let Some(session) = response.headers().get(headers::SESSION_ID) {
            self.session.get_or_init(|| session.clone());
        }

        match source {
            Some(source) if is_event_stream(&response) => {
                return self.read_until_reply(link, response, source).await;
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
        if link.is_pending(source) && !may_follow {
            return Err(Failure::Broken(format!("its answer (HTTP {status}) is not an MCP reply")));
        }
        Ok(())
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
    pub(crate) fn new(remote: RemoteClient) -> Self {
        Self { remote, legacy: OnceLock::new(), session: OnceLock::new() }
    }

    fn is_legacy(&self) -> bool {
        self.legacy.get().is_some()
    }

    /// Reads a call's event stream up to its reply. A legacy server may close the stream early, and
    /// it is then resumed.
    async fn read_until_reply(
        &self,
        link: &Arc<Link>,
        response: Response,
        source: &SourceRequest,
    ) -> Result<(), Failure> {
        let mut position = Position::default();
        let mut response = Some(response);
        let mut empty_resumes = 0;
        loop {
            if let Some(response) = response {
                let before = position.last_id.clone();
                self.read(link, response, &mut position, Some(source)).await?;
                if position.last_id != before {
                    empty_resumes = 0;
                }
            }
            if !link.is_pending(source) {
                return Ok(());
            }
            if !self.is_legacy() || position.last_id.is_none() || empty_resumes == MAX_EMPTY_RESUMES
            {
                return Err(Failure::Broken("it closed the stream before its reply".into()));
            }
            empty_resumes += 1;
            sleep(position.retry.unwrap_or_else(|| backoff::delay(empty_resumes, MAX_BACKOFF)))
                .await;
            let resumed = self.request(Verb::GET, position.resume_headers(), None).await;
            response = resumed.ok().filter(is_event_stream);
            // A server that asks to be polled may have no new event for a long time.
            if response.is_some() && position.retry.is_some() {
                empty_resumes = 0;
            }
        }
    }

    /// Keeps the GET stream open, on which a legacy server sends unsolicited messages.
    async fn listen(self: Arc<Self>, link: Arc<Link>) {
        let mut position = Position::default();
        let mut has_worked = false;
        let mut failures = 0;
        loop {
            failures += 1;
            match self.request(Verb::GET, position.resume_headers(), None).await {
                Ok(response) if is_event_stream(&response) => {
                    has_worked = true;
                    let opened = Instant::now();
                    if self.read(&link, response, &mut position, None).await.is_err() {
                        position.last_id = None;
                    }
                    if opened.elapsed() > STABLE_STREAM_TIME {
                        failures = 1;
                    }
                }
                // The server offers no GET stream.
                Ok(response) if !has_worked && !response.status().is_server_error() => return,
                Err(Failure::Refused { .. }) if !has_worked => return,
                Ok(response) => {
                    let status = response.status();
                    let body = self.remote.body(response, None).await.unwrap_or_default();
                    if self.has_lost_session(status, &body) {
                        return link.close(Failure::SessionLost);
                    }
                    position.last_id = None;
                }
                Err(_) => {}
            }
            let delay = backoff::delay(failures, MAX_BACKOFF);
            sleep(delay.max(position.retry.unwrap_or_default())).await;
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

    /// Whether the response means that the session has expired. The specification says 404, but
    /// servers that follow the SDKs' examples send 400.
    fn has_lost_session(&self, status: StatusCode, body: &[u8]) -> bool {
        let mentions_session =
            || String::from_utf8_lossy(body).to_lowercase().contains("valid session id");
        self.session.get().is_some()
            && (status == StatusCode::NOT_FOUND
                || status == StatusCode::BAD_REQUEST && mentions_session())
    }
}
