//! Reads server-sent events from an HTTP response, with a limit on their size.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::{HeaderMap, HeaderValue, header};
use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{StreamExt, stream::BoxStream};
use reqwest::Response;
use sse_stream::{Sse, SseByteStream};

use super::client::{over_quota, too_large};
use crate::{
    http_client::EVENT_STREAM,
    quota::{Reservation, Share},
    upstream::Failure,
};

pub(crate) struct Events {
    blocks: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    /// The bytes read since the last complete event. The decoder itself has no limit on its buffer.
    unfinished: Arc<AtomicU64>,
    /// Counts the same bytes against a user's quota.
    reservation: Option<Arc<Reservation>>,
    limit: ByteSize,
}

/// The state for resuming a stream: its last event id, and the delay that the server asked for.
#[derive(Default)]
pub(crate) struct Position {
    pub last_id: Option<HeaderValue>,
    pub retry: Option<Duration>,
}

impl Position {
    pub(crate) fn resume_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::from_iter([(header::ACCEPT, EVENT_STREAM)]);
        if let Some(id) = &self.last_id {
            headers.insert("last-event-id", id.clone());
        }
        headers
    }
}

impl Events {
    pub(crate) fn new(response: Response, limit: ByteSize, share: Option<&Share>) -> Self {
        let unfinished = Arc::new(AtomicU64::new(0));
        let reservation = share.map(|share| Arc::new(share.reserve(0)));
        let (counted, reserved) = (unfinished.clone(), reservation.clone());
        let chunks = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
            // Keep-alive comments never become an event, so they must not add up to the limit.
            let is_comment = chunk.starts_with(b":") && chunk.ends_with(b"\n") && chunk.len() < 128;
            let size = if is_comment { 0 } else { chunk.len() as u64 };
            let so_far = counted.fetch_add(size, Relaxed);
            let fits = reserved.as_ref().is_none_or(|it| it.add_reply(size as usize).is_ok());
            if so_far > limit.as_u64() || !fits {
                Err(io::ErrorKind::FileTooLarge.into())
            } else {
                Ok::<_, io::Error>(chunk)
            }
        });
        Self { blocks: SseByteStream::new(chunks).boxed(), unfinished, reservation, limit }
    }

    /// Returns the name and the data of the next event that has data. Returns `None` when the
    /// stream ends or breaks. It may then be resumed from `position`.
    pub(crate) async fn next(
        &mut self,
        position: &mut Position,
    ) -> Result<Option<(String, Bytes)>, Failure> {
        loop {
            let block = self.blocks.next().await;
            let read = self.unfinished.swap(0, Relaxed);
            if let Some(reservation) = &self.reservation {
                if let Some(Err(_)) = block {
                    reservation.add_reply(0).map_err(over_quota)?;
                }
                reservation.release(read as usize);
            }
            let block = match block {
                Some(Ok(block)) => block,
                Some(Err(_)) if read > self.limit.as_u64() => return Err(too_large(self.limit)),
                None | Some(Err(sse_stream::Error::Body(_))) => return Ok(None),
                Some(Err(error)) => {
                    return Err(Failure::Broken(format!("its event stream is invalid: {error}")));
                }
            };
            if let Some(id) = block.id {
                position.last_id = id.try_into().ok();
            }
            position.retry = block.retry.map(Duration::from_millis).or(position.retry);
            match block.data {
                Some(data) if data.len() as u64 > self.limit.as_u64() => {
                    return Err(too_large(self.limit));
                }
                Some(data) if !data.trim().is_empty() => {
                    let name = block.event.filter(|name| !name.is_empty());
                    return Ok(Some((name.unwrap_or_else(|| "message".into()), data.into())));
                }
                _ => {}
            }
        }
    }
}
