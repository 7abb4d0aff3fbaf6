//! Accepts connections, applies their timeouts, and shuts down in stages.

use std::{future::ready, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{Method, Request},
    response::IntoResponse,
};
use futures_util::{FutureExt, TryFutureExt, future::Abortable};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
    service::TowerToHyperService,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    Endpoint,
    connections::{Connections, Registration},
    precheck,
};
use crate::quota::descriptors;

/// How long shutdown waits for the last responses to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on the request line and headers together. A token with many groups takes a quarter.
const MAX_HEAD_SIZE: usize = 64 * 1024;

pub(super) async fn serve(
    endpoint: &Arc<Endpoint>,
    listener: TcpListener,
    router: Router,
    drained: impl Future<Output = ()>,
) {
    let (graceful, connections) = (GracefulShutdown::new(), Connections::default());
    let gateway = &endpoint.gateway;
    // Connections are still accepted while calls drain, because a call may be waiting for the
    // client's response to a server request.
    let mut drained = pin!(drained);
    loop {
        let (stream, peer) = tokio::select! {
            () = &mut drained => break,
            accepted = listener.accept() => match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(250)).await;
                    continue;
                }
            },
        };
        let connection_timeout = gateway.config.get().http.connection_timeout.0;
        if let Err(error) = set_socket_options(&stream, connection_timeout) {
            tracing::debug!("cannot set a connection's options: {error}");
        }
        let (endpoint, router, watcher) = (endpoint.clone(), router.clone(), graceful.watcher());
        let tls = endpoint.socket.acceptor();
        let limit = descriptors::max_connections(gateway.pool.children());
        let (registration, abort) =
            connections.add(limit.min(gateway.config.get().http.connections));
        let connection =
            Connection { endpoint, router, watcher, peer, connection_timeout, registration };
        match tls {
            None => tokio::spawn(Abortable::new(connection.serve(stream), abort)),
            Some(tls) => tokio::spawn(Abortable::new(connection.serve_tls(tls, stream), abort)),
        };
    }
    drop(listener);
    endpoint.closing.cancel();
    let _ = timeout(FLUSH_TIMEOUT, graceful.shutdown()).await;
    // The process goes on when only a console has ended.
    connections.close_all();
}

struct Connection {
    endpoint: Arc<Endpoint>,
    router: Router,
    watcher: Watcher,
    peer: SocketAddr,
    connection_timeout: Duration,
    registration: Registration,
}

impl Connection {
    async fn serve_tls(self, tls: TlsAcceptor, stream: TcpStream) {
        let limit = self.connection_timeout.min(TLS_HANDSHAKE_TIMEOUT);
        match timeout(limit, tls.accept(stream)).await {
            Ok(Ok(stream)) => self.serve(stream).await,
            Ok(Err(error)) => tracing::debug!("no TLS with {}: {error}", self.peer),
            Err(_) => {}
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { endpoint, router, watcher, peer, connection_timeout, registration } = self;
        let (router, registration) = (TowerToHyperService::new(router), Arc::new(registration));
        let service = service_fn(move |mut request: Request<Incoming>| {
            let (origin, response) = match precheck::check(&endpoint, &request) {
                Err(rejection) => (None, ready(Ok(rejection.into_response())).left_future()),
                Ok(origin @ Some(_)) if request.method() == Method::OPTIONS => {
                    (origin, ready(Ok(precheck::preflight(request.headers()))).left_future())
                }
                Ok(origin) => {
                    request.extensions_mut().insert(peer);
                    request.extensions_mut().insert(registration.clone());
                    (origin, router.call(request).right_future())
                }
            };
            response.map_ok(|response| precheck::add_cors_headers(response, origin))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(connection_timeout)
            .max_buf_size(MAX_HEAD_SIZE);
        let _ = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await;
    }
}

/// Disables Nagle's algorithm, and makes the OS close the connection if the peer has disappeared
/// or has stopped reading.
fn set_socket_options(stream: &TcpStream, connection_timeout: Duration) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(connection_timeout))?;
    let idle = connection_timeout.max(Duration::from_secs(1));
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))
}
