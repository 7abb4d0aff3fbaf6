//! The HTTP+SSE transport of 2024-11-05: a GET opens the session and streams all its replies.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::Query,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::{Endpoint, HttpResult, Rejection, authorized::Authorized, body, response, sessions};
use crate::{
    endpoint::dispatch::{self, Dispatcher},
    gateway::ClientSink,
    identity::SessionId,
};

#[derive(Deserialize)]
pub(super) struct SessionQuery {
    #[serde(rename = "sessionId")]
    session: Option<String>,
}

/// Ends a session when its stream is dropped.
struct EndOnDrop(Arc<Endpoint>, SessionId);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        if let Some((_, (session, _))) = self.0.streams.remove(&self.1) {
            session.end();
        }
    }
}

pub(super) async fn open(authorized: Authorized, uri: Uri) -> Response {
    let (endpoint, access) = (authorized.endpoint.clone(), authorized.grant.access.clone());
    let id = SessionId::random();
    let session = endpoint.gateway.sessions.open(id, access);
    let sink = ClientSink::new(session.share());
    endpoint.streams.insert(id, (session, sink.clone()));
    let config = endpoint.gateway.config.get();
    let path = [config.http.public_url.as_ref().map_or("", |url| url.path()), uri.path()].concat();
    let endpoint_event =
        Bytes::from(format!("event: endpoint\ndata: {path}?sessionId={:032x}\n\n", id.0));
    // Shutdown closes the queue and not the stream, so that the last replies are still sent.
    let (closing, queue) = (endpoint.closing.clone(), sink.queue.clone());
    let closer = tokio::spawn(async move {
        closing.cancelled().await;
        queue.close();
    });
    let guards = (EndOnDrop(endpoint, id), AbortOnDropHandle::new(closer));
    let chunks = stream::iter([endpoint_event]).chain(response::queue_events(sink, guards));
    authorized.end_stream_with_access(Authorized::long_lived(response::events(chunks)))
}

pub(super) async fn post(
    authorized: Authorized,
    Query(query): Query<SessionQuery>,
    headers: HeaderMap,
    body: Body,
) -> HttpResult {
    let (endpoint, access) = (&authorized.endpoint, &authorized.grant.access);
    let Some(id) = query.session else {
        let reason = "This is the HTTP+SSE transport: GET it first. Streamable HTTP is at /mcp";
        return Err(Rejection::invalid(StatusCode::METHOD_NOT_ALLOWED, reason));
    };
    let id = u128::from_str_radix(&id, 16).map_err(|_| sessions::not_found())?;
    let found = endpoint.streams.get(&SessionId(id)).map(|entry| entry.clone());
    let (session, sink) =
        found.filter(|(session, _)| session.access == *access).ok_or_else(sessions::not_found)?;
    let handling = async {
        let (frame, reservation) = body::read(&endpoint.gateway, access, &headers, body).await?;
        // Backpressure: handle no more messages while the client does not read its stream.
        sink.queue.wait_for_space().await;
        let (gateway, session, sink) = (&endpoint.gateway, &session, &sink);
        let dispatcher = Dispatcher { gateway, session, sink, reservation: &reservation };
        dispatcher.handle_on_stream(frame, dispatch::offload_if_large)?;
        Ok(StatusCode::ACCEPTED.into_response())
    };
    authorized.until_revoked(handling).await
}
