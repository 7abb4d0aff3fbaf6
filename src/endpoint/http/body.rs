//! Reads the body of a POST, within the limits on size, time and quota.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, StatusCode, header},
};
use bytes::{Bytes, BytesMut};
use bytesize::ByteSize;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout};

use super::{HttpResult, Rejection};
use crate::{
    clock::Deadline,
    endpoint::dispatch,
    gateway::Gateway,
    identity::Access,
    quota::{OverQuota, Reservation},
    wire::{Frame, Message, RpcError},
};

/// How long the rest of a rejected body is read and discarded, so that the client can finish
/// sending and read the rejection.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// The slowest upload, in bytes per second, that may take longer than `http.connection_timeout`.
const MIN_UPLOAD_RATE: u32 = 16 * 1024;

/// Reads and parses a body. Returns the frame, and the memory that it holds of its user's quota.
pub(super) async fn read(
    gateway: &Gateway,
    access: &Access,
    headers: &HeaderMap,
    mut body: Body,
) -> HttpResult<(Frame, Arc<Reservation>)> {
    // A web page can post some other types without a CORS preflight request.
    let media_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json")) {
        let reason = "The Content-Type must be application/json";
        return Err(Rejection::invalid(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason));
    }
    let share = gateway.quota.share(&access.user.name);
    share.pace_request(body.size_hint().lower() as usize).await;
    let reservation = share.reserve(0);
    let max_size = || gateway.config.get().limits.message;
    let connection_timeout = gateway.config.get().http.connection_timeout.0;
    let collected = collect(&mut body, max_size, connection_timeout, &reservation).await;
    let bytes = collected.inspect_err(|_| {
        let mut rest = std::mem::take(&mut body);
        tokio::spawn(timeout(DISCARD_TIMEOUT, async move {
            while let Some(Ok(_)) = rest.frame().await {}
        }));
    })?;
    let (size, nesting) = (bytes.len(), gateway.config.get().limits.nesting);
    let frame = share.run_sized(size, move || Frame::parse(&bytes, nesting)).await?;
    dispatch::reserve_for(&frame, &reservation).map_err(over_quota)?;
    match &frame {
        Frame::Single(Message::Request(request)) if gateway.draining.is_cancelled() => {
            Err(Rejection::stopping().with_id(Some(&request.id)))
        }
        _ => Ok((frame, Arc::new(reservation))),
    }
}

/// Reads a body into one buffer. `max_size` is a function because a reload may change the limit.
async fn collect(
    body: &mut Body,
    max_size: impl Fn() -> ByteSize,
    connection_timeout: Duration,
    reservation: &Reservation,
) -> HttpResult<Bytes> {
    let mut reserved = 0;
    let mut reserve_up_to = |size: usize| {
        let limit = max_size();
        if size as u64 > limit.as_u64() {
            return Err(Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, RpcError::too_large(limit)));
        }
        let more = size.saturating_sub(reserved);
        reserved += more;
        reservation.add_request(more).map_err(over_quota)
    };
    let content_length = body.size_hint().exact().map(|size| size as usize);
    reserve_up_to(content_length.unwrap_or(0))?;

    let started = Instant::now();
    let mut deadline = Deadline::starting(started, connection_timeout);
    let reason = "The body did not arrive whole within http.connection_timeout";
    let incomplete = || Rejection::invalid(StatusCode::REQUEST_TIMEOUT, reason);
    let mut buffer = BytesMut::new();
    while let Some(frame) = deadline.run(body.frame()).await.map_err(|_| incomplete())? {
        let Ok(chunk) = frame.map_err(|_| incomplete())?.into_data() else { continue };
        if content_length == Some(chunk.len()) {
            return Ok(chunk);
        }
        reserve_up_to(buffer.len() + chunk.len())?;
        buffer.reserve(content_length.unwrap_or(0).saturating_sub(buffer.len()));
        buffer.extend_from_slice(&chunk);
        let extension = Duration::from_secs(buffer.len() as u64) / MIN_UPLOAD_RATE;
        deadline.renew(Instant::now().min(started + extension));
    }
    Ok(buffer.freeze())
}

fn over_quota(error: OverQuota) -> Rejection {
    Rejection::new(StatusCode::TOO_MANY_REQUESTS, error.into())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use axum::response::IntoResponse;
    use futures_util::{StreamExt, stream};
    use tokio::time::sleep;

    use super::*;
    use crate::quota::Quota;

    const TIMEOUT: Duration = Duration::from_secs(10);
    const RATE: usize = MIN_UPLOAD_RATE as usize;

    /// A body that delivers one chunk of each size, a second apart, and then ends.
    fn upload(sizes: Vec<usize>) -> Body {
        Body::from_stream(stream::iter(sizes).then(|size| async move {
            sleep(Duration::from_secs(1)).await;
            Ok::<_, Infallible>(vec![b' '; size])
        }))
    }

    /// Returns the body's size or the rejection's status, and the seconds that reading took.
    async fn outcome(mut body: Body, quota_bytes: ByteSize) -> (Result<usize, StatusCode>, u64) {
        let (quota, started) = (Quota::default(), Instant::now());
        quota.set_limits(1, quota_bytes);
        let reservation = quota.share(&"ann".into()).reserve(0);
        let bytes = collect(&mut body, || ByteSize::mib(2), TIMEOUT, &reservation).await;
        let size = bytes.map(|bytes| bytes.len()).map_err(|it| it.into_response().status());
        size.iter().for_each(|size| assert_eq!(reservation.bytes(), *size));
        (size, started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn an_upload_at_the_minimum_rate_may_outlast_the_timeout() {
        assert_eq!(outcome(upload(vec![RATE; 60]), ByteSize::gib(1)).await, (Ok(60 * RATE), 60));
    }

    #[tokio::test(start_paused = true)]
    async fn a_trickle_does_not_extend_the_timeout() {
        let outcome = outcome(upload(vec![1; 60]), ByteSize::gib(1)).await;
        assert_eq!(outcome, (Err(StatusCode::REQUEST_TIMEOUT), 10));
    }

    #[tokio::test(start_paused = true)]
    async fn a_fast_start_does_not_pay_for_a_longer_stall() {
        let burst = stream::iter([Ok::<_, Infallible>(vec![b' '; 100 * RATE])]);
        let body = Body::from_stream(burst.chain(stream::pending()));
        assert_eq!(outcome(body, ByteSize::gib(1)).await, (Err(StatusCode::REQUEST_TIMEOUT), 10));
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_is_rejected_at_the_chunk_that_crosses_a_limit() {
        let body = || upload(vec![1 << 20; 5]);
        let too_large = outcome(body(), ByteSize::gib(1)).await;
        assert_eq!(too_large, (Err(StatusCode::PAYLOAD_TOO_LARGE), 3));
        let over_quota = outcome(body(), ByteSize::mib(1)).await;
        assert_eq!(over_quota, (Err(StatusCode::TOO_MANY_REQUESTS), 2));
    }
}
