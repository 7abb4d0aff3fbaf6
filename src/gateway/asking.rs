//! Putting questions to a legacy client, and taking its answers.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{Outlet, Session, translate};
use crate::{
    upstream::Question,
    wire::{Json, Message, Method, Object, Reply, Request, RpcError},
};

#[derive(Default)]
pub(super) struct Questions {
    last_id: u64,
    last_closed: Option<Instant>,
    open: HashMap<Json, oneshot::Sender<Reply>>,
}

impl Questions {
    fn close(&mut self, id: &Json) -> Option<oneshot::Sender<Reply>> {
        self.open.remove(id).inspect(|_| self.last_closed = Some(Instant::now()))
    }

    pub fn fail_all(&mut self) {
        self.open.clear();
    }
}

impl Session {
    /// Takes the client's answer to a question.
    pub fn answered(&self, id: &Json, reply: Reply) {
        if let Some(asker) = self.questions.lock().close(id) {
            let _ = asker.send(reply);
        }
    }

    /// Puts a question to a legacy client at once: on the call's stream, or else on the standing one.
    pub(super) fn ask(
        &self,
        method: Method,
        mut params: Object,
        outlet: &Outlet,
    ) -> impl Future<Output = Reply> + use<> {
        let (asker, answer) = oneshot::channel();
        let mut questions = self.questions.lock();
        questions.last_id += 1;
        let id = Json::from(questions.last_id);
        let mut asked = None;
        if let Some(client) = self.client().filter(|client| client.offers.answers(&method, &params))
        {
            translate::question(&method, &mut params, client.revision);
            let request =
                Message::Request(Request { id: id.clone(), method: method.clone(), params });
            let outlet = [outlet.clone()]
                .into_iter()
                .chain(self.standing_outlet())
                .find(|outlet| outlet.push(request.clone()));
            asked = outlet.map(|outlet| Asked {
                questions: self.questions.clone(),
                id: id.clone(),
                outlet,
            });
            questions.open.extend(asked.is_some().then_some((id, asker)));
        }
        async move {
            let _asked = asked.ok_or_else(|| translate::cannot_answer(&method))?;
            answer
                .await
                .unwrap_or_else(|_| Err(RpcError::internal("The client left before it answered")))
        }
    }

    /// Asks a legacy server's question, and carries the answer back. It runs apart from the call
    /// that it came with, since a session's question may in truth belong to another of its calls.
    pub(super) fn relay(&self, question: Question, outlet: &Outlet) -> JoinHandle<()> {
        let asking = self.ask(question.method.clone(), question.params.clone(), outlet);
        let asking = timeout(self.gateway().catalog.config().limits.call_time.0, asking);
        tokio::spawn(async move {
            tokio::select! {
                answer = asking => answer.map_or((), |answer| question.answer(answer)),
                () = question.withdrawn() => {}
            }
        })
    }

    /// Until when a question was, or still is, with the client.
    pub(super) fn waited_until(&self) -> Option<Instant> {
        let questions = self.questions.lock();
        if questions.open.is_empty() { questions.last_closed } else { Some(Instant::now()) }
    }
}

/// Dropped before the answer, it tells the client that none is needed.
struct Asked {
    questions: Arc<Mutex<Questions>>,
    id: Json,
    outlet: Outlet,
}

impl Drop for Asked {
    fn drop(&mut self) {
        if self.questions.lock().close(&self.id).is_some() {
            self.outlet.offer(Message::notification(
                Method::Cancelled,
                Object::new().with("requestId", self.id.clone()),
            ));
        }
    }
}
