//! What operators see of a call: a log line, a metric and a span, however it ends.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Caller, Gateway};
use crate::{audit::Outcome, telemetry::CallSpan, wire::Method};

pub(super) struct Observed<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    method: &'a Method,
    subject: &'a str,
    span: Option<CallSpan>,
    pub began: Instant,
    pub server: Option<Arc<str>>,
    pub outcome: Outcome,
}

impl Gateway {
    pub(super) fn observe<'a>(
        &'a self,
        caller: &'a Caller,
        method: &'a Method,
        subject: &'a str,
        span: Option<CallSpan>,
    ) -> Observed<'a> {
        Observed {
            gateway: self,
            caller,
            method,
            subject,
            span,
            began: Instant::now(),
            server: None,
            outcome: Outcome::Cancelled,
        }
    }

    pub fn metrics_page(&self) -> String {
        let instances = self.catalog.pool.instances().into_iter();
        let states =
            instances.map(|instance| (instance.backend.name.clone(), instance.health().state));
        self.metrics.render(self.calls.len(), self.sessions.len(), states)
    }
}

impl Drop for Observed<'_> {
    fn drop(&mut self) {
        let (duration, outcome) = (self.began.elapsed(), self.outcome.as_str());
        let (user, server) = (&*self.caller.access.user.name, self.server.as_deref());
        let tool = &*self.gateway.journal.redact_subject(user, self.method, server, self.subject);
        tracing::info!(target: "call", tool, duration_us = duration.as_micros() as u64, outcome);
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
