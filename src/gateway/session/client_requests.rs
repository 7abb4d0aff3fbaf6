//! Putting questions to a legacy client, and taking its answers.

use std::{collections::HashMap, sync::Arc};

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

    pub fn fail_all(&mut self) {
        self.open.clear();
    }
}

impl Session {
    /// Takes the client's answer to a question.
    pub fn handle_response(&self, id: &Json, reply: Reply) {
        if let Some(asker) = self.client_requests.lock().close(id) {
            let _ = asker.send(reply);
        }
    }

    /// Puts a question to a legacy client at once: on the call's stream, or else on the standing one.
    pub fn request(
        &self,
        method: Method,
        mut params: Object,
        sink: &ClientSink,
    ) -> impl Future<Output = Reply> + use<> {
        let (asker, answer) = oneshot::channel();
        let mut client_requests = self.client_requests.lock();
        client_requests.last_id += 1;
        let id = Json::from(client_requests.last_id);
        let mut asked = None;
        if let Some(client) =
            self.client().filter(|client| client.features.supports(&method, &params))
        {
            content::fit_request(&method, &mut params, client.revision);
            let request =
                Message::Request(Request { id: id.clone(), method: method.clone(), params });
            let sink = [sink.clone()]
                .into_iter()
                .chain(self.standalone_sink())
                .find(|sink| sink.push(request.clone()));
            asked = sink.map(|sink| CancelOnDrop {
                client_requests: self.client_requests.clone(),
                id: id.clone(),
                sink,
            });
            client_requests.open.extend(asked.is_some().then_some((id, asker)));
        }
        async move {
            let _asked = asked.ok_or_else(|| content::cannot_answer(&method))?;
            answer
                .await
                .unwrap_or_else(|_| Err(RpcError::internal("The client left before it answered")))
        }
    }

    /// Asks a legacy server's question, and carries the answer back. It runs apart from the call
    /// that it came with, since a session's question may in truth belong to another of its calls.
    pub fn relay(&self, question: ServerRequest, sink: &ClientSink) -> JoinHandle<()> {
        let asking = self.request(question.method.clone(), question.params.clone(), sink);
        let asking = timeout(self.sessions.config.get().limits.call_time.0, asking);
        tokio::spawn(async move {
            tokio::select! {
                answer = asking => answer.map_or((), |answer| question.answer(answer)),
                () = question.withdrawn() => {}
            }
        })
    }

    /// Until when a question was, or still is, with the client.
    pub fn waited_until(&self) -> Option<Instant> {
        let client_requests = self.client_requests.lock();
        if client_requests.open.is_empty() {
            client_requests.last_closed
        } else {
            Some(Instant::now())
        }
    }
}

/// Dropped before the answer, it tells the client that none is needed.
struct CancelOnDrop {
    client_requests: Arc<Mutex<ClientRequests>>,
    id: Json,
    sink: ClientSink,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if self.client_requests.lock().close(&self.id).is_some() {
            self.sink.try_send(Message::notification(
                Method::Cancelled,
                Object::new().with("requestId", self.id.clone()),
            ));
        }
    }
}
