//! Reading a POST within the limits.

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::Refusal;
use crate::{
    gateway::{Access, Gateway, Held},
    wire::{Frame, Message, RpcError},
};

/// How long the rest of a refused body is discarded, so that its sender gets to read the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// The frame, and the share of its user's quota that it takes up.
pub(super) async fn read(
    gateway: &Gateway,
    access: &Access,
    headers: &HeaderMap,
    mut body: Body,
) -> Result<(Frame, Held), Refusal> {
    // A web page can post any other type without asking the browser's leave.
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type
        .is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
    {
        let error = RpcError::invalid_request("The Content-Type must be application/json");
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    let mut held = gateway.quota.bytes(&access.user);
    let bytes = collect(gateway, &mut held, &mut body).await.inspect_err(|_| {
        let mut rest = std::mem::take(&mut body);
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = rest.frame().await {} }));
    })?;
    let frame = Frame::parse(&bytes, gateway.catalog.config().limits.nesting)?;
    match &frame {
        Frame::Single(Message::Request(request)) if gateway.draining.is_cancelled() => {
            Err(Refusal::stopping().of_request(Some(&request.id)))
        }
        _ => Ok((frame, held)),
    }
}

async fn collect(gateway: &Gateway, held: &mut Held, body: &mut Body) -> Result<Bytes, Refusal> {
    let mut admitted = 0;
    let mut admit = |size: usize| {
        let limits = &gateway.catalog.config().limits;
        if size as u64 > limits.message.as_u64() {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                RpcError::too_large(limits.message),
            ));
        }
        let more = size.saturating_sub(admitted);
        admitted += more;
        held.add_bytes(more, limits)
            .map_err(|error| Refusal::new(StatusCode::TOO_MANY_REQUESTS, error))
    };
    let announced = body.size_hint().exact().map(|size| size as usize);
    admit(announced.unwrap_or(0))?;

    let patience = gateway.catalog.config().http.connection_timeout.0;
    let unfinished = || {
        Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            RpcError::invalid_request("The body did not arrive whole"),
        )
    };
    let mut whole = BytesMut::new();
    while let Some(frame) = timeout(patience, body.frame()).await.map_err(|_| unfinished())? {
        let Ok(chunk) = frame.map_err(|_| unfinished())?.into_data() else { continue };
        if announced == Some(chunk.len()) {
            return Ok(chunk);
        }
        admit(whole.len() + chunk.len())?;
        whole.reserve(announced.unwrap_or(0).saturating_sub(whole.len()));
        whole.extend_from_slice(&chunk);
    }
    Ok(whole.freeze())
}
