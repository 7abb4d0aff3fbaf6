//! Records how a call ended: in the audit log, and as a log line, a metric and a span.

use super::Call;
use crate::{
    audit::{Entry, Outcome},
    wire::{Reply, RpcError},
};

impl Call<'_> {
    pub(super) async fn finish(mut self, entry: Entry, outcome: Outcome, reply: Reply) -> Reply {
        self.outcome = outcome;
        if outcome == Outcome::Paused {
            entry.pause();
            return reply;
        }
        entry.finish(outcome, &reply).await.map_err(|unwritable| {
            RpcError::internal(format_args!("It has run, but its result is withheld. {unwritable}"))
        })?;
        reply
    }
}

/// Writes the log line, the metric and the span. A destructor does this, so that cancelled calls
/// are included.
impl Drop for Call<'_> {
    fn drop(&mut self) {
        let (duration, outcome) = (self.began.elapsed(), self.outcome.as_str());
        let (user, server) = (&*self.caller.user().name, self.server.as_deref());
        let tool = &*self.gateway.journal.redact_subject(user, &self.method, server, &self.subject);
        if self.is_logged {
            let duration_us = duration.as_micros() as u64;
            tracing::info!(target: "call", tool, duration_us, outcome);
        }
        self.gateway.metrics.count(self.server.as_ref(), outcome, duration);
        if let Some(span) = self.span.take() {
            let attributes = [
                ("gen_ai.tool.name", tool),
                ("user.name", user),
                ("mcpbay.server", server.unwrap_or_default()),
                ("mcpbay.outcome", outcome),
            ];
            span.end(attributes, self.outcome.is_failure());
        }
    }
}
