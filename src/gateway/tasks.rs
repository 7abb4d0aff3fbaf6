//! The tasks extension. A task's id, as the client has it, is sealed with its server and its user.

use rmcp::model::{ErrorCode, SealOptions};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Caller, Client, Gateway, call::Target, content::Exposer};
use crate::{
    audit::{CallId, Outcome},
    wire::{Method, Object, Reply, Revision, RpcError, meta},
};

const PURPOSE: &[&str] = &["task"];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task {
    /// The id that its server gave it.
    pub id: String,
    server: String,
    /// The exposed name of the tool that began it, which must still be in view.
    tool: String,
    call: CallId,
}

impl Client {
    pub(super) fn require_tasks(&self) -> Result<(), RpcError> {
        if self.revision.is_modern()
            && self
                .capabilities
                .object("extensions")
                .is_some_and(|all| all.has(meta::TASKS_EXTENSION))
        {
            return Ok(());
        }
        let required =
            json!({ "requiredCapabilities": { "extensions": { meta::TASKS_EXTENSION: {} } } });
        let message = "The request does not declare the tasks extension";
        Err(RpcError::new(ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY, message)
            .with_data(required))
    }
}

impl Gateway {
    pub(super) fn adopt_task(
        &self,
        caller: &Caller,
        tool: &str,
        server: &str,
        call: CallId,
        result: Object,
    ) -> Object {
        let id = result.text("taskId").unwrap_or_default().into_owned();
        let task = Task { id, server: server.to_owned(), tool: tool.to_owned(), call };
        result.with("taskId", &*self.seal(caller, PURPOSE, SealOptions::new(), &task))
    }

    pub(super) async fn find_task(
        &self,
        caller: &Caller,
        sealed: &str,
    ) -> Result<(Task, Target), RpcError> {
        caller.client.require_tasks()?;
        let unknown = || RpcError::invalid_params("Unknown task");
        let task: Task = self.unseal(caller, PURPOSE, sealed).ok_or_else(unknown)?;
        let target = self.locate(caller, &Method::CallTool, &task.tool).await.ok();
        let target = target
            .filter(|target| target.mount().server.name() == task.server)
            .ok_or_else(unknown)?;
        let original = task.id.as_str().into();
        Ok((task, Target { original, ..target }))
    }

    /// `tasks/get`, `tasks/update` and `tasks/cancel`.
    pub(super) async fn task(&self, caller: &Caller, method: Method, params: Object) -> Reply {
        let sealed = params.text("taskId").unwrap_or_default().into_owned();
        let (task, target) = self.find_task(caller, &sealed).await?;
        let is_cancel = method == Method::CancelTask;
        let status = self.ask_once(caller, &target, method, params).await?;
        let user = &caller.access.user;
        // A client need not ask again after cancelling.
        if let Some((outcome, reply)) =
            ending(&status).or(is_cancel.then(|| (Outcome::Cancelled, Ok(Object::new()))))
            && self.ended_tasks.get(user, &task.call).is_none()
        {
            // A user can ask about more ended tasks than are remembered.
            self.journal.check_share(&user.name).map_err(RpcError::internal)?;
            let recording = self.journal.finish_paused(&user.name, task.call, outcome, &reply);
            recording.await.map_err(RpcError::internal)?;
            self.ended_tasks.insert(user, task.call, ());
        }
        Ok(self.expose_task(caller, &target, &sealed, status))
    }

    /// Records the end of a task that a notification tells of.
    pub(super) fn note_task(&self, caller: &Caller, task: &Task, status: &Object) {
        let user = &caller.access.user;
        if let Some((outcome, reply)) = ending(status)
            && self.ended_tasks.get(user, &task.call).is_none()
        {
            self.ended_tasks.insert(user, task.call, ());
            let (journal, user, call) = (self.journal.clone(), user.name.clone(), task.call);
            tokio::spawn(async move { journal.finish_paused(&user, call, outcome, &reply).await });
        }
    }

    pub(super) fn expose_task(
        &self,
        caller: &Caller,
        target: &Target,
        sealed: &str,
        mut status: Object,
    ) -> Object {
        let exposer =
            Exposer { gateway: self, caller, target, asked_uri: None, server: Revision::MODERN };
        status.edit("result", |result| exposer.content(result));
        if status.has("taskId") { status.with("taskId", sealed) } else { status }
    }
}

fn ending(status: &Object) -> Option<(Outcome, Reply)> {
    let member = |key| status.object(key).unwrap_or_default();
    Some(match &*status.text("status")? {
        "completed" if member("result").flag("isError") => {
            (Outcome::ToolError, Ok(member("result")))
        }
        "completed" => (Outcome::Ok, Ok(member("result"))),
        "failed" => (Outcome::Error, Err(RpcError(member("error")))),
        "cancelled" => (Outcome::Cancelled, Ok(Object::new())),
        _ => return None,
    })
}
