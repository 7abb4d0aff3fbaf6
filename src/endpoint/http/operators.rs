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

/// The guard answers for it while the gateway drains. A server that is down does not count, since
/// the others still work.
pub(super) async fn readiness(State(endpoint): State<Arc<Endpoint>>) -> (StatusCode, &'static str) {
    if endpoint.gateway.journal.is_writable() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the audit log cannot be written\n")
    }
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
