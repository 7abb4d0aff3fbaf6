//! Prometheus metrics and OTLP traces.

mod metrics;
mod traces;

pub(crate) use self::{
    metrics::Metrics,
    traces::{CallSpan, Traces, trace_id},
};
