//! What a relay remembers of its host's session, so that a new gateway can take the session over.

use std::collections::HashSet;

use bytes::Bytes;
use indexmap::IndexMap;

use crate::wire::{Frame, Json, ListKind, Malformed, Message, Method, Object, Request, RpcError};

/// The id of each request that the relay repeats. The host has had their responses already.
const REPLAY_ID: &str = "mcpbay replay";

#[derive(Default)]
pub(crate) struct Tracker {
    /// The host's unanswered requests. One that is safe to send again is kept with its text.
    in_flight: IndexMap<Json, Option<Bytes>>,
    /// Those of them that are subscriptions, which have no response until they end.
    listens: HashSet<Json>,
    /// The gateway's requests that the host has not answered.
    server_requests: HashSet<Json>,
    /// The requests that set up a legacy session, with their own ids: `initialize` first, and then
    /// the log level and the subscriptions, each under its subject.
    setup: IndexMap<String, Request>,
}

/// The lines to send when a new gateway takes over.
pub(crate) struct Takeover {
    pub to_gateway: Vec<Bytes>,
    pub to_host: Vec<Message>,
}

impl Tracker {
    /// Whether the host still waits for a response.
    pub(crate) fn awaits_response(&self) -> bool {
        self.in_flight.len() > self.listens.len()
    }

    /// Records a line that the host has sent. The gateway answers what is malformed.
    pub(crate) fn record_host_line(&mut self, line: &Bytes) {
        let Ok(frame) = Frame::parse(line, usize::MAX) else { return };
        let whole = matches!(frame, Frame::Single(_)).then_some(line);
        for message in frame.into_messages().flatten() {
            match message {
                Message::Request(request) => self.add_request(request, whole),
                Message::Response { id, .. } => self.server_requests.retain(|open| *open != id),
                Message::Notification(it) if it.method == Method::Cancelled => {
                    it.params.get("requestId").into_iter().for_each(|id| self.finish(id));
                }
                _ => {}
            }
        }
    }

    /// Records a line that the gateway has sent, and returns whether the host is to get it.
    pub(crate) fn record_gateway_line(&mut self, line: &Bytes) -> bool {
        // The last line of a gateway that was killed may be incomplete.
        let Ok(frame) = Frame::parse(line, usize::MAX) else {
            return Json::parse(line.clone()).is_ok();
        };
        for message in frame.into_messages() {
            match message {
                Ok(Message::Response { id, .. }) if id == REPLAY_ID.into() => return false,
                Ok(Message::Response { id, .. }) | Err(Malformed { id: Some(id), .. }) => {
                    self.finish(&id)
                }
                Ok(Message::Request(request)) => {
                    self.server_requests.insert(request.id.detached());
                }
                Ok(Message::Notification(it)) if it.method == Method::Cancelled => {
                    self.server_requests.retain(|id| Some(id) != it.params.get("requestId"));
                }
                _ => {}
            }
        }
        true
    }

    fn add_request(&mut self, Request { id, method, params }: Request, line: Option<&Bytes>) {
        let id = id.detached();
        let subject = || format!("uri {}", params.text("uri").unwrap_or_default());
        let key = match method {
            Method::Initialize | Method::SetLevel => Some(method.to_string()),
            Method::Subscribe => Some(subject()),
            Method::Unsubscribe => self.setup.shift_remove(&subject()).and(None),
            _ => None,
        };
        if method == Method::Listen {
            self.listens.insert(id.clone());
        }
        // A request with a subject may have had an effect. So may one that we do not know.
        let is_repeatable = method.subject_key().is_none() && !matches!(method, Method::Other(_));
        let text = line.filter(|_| is_repeatable).map(|line| Bytes::copy_from_slice(line));
        self.in_flight.insert(id.clone(), text);
        if let Some(key) = key {
            self.setup.insert(key, Request { id, method, params });
        }
    }

    fn finish(&mut self, id: &Json) {
        self.in_flight.shift_remove(id);
        self.listens.remove(id);
    }

    /// Forgets the gateway that has ended. No call is sent twice: each one in flight fails.
    pub(crate) fn take_over(&mut self) -> Takeover {
        let (mut to_gateway, mut to_host) = (Vec::new(), Vec::new());
        for request in self.setup.values().filter(|it| !self.in_flight.contains_key(&it.id)) {
            let replay = Request { id: REPLAY_ID.into(), ..request.clone() };
            to_gateway.push(Message::Request(replay).to_vec().into());
            // A gateway reports changes only to the lists that it has been asked for.
            if request.method == Method::Initialize {
                let kinds = [ListKind::Tools, ListKind::Prompts, ListKind::Resources];
                to_host.extend(
                    kinds.map(|it| Message::notification(it.notification(), Object::new())),
                );
            }
        }
        to_host.extend(self.server_requests.drain().map(|id| {
            Message::notification(Method::Cancelled, Object::new().with("requestId", id))
        }));
        for (id, _) in self.in_flight.extract_if(.., |_, text| text.is_none()) {
            self.listens.remove(&id);
            to_host.push(Message::Response { id, reply: Err(RpcError::internal(GATEWAY_ENDED)) });
        }
        to_gateway.extend(self.in_flight.values().flatten().cloned());
        Takeover { to_gateway, to_host }
    }
}

const GATEWAY_ENDED: &str = "The gateway ended during this call, and has been started again. \
    The call may have run, so it was not sent again. Servers have lost what they held in memory";
