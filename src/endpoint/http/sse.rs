//! The HTTP+SSE transport of 2024-11-05: a GET opens the session, and carries all its replies.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, Uri},
    response::Response,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use super::{Endpoint, Refusal, body, respond, sessions};
use crate::{
    endpoint::dialogue,
    gateway::{Access, Outlet, Session},
    upstream::SessionId,
    wire::RpcError,
};

#[derive(Deserialize)]
pub(super) struct Address {
    #[serde(rename = "sessionId")]
    session: Option<String>,
}

/// Ends the session with its stream.
struct Open(Arc<Endpoint>, SessionId);

impl Drop for Open {
    fn drop(&mut self) {
        if let Some((_, (session, _))) = self.0.streams.remove(&self.1) {
            session.end();
        }
    }
}

pub(super) async fn open(
    State(endpoint): State<Arc<Endpoint>>,
    access: Access,
    uri: Uri,
) -> Response {
    let (id, outlet) = (Session::new_id(), Outlet::default());
    endpoint.streams.insert(id, (Session::open(&endpoint.gateway, id, access), outlet.clone()));
    let first =
        Bytes::from(format!("event: endpoint\ndata: {}?sessionId={:032x}\n\n", uri.path(), id.0));
    // Closing the queue, rather than the stream, lets the last replies out.
    let (closing, queue) = (endpoint.closing.clone(), outlet.queue.clone());
    let closer = tokio::spawn(async move {
        closing.cancelled().await;
        queue.close();
    });
    let guards = (Open(endpoint, id), AbortOnDropHandle::new(closer));
    respond::events(stream::iter([first]).chain(respond::queued(outlet, guards)))
}

pub(super) async fn post(
    State(endpoint): State<Arc<Endpoint>>,
    access: Access,
    Query(address): Query<Address>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Refusal> {
    let Some(id) = address.session else {
        let why = "This is the HTTP+SSE transport: GET it first. Streamable HTTP is at /mcp";
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, RpcError::invalid_request(why)));
    };
    let found = u128::from_str_radix(&id, 16)
        .ok()
        .and_then(|id| Some(endpoint.streams.get(&SessionId(id))?.clone()));
    let (session, outlet) =
        found.filter(|(session, _)| session.access == access).ok_or_else(sessions::unknown)?;
    let (frame, held) = body::read(&endpoint.gateway, &access, &headers, body).await?;
    // A client that reads nothing gets nothing more taken.
    outlet.queue.room().await;
    dialogue::take_on_stream(&session, frame, &outlet, held)?;
    Ok(StatusCode::ACCEPTED)
}
