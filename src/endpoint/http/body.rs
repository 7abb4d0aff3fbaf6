//! Reading a POST within the limits.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use super::Refusal;
use crate::{
    clock::Deadline,
    endpoint::dialogue,
    gateway::{Access, Gateway},
    quota::{OverQuota, Reservation},
    wire::{Frame, Message, RpcError},
};

/// How long the rest of a refused body is discarded, so that its sender gets to read the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// In bytes a second. A body has `http.connection_timeout`, and more for as long as it keeps this up.
const SLOWEST_UPLOAD: u32 = 16 * 1024;

/// The frame, and the part of its user's quota that it takes up.
pub(super) async fn read(
    gateway: &Gateway,
    access: &Access,
    headers: &HeaderMap,
    mut body: Body,
) -> Result<(Frame, Arc<Reservation>), Refusal> {
    // A web page can post any other type without asking the browser's leave.
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type
        .is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
    {
        let error = RpcError::invalid_request("The Content-Type must be application/json");
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
    }
    let share = gateway.quota.share(&access.user.name);
    share.pace_request(body.size_hint().lower() as usize).await;
    let reservation = share.reserve(0);
    let bytes = collect(gateway, &reservation, &mut body).await.inspect_err(|_| {
        let mut rest = std::mem::take(&mut body);
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = rest.frame().await {} }));
    })?;
    let (size, nesting) = (bytes.len(), gateway.catalog.config().limits.nesting);
    let frame = share.run_sized(size, move || Frame::parse(&bytes, nesting)).await?;
    dialogue::reserve_for(&frame, &reservation).map_err(over_quota)?;
    match &frame {
        Frame::Single(Message::Request(request)) if gateway.draining.is_cancelled() => {
            Err(Refusal::stopping().of_request(Some(&request.id)))
        }
        _ => Ok((frame, Arc::new(reservation))),
    }
}

async fn collect(
    gateway: &Gateway,
    reservation: &Reservation,
    body: &mut Body,
) -> Result<Bytes, Refusal> {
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
        reservation.add_request(more).map_err(over_quota)
    };
    let announced = body.size_hint().exact().map(|size| size as usize);
    admit(announced.unwrap_or(0))?;

    let patience = gateway.catalog.config().http.connection_timeout.0;
    let began = Instant::now();
    let mut deadline = Deadline::starting(began, patience);
    let unfinished = || {
        Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            RpcError::invalid_request(
                "The body did not arrive whole within http.connection_timeout",
            ),
        )
    };
    let mut whole = BytesMut::new();
    while let Some(frame) = deadline.limit(body.frame()).await.map_err(|_| unfinished())? {
        let Ok(chunk) = frame.map_err(|_| unfinished())?.into_data() else { continue };
        if announced == Some(chunk.len()) {
            return Ok(chunk);
        }
        admit(whole.len() + chunk.len())?;
        whole.reserve(announced.unwrap_or(0).saturating_sub(whole.len()));
        whole.extend_from_slice(&chunk);
        let earned = Duration::from_secs(whole.len() as u64) / SLOWEST_UPLOAD;
        deadline.renew(Instant::now().min(began + earned));
    }
    Ok(whole.freeze())
}

fn over_quota(error: OverQuota) -> Refusal {
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, error.into())
}
