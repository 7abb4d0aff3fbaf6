//! Prometheus metrics. Every label comes from the config or from a fixed set, and never from a
//! caller or a server, so the number of series is bounded.

use std::{
    fmt::{self, Write},
    sync::Arc,
    time::Duration,
};

use prometheus_client::{
    encoding::{EncodeLabelValue, LabelValueEncoder, text},
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::{Registry, Unit},
};

/// The upper bounds of the duration histogram, in seconds.
const BUCKETS: [f64; 12] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0];

type Labels = ([(&'static str, Name); 1], [(&'static str, &'static str); 1]);

pub(crate) struct Metrics {
    calls: Family<Labels, Histogram, fn() -> Histogram>,
}

/// A server's name, shared so that counting a call allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Name(Option<Arc<str>>);

impl Default for Metrics {
    fn default() -> Self {
        Self { calls: Family::new_with_constructor(|| Histogram::new(BUCKETS)) }
    }
}

impl Metrics {
    pub(crate) const CONTENT_TYPE: &str =
        "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// Records a finished call. `server` is `None` if the call resolved to no server.
    pub(crate) fn count(
        &self,
        server: Option<&Arc<str>>,
        outcome: &'static str,
        duration: Duration,
    ) {
        let labels = ([("server", Name(server.cloned()))], [("outcome", outcome)]);
        self.calls.get_or_create(&labels).observe(duration.as_secs_f64());
    }

    /// Renders all metrics in the OpenMetrics format. `instances` gives the server and the state of
    /// each instance.
    pub(crate) fn render(
        &self,
        requests: usize,
        sessions: usize,
        instances: impl Iterator<Item = (Arc<str>, &'static str)>,
    ) -> String {
        let by_state = Family::<Labels, Gauge>::default();
        for (server, state) in instances {
            by_state.get_or_create(&([("server", Name(Some(server)))], [("state", state)])).inc();
        }
        let mut registry = Registry::with_prefix(env!("CARGO_PKG_NAME"));
        let help = "Tool calls, prompt gets and resource reads";
        registry.register_with_unit("call_duration", help, Unit::Seconds, self.calls.clone());
        registry.register("instances", "Children and remote sessions", by_state);
        registry.register("requests", "Requests in flight", ConstGauge::new(requests as i64));
        let sessions = ConstGauge::new(sessions as i64);
        registry.register("sessions", "Legacy sessions in memory", sessions);
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}

impl EncodeLabelValue for Name {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> fmt::Result {
        encoder.write_str(self.0.as_deref().unwrap_or_default())
    }
}
