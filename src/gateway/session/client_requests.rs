//! Sends server requests to a legacy client, and receives its responses.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{ClientSink, Session};
use crate::{
    gateway::content,
    upstream::ServerRequest,
    wire::{Json, Message, Method, Object, Reply, Request, RpcError},
};

static FIRST_ID: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..1 << 30));

/// The requests that a session's client has been sent and has not answered yet.
#[derive(Default)]
pub(super) struct ClientRequests {
    last_id: u64,
    last_closed: Option<Instant>,
    open: HashMap<Json, oneshot::Sender<Reply>>,
}

impl ClientRequests {
    fn close(&mut self, id: &Json) -> Option<oneshot::Sender<Reply>> {
        self.open.remove(id).inspect(|_| self.last_closed = Some(Instant::now()))
    }

    pub(crate) fn fail_all(&mut self) {
        self.open.clear();
    }
}

impl Session {
    /// Handles the client's response to a server request.
    pub(crate) fn handle_response(&self, id: &Json, reply: Reply) {
        if let Some(sender) = self.client_requests.lock().close(id) {
            let _ = sender.send(reply);
        }
    }

    /// Sends a request to a legacy client, before the future is first polled. It goes to `sink`, or
    /// to the standalone sink if that fails.
    pub(crate) fn request(
        &self,
        method: Method,
        mut params: Object,
        sink: &ClientSink,
    ) -> impl Future<Output = Reply> + use<> {
        let (sender, response) = oneshot::channel();
        let mut requests = self.client_requests.lock();
        // The first id is random, so that a late answer to a gateway that has ended matches nothing.
        requests.last_id = requests.last_id.max(*FIRST_ID) + 1;
        let id = Json::from(requests.last_id);
        let client = self.client().filter(|client| client.features.supports(&method, &params));
        let sent = client.and_then(|client| {
            content::fit_request(&method, &mut params, client.revision);
            let request = Request { id: id.clone(), method: method.clone(), params };
            let mut sinks = [sink.clone()].into_iter().chain(self.standalone_sink());
            let sink = sinks.find(|sink| sink.push(Message::Request(request.clone())))?;
            requests.open.insert(id.clone(), sender);
            Some(CancelOnDrop { client_requests: self.client_requests.clone(), id, sink })
        });
        async move {
            let _sent = sent.ok_or_else(|| content::cannot_answer(&method))?;
            let client_left = |_| RpcError::internal("The client left before it answered");
            response.await.map_err(client_left)?
        }
    }

    /// Forwards a legacy server's request to the client, and the response to the server. This runs
    /// in its own task, because the request may really belong to another call of the same session.
    pub(crate) fn relay(&self, request: ServerRequest, sink: &ClientSink) -> JoinHandle<()> {
        let response = self.request(request.method.clone(), request.params.clone(), sink);
        let response = timeout(self.sessions.config.get().limits.call_time.0, response);
        tokio::spawn(async move {
            tokio::select! {
                answer = response => answer.map_or((), |answer| request.answer(answer)),
                () = request.cancelled() => {}
            }
        })
    }

    /// The last time at which the client had an unanswered request. That is now, if it still has
    /// one.
    pub(crate) fn waited_until(&self) -> Option<Instant> {
        let requests = self.client_requests.lock();
        if requests.open.is_empty() { requests.last_closed } else { Some(Instant::now()) }
    }
}

/// Sends `notifications/cancelled` to the client if it is dropped before the response arrives.
struct CancelOnDrop {
    client_requests: Arc<Mutex<ClientRequests>>,
    id: Json,
    sink: ClientSink,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if self.client_requests.lock().close(&self.id).is_some() {
            let params = Object::new().with("requestId", self.id.clone());
            self.sink.try_send(Message::notification(Method::Cancelled, params));
        }
    }
}
