//! Writes the audit record, before anything is sent.

use super::Call;
use crate::{
    audit::{self, CallId, Entry, Outcome},
    telemetry,
    wire::RpcError,
};

impl Call<'_> {
    /// `resumes` is the audit row of the paused call that this one continues.
    pub(super) async fn record(
        &mut self,
        resumes: Option<CallId>,
        is_refused: bool,
    ) -> Result<Entry, RpcError> {
        let trace_id = telemetry::trace_id(&self.params);
        let record = audit::CallDetails {
            resumes,
            is_refused,
            is_hidden: is_refused && self.is_hidden(),
            user: &self.caller.user().name,
            user_added: self.caller.user().added.unwrap_or_default(),
            client: &self.caller.client.name,
            project: self.caller.access().workspace.as_ref().map(|it| it.project.as_path()),
            profile: self.caller.access().profile.as_deref(),
            server: self.server.as_deref(),
            method: &self.method,
            tool: &self.subject,
            arguments: self.params.get("arguments"),
            trace_id: trace_id.as_deref(),
        };
        let entry = self.gateway.journal.begin(record).await.map_err(|unwritable| {
            self.outcome = Outcome::Error;
            RpcError::internal(format_args!("Not sent. {unwritable}"))
        })?;
        self.is_logged = !entry.is_only_counted();
        Ok(entry)
    }

    /// Whether the call names a tool or prompt that the caller's profile hides.
    fn is_hidden(&self) -> bool {
        let bound = self.gateway.catalog.last_bound(&self.caller.selector);
        bound.is_some_and(|bound| bound.view.hides(&self.subject))
    }
}
