//! Accepting connections, expiring them, and stopping in stages.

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

use super::{
    Endpoint,
    connections::{Connections, Registration},
    guard,
};
use crate::quota::descriptors;

/// For the last bytes of the last replies.
const FLUSH: Duration = Duration::from_secs(1);
/// A replica refuses calls for this long at least, so that the balancer has turned away by the time
/// the socket closes. A request that met the close itself could not be told from one that ran.
const NOTICE: Duration = Duration::from_secs(1);
const HANDSHAKE: Duration = Duration::from_secs(10);
/// The request line and headers together. A token with many groups takes a quarter of this.
const LARGEST_HEAD: usize = 64 * 1024;

pub(super) async fn serve(
    endpoint: &Arc<Endpoint>,
    listener: TcpListener,
    router: Router,
    stop: impl Future<Output = ()>,
) {
    let (connections, open) = (GracefulShutdown::new(), Connections::default());
    let gateway = &endpoint.gateway;
    // Connections are still accepted while calls drain, since a call may wait for an answer.
    let mut drained = pin!(async {
        stop.await;
        let deadline = gateway.catalog.config().http.drain.0;
        let notice = if gateway.state.is_replica() { NOTICE } else { Duration::ZERO };
        tokio::join!(gateway.drain(deadline), sleep(notice));
    });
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
        let patience = gateway.catalog.config().http.connection_timeout.0;
        if let Err(error) = tune(&stream, patience) {
            tracing::debug!("cannot set a connection's options: {error}");
        }
        let (endpoint, router, watcher) = (endpoint.clone(), router.clone(), connections.watcher());
        let tls = endpoint.socket.acceptor();
        let most = descriptors::most_connections(gateway.catalog.pool.children());
        let (registration, closed) = open.add(most.min(gateway.catalog.config().http.connections));
        let connection = Connection { endpoint, router, watcher, peer, patience, registration };
        match tls {
            None => tokio::spawn(Abortable::new(connection.serve(stream), closed)),
            Some(tls) => {
                let serving = async move {
                    match timeout(patience.min(HANDSHAKE), tls.accept(stream)).await {
                        Ok(Ok(stream)) => connection.serve(stream).await,
                        Ok(Err(error)) => tracing::debug!("no TLS with {peer}: {error}"),
                        Err(_) => {}
                    }
                };
                tokio::spawn(Abortable::new(serving, closed))
            }
        };
    }
    drop(listener);
    endpoint.closing.cancel();
    let _ = timeout(FLUSH, connections.shutdown()).await;
}

struct Connection {
    endpoint: Arc<Endpoint>,
    router: Router,
    watcher: Watcher,
    peer: SocketAddr,
    patience: Duration,
    registration: Registration,
}

impl Connection {
    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { endpoint, router, watcher, peer, patience, registration } = self;
        let (router, registration) = (TowerToHyperService::new(router), Arc::new(registration));
        let service = service_fn(move |mut request: Request<Incoming>| {
            let (origin, response) = match guard::check(&endpoint, &request) {
                Err(refusal) => (None, ready(Ok(refusal.into_response())).left_future()),
                Ok(origin @ Some(_)) if request.method() == Method::OPTIONS => {
                    (origin, ready(Ok(guard::preflight(request.headers()))).left_future())
                }
                Ok(origin) => {
                    request.extensions_mut().insert(peer);
                    request.extensions_mut().insert(registration.clone());
                    (origin, router.call(request).right_future())
                }
            };
            response.map_ok(|response| guard::share(response, origin))
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(LARGEST_HEAD);
        let _ = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await;
    }
}

/// Has the OS drop a peer that has vanished, or that has stopped taking what is sent to it.
fn tune(stream: &TcpStream, patience: Duration) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(patience))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(patience.max(Duration::from_secs(1))))
}
