//! The tasks extension. The task id that a client gets is sealed: it names the task's server, and
//! is valid only for one user.

use std::sync::Arc;

use rmcp::model::SealOptions;
use serde::{Deserialize, Serialize};

use super::{Signer, request_once, result_filter::filter_task};
use crate::{
    audit::{CallId, Journal, Outcome},
    gateway::{
        Caller, RecentMap,
        router::{Router, Target},
    },
    wire::{Method, Object, Reply, RpcError},
};

const PURPOSE: &[&str] = &["task"];

/// The content of a sealed task id.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    /// The id that the server gave the task.
    pub id: String,
    server: String,
    /// The exposed name of the tool that began the task. It must still be in the caller's view.
    tool: String,
    call: CallId,
}

/// Relays requests about tasks, and records the end of each task in the audit log.
pub(crate) struct Tasks {
    router: Arc<Router>,
    signer: Signer,
    journal: Arc<Journal>,
    /// The tasks whose end is in the audit log, so that asking about them again writes nothing.
    ended: RecentMap<CallId, ()>,
}

impl Tasks {
    pub(crate) fn new(router: &Arc<Router>, signer: &Signer, journal: &Arc<Journal>) -> Arc<Self> {
        let (router, signer, journal) = (router.clone(), signer.clone(), journal.clone());
        Arc::new(Self { router, signer, journal, ended: RecentMap::default() })
    }

    /// Replaces the server's id in the result that begins a task with a sealed one.
    pub(crate) fn begin(
        &self,
        caller: &Caller,
        tool: &str,
        server: &str,
        call: CallId,
        result: Object,
    ) -> Object {
        let id = result.text("taskId").unwrap_or_default().into_owned();
        let task = Task { id, server: server.to_owned(), tool: tool.to_owned(), call };
        result.with("taskId", &*self.signer.seal(caller.user(), PURPOSE, SealOptions::new(), &task))
    }

    /// Opens a sealed task id, and finds the task's server in the caller's view.
    pub(crate) async fn find(
        &self,
        caller: &Caller,
        sealed: &str,
    ) -> Result<(Task, Target), RpcError> {
        caller.client.require_tasks()?;
        let unknown = || RpcError::invalid_params("Unknown task");
        let task: Task = self.signer.open(caller.user(), PURPOSE, sealed).ok_or_else(unknown)?;
        let target = self.router.locate(caller, &Method::CallTool, &task.tool).await.ok();
        let target = target.filter(|target| target.mount().server.name() == task.server);
        let target = target.ok_or_else(unknown)?;
        let original = task.id.as_str().into();
        Ok((task, Target { original, ..target }))
    }

    /// Serves `tasks/get`, `tasks/update` and `tasks/cancel`.
    pub(crate) async fn handle(&self, caller: &Caller, method: Method, params: Object) -> Reply {
        let sealed = params.text("taskId").unwrap_or_default().into_owned();
        let (task, target) = self.find(caller, &sealed).await?;
        let is_cancel = method == Method::CancelTask;
        let status = request_once(&self.router, caller, &target, method, params).await?;
        let user = caller.user();
        // Cancelling counts as the end, because a client need not ask again after it.
        let cancelled = is_cancel.then(|| (Outcome::Cancelled, Ok(Object::new())));
        if let Some((outcome, reply)) = final_outcome(&status).or(cancelled)
            && self.ended.get(user, &task.call).is_none()
        {
            // `ended` is bounded, so a user could cause the same record many times. Their share of
            // the journal limits that.
            self.journal.check_share(&user.name).map_err(RpcError::internal)?;
            let recording = self.journal.finish_paused(&user.name, task.call, outcome, &reply);
            recording.await.map_err(RpcError::internal)?;
            self.ended.insert(user, task.call, ());
        }
        Ok(self.filter_status(caller, &target, &sealed, status))
    }

    /// Records the end of a task if this status notification reports it.
    pub(crate) fn record_end(&self, caller: &Caller, task: &Task, status: &Object) {
        let user = caller.user();
        if let Some((outcome, reply)) = final_outcome(status)
            && self.ended.get(user, &task.call).is_none()
        {
            self.ended.insert(user, task.call, ());
            let (journal, user, call) = (self.journal.clone(), user.name.clone(), task.call);
            tokio::spawn(async move { journal.finish_paused(&user, call, outcome, &reply).await });
        }
    }

    /// Filters a task's status for the client, and puts the sealed id in it.
    pub(crate) fn filter_status(
        &self,
        caller: &Caller,
        target: &Target,
        sealed: &str,
        mut status: Object,
    ) -> Object {
        filter_task(&self.router, caller, target, &mut status);
        if status.has("taskId") { status.with("taskId", sealed) } else { status }
    }
}

/// Returns the outcome and the reply of a task, or `None` if it has not ended.
fn final_outcome(status: &Object) -> Option<(Outcome, Reply)> {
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
