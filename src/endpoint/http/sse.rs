//! The HTTP+SSE transport of 2024-11-05: a GET opens the session, and carries all its replies.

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

use super::{Endpoint, Refusal, auth::Admission, body, respond, sessions};
use crate::{
    endpoint::dialogue,
    gateway::{Outlet, Session},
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

pub(super) async fn open(admission: Admission, uri: Uri) -> Response {
    let (endpoint, access) = (admission.endpoint.clone(), admission.pass.access.clone());
    let id = Session::new_id();
    let session = Session::open(&endpoint.gateway, id, access);
    let outlet = Outlet::new(session.share());
    endpoint.streams.insert(id, (session, outlet.clone()));
    let config = endpoint.gateway.catalog.config();
    let path = [config.http.public_url.as_ref().map_or("", |url| url.path()), uri.path()].concat();
    let first = Bytes::from(format!("event: endpoint\ndata: {path}?sessionId={:032x}\n\n", id.0));
    // Closing the queue, rather than the stream, lets the last replies out.
    let (closing, queue) = (endpoint.closing.clone(), outlet.queue.clone());
    let closer = tokio::spawn(async move {
        closing.cancelled().await;
        queue.close();
    });
    let guards = (Open(endpoint, id), AbortOnDropHandle::new(closer));
    let chunks = stream::iter([first]).chain(respond::queued(outlet, guards));
    admission.limit(Admission::standing(respond::events(chunks)))
}

pub(super) async fn post(
    admission: Admission,
    Query(address): Query<Address>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let (endpoint, access) = (&admission.endpoint, &admission.pass.access);
    let Some(id) = address.session else {
        let why = "This is the HTTP+SSE transport: GET it first. Streamable HTTP is at /mcp";
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, RpcError::invalid_request(why)));
    };
    let found = u128::from_str_radix(&id, 16)
        .ok()
        .and_then(|id| Some(endpoint.streams.get(&SessionId(id))?.clone()));
    let (session, outlet) =
        found.filter(|(session, _)| session.access == *access).ok_or_else(sessions::unknown)?;
    let taking = async {
        let (frame, reservation) = body::read(&endpoint.gateway, access, &headers, body).await?;
        // A client that reads nothing gets nothing more taken.
        outlet.queue.room().await;
        dialogue::take_on_stream(
            &session,
            frame,
            &outlet,
            reservation,
            dialogue::on_worker_if_large,
        )?;
        Ok(StatusCode::ACCEPTED.into_response())
    };
    admission.oversee(taking).await
}
