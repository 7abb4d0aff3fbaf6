//! The Streamable HTTP transport, in both eras.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::http::{HeaderMap, HeaderValue, Method as Verb, StatusCode, header};
use reqwest::Response;
use tokio::time::{sleep, timeout};

use super::{
    client::Remote,
    events::{Events, Position, is_event_stream},
};
use crate::{
    upstream::{
        Failure, backoff,
        link::{Link, Origin},
    },
    wire::{Frame, Message, Method, Revision, headers},
};

const ACCEPT_BOTH: HeaderValue = HeaderValue::from_static("application/json, text/event-stream");
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How often resuming a call's stream may bring nothing at all before the call fails.
const FRUITLESS_RESUMES: u32 = 5;

pub struct Streamable {
    remote: Remote,
    legacy: OnceLock<Revision>,
    session: OnceLock<HeaderValue>,
}

impl Streamable {
    pub(super) fn new(remote: Remote) -> Self {
        Self { remote, legacy: OnceLock::new(), session: OnceLock::new() }
    }

    pub fn agree_on_legacy(&self, revision: Revision) {
        self.legacy.get_or_init(|| revision);
    }

    pub fn is_legacy(&self) -> bool {
        self.legacy.get().is_some()
    }

    /// Sends one message, and hands the link all that its response holds.
    pub(in crate::upstream) async fn send(
        self: Arc<Self>,
        link: Arc<Link>,
        message: Message,
        mut headers: HeaderMap,
        origin: Option<Origin>,
    ) -> Result<(), Failure> {
        let (link, origin) = (&link, origin.as_ref());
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

        match origin {
            Some(origin) if is_event_stream(&response) => {
                return self.follow(link, response, origin).await;
            }
            None if status.is_success() => return Ok(()),
            _ => {}
        }
        let body =
            self.remote.body(response, origin.and_then(|origin| origin.inbox.share())).await?;
        if self.has_lost_session(status, &body) {
            return Err(Failure::SessionLost);
        }
        let refusal = || self.remote.refusal(status, &body);
        let is_reply = || {
            matches!(Frame::parse(&body, usize::MAX), Ok(Frame::Single(Message::Response { .. })))
        };
        let Some(origin) = origin else { return Err(refusal()) };
        if !status.is_success() && (matches!(status.as_u16(), 401 | 403) || !is_reply()) {
            return Err(refusal());
        }
        if !body.is_empty() {
            link.receive(&body, Some(origin)).await;
        }
        // A legacy server that only accepts the request may still reply on the GET stream.
        let may_follow = status == StatusCode::ACCEPTED && self.is_legacy();
        if link.awaits(origin) && !may_follow {
            return Err(Failure::Broken(format!("its answer (HTTP {status}) is not an MCP reply")));
        }
        Ok(())
    }

    /// Reads a call's event stream up to its reply, across the breaks that a legacy server may make.
    async fn follow(
        &self,
        link: &Arc<Link>,
        response: Response,
        origin: &Origin,
    ) -> Result<(), Failure> {
        let mut position = Position::default();
        let mut response = Some(response);
        let mut fruitless = 0;
        loop {
            if let Some(response) = response {
                let before = position.last_id.clone();
                self.read(link, response, &mut position, Some(origin)).await?;
                if position.last_id != before {
                    fruitless = 0;
                }
            }
            if !link.awaits(origin) {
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
    pub(in crate::upstream) async fn listen(self: Arc<Self>, link: Arc<Link>) {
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
        origin: Option<&Origin>,
    ) -> Result<(), Failure> {
        let share = origin.and_then(|origin| origin.inbox.share());
        let mut events = Events::new(response, link.shared.message_limit(), share);
        let reading = async {
            while let Some((name, data)) = events.next(position).await? {
                if name == "message" {
                    link.receive(&data, origin).await;
                }
                if let Some(origin) = origin {
                    origin.inbox.room().await;
                }
                tokio::task::coop::consume_budget().await;
            }
            Ok(())
        };
        link.throttled(reading).await
    }

    pub async fn end_session(self: Arc<Self>) {
        if self.session.get().is_some() {
            let _ = timeout(
                Duration::from_millis(500),
                self.request(Verb::DELETE, HeaderMap::new(), None),
            )
            .await;
        }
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
