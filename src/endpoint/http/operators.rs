//! What a load balancer and a monitoring system ask.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use super::{Endpoint, auth::Admission};
use crate::telemetry::Metrics;

pub(super) const HEALTH: &str = "/healthz";

pub(super) async fn health() -> &'static str {
    "ok\n"
}

/// The guard answers for it while the gateway drains. Neither a server nor the store counts if it
/// is down, since the rest still works.
pub(super) async fn readiness(State(endpoint): State<Arc<Endpoint>>) -> (StatusCode, String) {
    let gateway = &endpoint.gateway;
    let (status, verdict) = if gateway.journal.is_writable() {
        (StatusCode::OK, "ready")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be written")
    };
    // Keyed, since anyone may ask, and could otherwise test guesses at a secret in the file.
    let key = gateway.state.key("mcpbay config hash");
    let hash = blake3::keyed_hash(&key, gateway.catalog.config().source.text.as_bytes());
    (status, format!("{verdict}\nconfig {}\n", &hash.to_hex()[..16]))
}

/// They name every server, so on a team they are for administrators.
pub(super) async fn metrics(Admission { pass, endpoint, .. }: Admission) -> Response {
    if !pass.access.user.is_admin {
        return (StatusCode::FORBIDDEN, "Metrics are for users with admin = true\n")
            .into_response();
    }
    ([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], endpoint.gateway.metrics_page())
        .into_response()
}
