//! The HTTP endpoint: `/mcp` for Streamable HTTP in both eras, and `/sse` for HTTP+SSE.

mod authorized;
mod body;
mod challenge;
mod connections;
mod listener;
mod modern;
mod monitoring;
mod precheck;
mod rejection;
mod response;
mod sessions;
mod socket;
mod sse;
mod streamable;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    routing::{get, post},
};
use dashmap::DashMap;
use futures_util::FutureExt;
use tokio::{net::TcpListener, time::sleep};
use tokio_util::sync::CancellationToken;

use self::rejection::{HttpResult, Rejection};
pub(crate) use self::socket::Socket;
use crate::{
    endpoint::auth::Authenticator,
    gateway::{ClientSink, Gateway, Session},
    identity::SessionId,
};

/// A replica that is stopping rejects calls for at least this long, so that the load balancer has
/// stopped using it before the socket closes. If the socket closed during a request, the balancer
/// could not know whether that request had run.
const MIN_REPLICA_DRAIN: Duration = Duration::from_secs(1);
const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The state that all HTTP handlers share.
struct Endpoint {
    gateway: Arc<Gateway>,
    socket: Socket,
    auth: Arc<Authenticator>,
    /// The profile that was named on the command line. If it is set, no other profile is served.
    profile: Option<Arc<str>>,
    sessions: sessions::Sessions,
    /// The sessions of the HTTP+SSE transport, each with its one stream.
    streams: DashMap<SessionId, (Arc<Session>, ClientSink)>,
    /// Cancelled when draining is over, to end the streams that are still open.
    closing: CancellationToken,
}

/// Serves until `stop` resolves, and then until the calls in flight have finished or `http.drain`
/// has passed. `routes` receives the endpoint's router, and returns the router to serve.
pub(crate) async fn serve(
    gateway: &Arc<Gateway>,
    (socket, listener): (Socket, TcpListener),
    profile: Option<&str>,
    routes: impl FnOnce(Router, Arc<Authenticator>) -> Router,
    stop: impl Future<Output = ()>,
) {
    let endpoint = Endpoint::new(gateway, socket, profile);
    let mcp = post(streamable::post).get(streamable::get).delete(streamable::delete);
    let sse = get(sse::open).post(sse::post);
    let router = Router::new()
        .route("/mcp", mcp.clone())
        .route("/mcp/", mcp.clone())
        .route("/mcp/{profile}", mcp)
        .route("/sse", sse.clone())
        .route("/sse/{profile}", sse)
        .route(monitoring::HEALTH_PATH, get(monitoring::health))
        .route("/readyz", get(monitoring::readiness))
        .route("/metrics", get(monitoring::metrics))
        .route(METADATA_PATH, get(challenge::metadata))
        .route(&format!("{METADATA_PATH}/{{*path}}"), get(challenge::metadata))
        .with_state(endpoint.clone());
    let router = routes(router, endpoint.auth.clone());
    tokio::select! {
        () = listener::serve(&endpoint, listener, router, stop.then(|()| drain(gateway))) => {}
        () = endpoint.sessions.expire_idle() => {}
        () = endpoint.apply_reloads() => {}
    }
    endpoint.sessions.end_all();
}

/// Serves only `routes`, and no MCP, until `stop` resolves. The gateway is not drained then.
pub(crate) async fn serve_only(
    gateway: &Arc<Gateway>,
    (socket, listener): (Socket, TcpListener),
    routes: impl FnOnce(Arc<Authenticator>) -> Router,
    stop: impl Future<Output = ()>,
) {
    let endpoint = Endpoint::new(gateway, socket, None);
    listener::serve(&endpoint, listener, routes(endpoint.auth.clone()), stop).await;
}

/// Waits until the calls in flight have finished, or `http.drain` has passed.
async fn drain(gateway: &Gateway) {
    let max_drain = gateway.config.get().http.drain.0;
    let min_drain = if gateway.state.is_replica() { MIN_REPLICA_DRAIN } else { Duration::ZERO };
    tokio::join!(gateway.drain(max_drain), sleep(min_drain));
}

impl Endpoint {
    fn new(gateway: &Arc<Gateway>, socket: Socket, profile: Option<&str>) -> Arc<Self> {
        let requires_auth = !socket.is_loopback() || gateway.config.get().requires_auth();
        Arc::new(Self {
            gateway: gateway.clone(),
            socket,
            auth: Arc::new(Authenticator::new(requires_auth)),
            profile: profile.map(Arc::from),
            sessions: sessions::Sessions::new(gateway),
            streams: DashMap::new(),
            closing: CancellationToken::new(),
        })
    }

    /// After each reload, reads the certificate again, and ends the sessions and server instances
    /// of users who have lost access. Requests and streams check their own access.
    async fn apply_reloads(&self) {
        let mut reloads = self.gateway.config.subscribe();
        while reloads.changed().await.is_ok() {
            let config = self.gateway.config.get().clone();
            self.socket.reload_certificate(&config);
            self.sessions.end_where(|grant| grant.revalidate(self).is_err());
            self.gateway.retain_users(self.auth.access_filter(&config));
        }
    }
}
