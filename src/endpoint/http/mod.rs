//! The HTTP endpoint: `/mcp` for Streamable HTTP in both eras, and `/sse` for HTTP+SSE.

mod body;
mod guard;
mod listener;
mod modern;
mod refusal;
mod respond;
mod sessions;
mod sse;
mod streamable;

use std::sync::Arc;

use axum::{
    Router,
    extract::{FromRequestParts, Path},
    http::{StatusCode, request::Parts},
    routing::{get, post},
};
use dashmap::DashMap;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::{refusal::Refusal, sessions::Sessions};
use crate::{
    gateway::{Access, Gateway, Outlet, Session},
    upstream::SessionId,
    wire::RpcError,
};

struct Endpoint {
    gateway: Arc<Gateway>,
    /// Given on the command line. It is then the only profile that is served.
    profile: Option<String>,
    sessions: Sessions,
    /// The sessions of the HTTP+SSE transport, each with its one stream.
    streams: DashMap<SessionId, (Arc<Session>, Outlet)>,
    /// Set once calls have had their time to finish. It ends the streams that are still open.
    closing: CancellationToken,
}

/// Serves until `stop` resolves, and then until calls in flight have finished or `drain` is up.
pub async fn serve(
    gateway: &Arc<Gateway>,
    listener: TcpListener,
    profile: Option<String>,
    stop: impl Future<Output = ()>,
) {
    let closing = CancellationToken::new();
    let endpoint = Arc::new(Endpoint {
        gateway: gateway.clone(),
        profile,
        sessions: Sessions::new(gateway),
        streams: DashMap::new(),
        closing,
    });
    let mcp = post(streamable::post).get(streamable::get).delete(streamable::delete);
    let sse = get(sse::open).post(sse::post);
    let router = Router::new()
        .route("/mcp", mcp.clone())
        .route("/mcp/", mcp.clone())
        .route("/mcp/{profile}", mcp)
        .route("/sse", sse.clone())
        .route("/sse/{profile}", sse)
        .with_state(endpoint.clone());
    tokio::select! {
        () = listener::serve(&endpoint, listener, router, stop) => {}
        () = endpoint.sessions.expire() => {}
    }
    endpoint.sessions.end_all();
}

impl FromRequestParts<Arc<Endpoint>> for Access {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        endpoint: &Arc<Endpoint>,
    ) -> Result<Self, Refusal> {
        let unknown = || {
            Refusal::new(
                StatusCode::NOT_FOUND,
                RpcError::invalid_request("No such profile is served here"),
            )
        };
        let asked = Option::<Path<String>>::from_request_parts(parts, endpoint)
            .await
            .map_err(|_| unknown())?;
        let profile = match (&endpoint.profile, &asked) {
            (Some(only), Some(Path(asked))) if only != asked => return Err(unknown()),
            (only, asked) => only.as_deref().or(asked.as_ref().map(|asked| asked.as_str())),
        };
        endpoint.gateway.catalog.config().profile(profile).map_err(|_| unknown())?;
        Ok(Self::local(profile))
    }
}
