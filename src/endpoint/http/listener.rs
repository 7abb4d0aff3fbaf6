//! Accepting connections, expiring them, and stopping in stages.

use std::{future::ready, pin::pin, sync::Arc, time::Duration};

use axum::{Router, response::IntoResponse};
use futures_util::FutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use super::{Endpoint, guard};

/// For the last bytes of the last replies.
const FLUSH: Duration = Duration::from_secs(1);

pub(super) async fn serve(
    endpoint: &Arc<Endpoint>,
    listener: TcpListener,
    router: Router,
    stop: impl Future<Output = ()>,
) {
    let connections = GracefulShutdown::new();
    let gateway = &endpoint.gateway;
    // Connections are still accepted while calls drain, since a call may wait for an answer.
    let mut drained = pin!(async {
        stop.await;
        let deadline = gateway.catalog.config().http.drain.0;
        gateway.drain(deadline).await;
    });
    loop {
        let stream = tokio::select! {
            () = &mut drained => break,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => stream,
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
        let (endpoint, router) = (endpoint.clone(), TowerToHyperService::new(router.clone()));
        let service = service_fn(move |request| match guard::check(&endpoint, &request) {
            Ok(()) => router.call(request).left_future(),
            Err(refusal) => ready(Ok(refusal.into_response())).right_future(),
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(patience);
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
    }
    drop(listener);
    endpoint.closing.cancel();
    let _ = timeout(FLUSH, connections.shutdown()).await;
}

/// Has the OS drop a peer that has vanished, or that has stopped taking what is sent to it.
fn tune(stream: &TcpStream, patience: Duration) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(patience))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(patience.max(Duration::from_secs(1))))
}
