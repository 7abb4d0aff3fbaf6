//! The HTTP endpoint: `/mcp` for Streamable HTTP in both eras, and `/sse` for HTTP+SSE.

pub mod auth;
mod body;
mod connections;
mod guard;
mod listener;
mod modern;
mod operators;
mod refusal;
mod respond;
mod sessions;
mod socket;
mod sse;
mod streamable;

use std::sync::Arc;

use axum::{
    Router,
    routing::{get, post},
};
use dashmap::DashMap;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::socket::Socket;
use self::{auth::Authenticator, refusal::Refusal, sessions::Sessions};
use crate::{
    gateway::{Gateway, Outlet, Session},
    upstream::SessionId,
};

const METADATA: &str = "/.well-known/oauth-protected-resource";

struct Endpoint {
    gateway: Arc<Gateway>,
    socket: Socket,
    auth: Arc<Authenticator>,
    /// Given on the command line. It is then the only profile that is served.
    profile: Option<Arc<str>>,
    sessions: Sessions,
    /// The sessions of the HTTP+SSE transport, each with its one stream.
    streams: DashMap<SessionId, (Arc<Session>, Outlet)>,
    /// Set once calls have had their time to finish. It ends the streams that are still open.
    closing: CancellationToken,
}

/// Serves until `stop` resolves, and then until calls in flight have finished or `drain` is up.
/// What it serves is what `routes` makes of the endpoint's own.
pub async fn serve(
    gateway: &Arc<Gateway>,
    (socket, listener): (Socket, TcpListener),
    profile: Option<&str>,
    routes: impl FnOnce(Router, Arc<Authenticator>) -> Router,
    stop: impl Future<Output = ()>,
) {
    let closing = CancellationToken::new();
    let is_locked = !socket.is_loopback() || gateway.catalog.config().requires_auth();
    let endpoint = Arc::new(Endpoint {
        gateway: gateway.clone(),
        socket,
        auth: Arc::new(Authenticator::new(is_locked)),
        profile: profile.map(Arc::from),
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
        .route(operators::HEALTH, get(operators::health))
        .route("/readyz", get(operators::readiness))
        .route("/metrics", get(operators::metrics))
        .route(METADATA, get(auth::metadata))
        .route(&format!("{METADATA}/{{*path}}"), get(auth::metadata))
        .with_state(endpoint.clone());
    let router = routes(router, endpoint.auth.clone());
    tokio::select! {
        () = listener::serve(&endpoint, listener, router, stop) => {}
        () = endpoint.sessions.expire() => {}
        () = endpoint.follow_reloads() => {}
    }
    endpoint.sessions.end_all();
}

impl Endpoint {
    /// Requests and streams review themselves. This sees to what outlasts them.
    async fn follow_reloads(&self) {
        let mut reloads = self.gateway.reloads.subscribe();
        while reloads.changed().await.is_ok() {
            let config = self.gateway.catalog.config().clone();
            self.socket.renew(&config);
            self.sessions.end_those(|pass| pass.review(self).is_err());
            self.gateway.dismiss(self.auth.roll(&config));
        }
    }
}
