//! Streamable HTTP: telling the eras apart, and the legacy era's sessions.

use axum::{
    extract::Request as HttpRequest,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};

use super::{
    Endpoint, Refusal,
    auth::{Admission, Pass},
    body, modern,
    respond::{self, Accepted},
    sessions::Visit,
};
use crate::{
    endpoint::dialogue,
    gateway::{Client, Outlet},
    wire::{Era, Frame, Message, Method, Revision, RpcError, headers},
};

pub(super) async fn post(admission: Admission, request: HttpRequest) -> Result<Response, Refusal> {
    let Admission { endpoint, pass, .. } = &admission;
    admission.oversee(take(endpoint, pass, request)).await
}

async fn take(endpoint: &Endpoint, pass: &Pass, request: HttpRequest) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let (gateway, headers) = (&endpoint.gateway, &parts.headers);
    let (frame, reservation) = body::read(gateway, &pass.access, headers, body).await?;
    let (frame, id, handshake) = match frame {
        Frame::Single(Message::Request(request)) => match Client::modern_meta(&request.params) {
            Some(meta) => {
                let (is_standing, access) = (request.method == Method::Listen, pass.access.clone());
                let response =
                    modern::serve(gateway, access, headers, (request, meta), reservation).await?;
                return Ok(if is_standing { Admission::standing(response) } else { response });
            }
            None => {
                let (id, handshake) = (
                    request.id.clone(),
                    (request.method == Method::Initialize)
                        .then(|| Client::of_handshake(&request.params)),
                );
                (Frame::Single(Message::Request(request)), Some(id), handshake)
            }
        },
        other => (other, None, None),
    };
    let about_request = |refusal: Refusal| refusal.of_request(id.as_ref());

    // A client may name its newest revision in the header of the handshake that falls back from it.
    if handshake.is_none() && stated_era(headers).map_err(about_request)? == Era::Modern {
        return match (frame, &id) {
            (Frame::Batch(_), _) => Err(dialogue::no_batches().into()),
            (_, Some(_)) => Err(about_request(Client::anonymous().into())),
            (_, None) => Ok(StatusCode::ACCEPTED.into_response()),
        };
    }
    let (visit, new_id) = match handshake {
        Some(client) => {
            let (visit, id) =
                endpoint.sessions.open(pass, client.map_err(|error| about_request(error.into()))?);
            (visit, Some(id))
        }
        None => (visit(endpoint, pass, headers).map_err(about_request)?, None),
    };

    let accepted = Accepted::by(headers);
    let outlet = accepted.outlet(reservation.share());
    let Some(work) = dialogue::take(&visit.session, frame, &outlet, &reservation)? else {
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let in_flight = (visit, gateway.calls.token());
    let work = work.inspect(|_| drop(in_flight)).boxed();
    let mut response = respond::to_request(work, outlet, accepted, Era::Legacy, reservation).await;
    response.headers_mut().extend(new_id.map(|id| (headers::SESSION_ID, id)));
    Ok(response)
}

/// The stream on which a legacy client hears what belongs to no call.
pub(super) async fn get(admission: Admission, headers: HeaderMap) -> Result<Response, Refusal> {
    let visit = legacy_visit(&admission, &headers)?;
    let outlet = Outlet::new(visit.session.share());
    visit.session.listen_on(outlet.clone());
    // Some clients do not count a stream as open until its first bytes.
    let chunks = stream::iter([Bytes::from_static(b":\n\n")]).chain(respond::queued(outlet, visit));
    let chunks = chunks.take_until(admission.endpoint.closing.clone().cancelled_owned());
    Ok(admission.limit(Admission::standing(respond::events(chunks))))
}

pub(super) async fn delete(
    admission: Admission,
    headers: HeaderMap,
) -> Result<StatusCode, Refusal> {
    admission.endpoint.sessions.end(&legacy_visit(&admission, &headers)?.key);
    Ok(StatusCode::OK)
}

fn legacy_visit(admission: &Admission, headers: &HeaderMap) -> Result<Visit, Refusal> {
    if stated_era(headers)? == Era::Modern || !headers.contains_key(headers::SESSION_ID) {
        let why =
            "Only POST is served here outside a legacy session. The HTTP+SSE transport is at /sse";
        return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, RpcError::invalid_request(why)));
    }
    visit(&admission.endpoint, &admission.pass, headers)
}

fn visit(endpoint: &Endpoint, pass: &Pass, headers: &HeaderMap) -> Result<Visit, Refusal> {
    let id = headers.get(headers::SESSION_ID);
    let id = id.ok_or_else(|| {
        RpcError::invalid_request("Send `initialize` first, and then its Mcp-Session-Id")
    })?;
    endpoint.sessions.visit(pass, id.as_bytes())
}

fn stated_era(headers: &HeaderMap) -> Result<Era, Refusal> {
    let Some(version) = headers::sole(headers, &headers::VERSION)? else { return Ok(Era::Legacy) };
    Ok(Revision::parse(version).ok_or_else(|| Client::unsupported(version))?.era())
}
