//! The Streamable HTTP transport. This file finds a request's era, and serves the legacy era.

use axum::{
    extract::Request as HttpRequest,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};

use super::{
    HttpResult, Rejection,
    authorized::Authorized,
    body, modern,
    response::{self, Accepted},
    sessions::SessionHandle,
};
use crate::{
    endpoint::dispatch::{self, Dispatcher},
    gateway::{Client, ClientSink},
    wire::{Era, Frame, Message, Method, Revision, RpcError, headers},
};

pub(super) async fn post(authorized: Authorized, request: HttpRequest) -> HttpResult {
    authorized.until_revoked(handle_post(&authorized, request)).await
}

async fn handle_post(authorized: &Authorized, request: HttpRequest) -> HttpResult {
    let Authorized { endpoint, grant, .. } = authorized;
    let (parts, body) = request.into_parts();
    let (gateway, headers) = (&endpoint.gateway, &parts.headers);
    let (frame, reservation) = body::read(gateway, &grant.access, headers, body).await?;
    let (frame, id, handshake) = match frame {
        Frame::Single(Message::Request(request)) => match Client::modern_meta(&request.params) {
            Some(meta) => {
                let is_long_lived = request.method == Method::Listen;
                let access = grant.access.clone();
                let response =
                    modern::serve(gateway, access, headers, (request, meta), reservation).await?;
                return Ok(if is_long_lived { Authorized::long_lived(response) } else { response });
            }
            None => {
                let (id, is_handshake) = (request.id.clone(), request.method == Method::Initialize);
                let handshake = is_handshake.then(|| Client::from_initialize(&request.params));
                (Frame::Single(Message::Request(request)), Some(id), handshake)
            }
        },
        other => (other, None, None),
    };
    let with_id = |rejection: Rejection| rejection.with_id(id.as_ref());

    // The header is ignored for `initialize`, because a client that falls back to the legacy era
    // may still name its newest revision there.
    if handshake.is_none() && era_in_header(headers).map_err(with_id)? == Era::Modern {
        return match (frame, &id) {
            (Frame::Batch(_), _) => Err(dispatch::unsupported_batch().into()),
            (_, Some(_)) => Err(with_id(Client::missing_handshake().into())),
            (_, None) => Ok(StatusCode::ACCEPTED.into_response()),
        };
    }
    let (handle, new_id) = match handshake {
        Some(client) => {
            let client = client.map_err(|error| with_id(error.into()))?;
            let (handle, id) = endpoint.sessions.open(grant, client);
            (handle, Some(id))
        }
        None => (find_session(authorized, headers).map_err(with_id)?, None),
    };

    let accepted = Accepted::from_headers(headers);
    let sink = accepted.sink(reservation.share());
    let dispatcher =
        Dispatcher { gateway, session: &handle.session, sink: &sink, reservation: &reservation };
    let Some(work) = dispatcher.handle_frame(frame)? else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let in_flight = (handle, gateway.requests.token());
    let work = work.inspect(|_| drop(in_flight)).boxed();
    let mut response = response::for_request(work, sink, accepted, Era::Legacy, reservation).await;
    response.headers_mut().extend(new_id.map(|id| (headers::SESSION_ID, id)));
    Ok(response)
}

/// Opens the stream on which a legacy client receives the messages that belong to no request.
pub(super) async fn get(authorized: Authorized, headers: HeaderMap) -> HttpResult {
    let handle = legacy_session(&authorized, &headers)?;
    let sink = ClientSink::new(handle.session.share());
    handle.session.listen_on(sink.clone());
    // Some clients do not count a stream as open until its first bytes.
    let chunks =
        stream::iter([Bytes::from_static(b":\n\n")]).chain(response::queue_events(sink, handle));
    let chunks = chunks.take_until(authorized.endpoint.closing.clone().cancelled_owned());
    Ok(authorized.end_stream_with_access(Authorized::long_lived(response::events(chunks))))
}

pub(super) async fn delete(authorized: Authorized, headers: HeaderMap) -> HttpResult<StatusCode> {
    authorized.endpoint.sessions.end(&legacy_session(&authorized, &headers)?.key);
    Ok(StatusCode::OK)
}

/// Finds the session for a GET or a DELETE, which exist only in the legacy era.
fn legacy_session(authorized: &Authorized, headers: &HeaderMap) -> HttpResult<SessionHandle> {
    if era_in_header(headers)? == Era::Modern || !headers.contains_key(headers::SESSION_ID) {
        let reason =
            "Only POST is served here outside a legacy session. The HTTP+SSE transport is at /sse";
        return Err(Rejection::invalid(StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    find_session(authorized, headers)
}

fn find_session(authorized: &Authorized, headers: &HeaderMap) -> HttpResult<SessionHandle> {
    let no_id =
        || RpcError::invalid_request("Send `initialize` first, and then its Mcp-Session-Id");
    let id = headers.get(headers::SESSION_ID).ok_or_else(no_id)?;
    authorized.endpoint.sessions.get(&authorized.grant, id.as_bytes())
}

/// Returns the era of the `MCP-Protocol-Version` header, or the legacy era if there is no header.
fn era_in_header(headers: &HeaderMap) -> HttpResult<Era> {
    let Some(version) = headers::single_value(headers, &headers::VERSION)? else {
        return Ok(Era::Legacy);
    };
    Ok(Revision::parse(version).ok_or_else(|| Client::unsupported(version))?.era())
}
