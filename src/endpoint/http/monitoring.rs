//! The health, readiness and metrics routes, for load balancers and monitoring systems.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};

use super::{Endpoint, authorized::Authorized};
use crate::telemetry::Metrics;

pub(super) const HEALTH_PATH: &str = "/healthz";

pub(super) async fn health() -> &'static str {
    "ok\n"
}

/// Reports whether calls can be served, and a hash of the config in force.
///
/// A server or the store being down does not count, because everything else still works. While the
/// gateway drains, [`precheck`](super::precheck) rejects the request before it gets here.
pub(super) async fn readiness(State(endpoint): State<Arc<Endpoint>>) -> (StatusCode, String) {
    let gateway = &endpoint.gateway;
    let (status, summary) = if gateway.journal.is_writable() {
        (StatusCode::OK, "ready")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be written")
    };
    // Anyone may request this. Without a key, the hash would let them test guesses at a secret in
    // the file.
    let key = gateway.state.key("mcpbay config hash");
    let hash = blake3::keyed_hash(&key, gateway.config.get().source.text.as_bytes());
    (status, format!("{summary}\nconfig {}\n", &hash.to_hex()[..16]))
}

/// Serves the Prometheus metrics. They name every server, so only administrators may read them.
pub(super) async fn metrics(Authorized { grant, endpoint, .. }: Authorized) -> impl IntoResponse {
    if !grant.access.user.is_admin {
        return Err((StatusCode::FORBIDDEN, "Metrics are for users with admin = true\n"));
    }
    Ok(([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], endpoint.gateway.metrics_page()))
}
