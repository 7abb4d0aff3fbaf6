//! Responses: plain JSON where the reply is all that there is to say, and otherwise a stream.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, future::OptionFuture, stream};
use rmcp::model::ErrorCode;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    endpoint::dialogue::{self, Work},
    gateway::Outlet,
    quota::{Reservation, Share},
    wire::{Chunks, Era, Message, Queue},
};

/// Proxies and some clients give up on a response that is silent for much longer.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// `guard` lives until the client has taken all of it.
pub(super) fn json(status: StatusCode, message: &Message, guard: impl Send + 'static) -> Response {
    let mut text = Chunks::for_size(message.size());
    message.write(&mut text);
    let mut response = match <[Bytes; 1]>::try_from(text.finish(guard)) {
        Ok([whole]) => Response::new(whole.into()),
        Err(chunks) => {
            let length = chunks.iter().map(Bytes::len).sum::<usize>();
            let body = Body::from_stream(stream::iter(chunks).map(Ok::<_, Infallible>));
            ([(header::CONTENT_LENGTH, length)], body).into_response()
        }
    };
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub(super) fn events(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}

/// Streams a queue until it closes. `guard` lives as long as the response.
pub(super) fn queued(outlet: Outlet, guard: impl Send + 'static) -> impl Stream<Item = Bytes> {
    let bursts = stream::unfold((CloseOnDrop(outlet), guard), |state| async move {
        let queue = &state.0.0.queue;
        let chunks = match timeout(KEEP_ALIVE, queue.has_more()).await {
            Ok(true) => queue.take_text(b"event: message\ndata: ", b"\n\n"),
            Ok(false) => return None,
            Err(_) => vec![Bytes::from_static(b":\n\n")],
        };
        Some((stream::iter(chunks), state))
    });
    bursts.flatten()
}

/// The forms of response that a client takes.
#[derive(Clone, Copy)]
pub(super) struct Accepted {
    json: bool,
    pub events: bool,
}

impl Accepted {
    pub fn by(headers: &HeaderMap) -> Self {
        let lists = |media_type| {
            let mut values =
                headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
            values.any(|value| value.contains(media_type) || value.contains("*/*"))
        };
        let (json, events) = (lists("application/json"), lists("text/event-stream"));
        Self { json: json || !events, events: events || !json }
    }

    /// Closed from the start for a client that takes no stream, so its questions fail at once.
    pub fn outlet(self, share: &Share) -> Outlet {
        let outlet = Outlet::new(share);
        if !self.events {
            outlet.queue.close();
        }
        outlet
    }
}

/// The status waits for the first thing to say, because an error may need a 400.
pub(super) async fn to_request(
    work: Work,
    outlet: Outlet,
    accepted: Accepted,
    era: Era,
    reservation: Arc<Reservation>,
) -> Response {
    let work = dialogue::on_worker_if_large(work, reservation.clone());
    let mut running = Running { work: Some(work), outlet: outlet.clone(), era };
    let queue = &outlet.queue;
    tokio::select! {
        biased;
        response = running.finish() => match response {
            Some(response) if queue.is_empty() && (accepted.json || status(&response, era) != StatusCode::OK) => {
                return json(status(&response, era), &response, reservation);
            }
            None if queue.is_empty() => return StatusCode::ACCEPTED.into_response(),
            response => {
                end_with(response, queue);
                return events(queued(outlet, ()));
            }
        },
        () = queue.filled(), if accepted.events => {}
        () = sleep(KEEP_ALIVE), if accepted.events => {}
    }
    // A task of its own keeps the call's timeouts running while its client is slow to read.
    let (work, queue) = (running.work.take(), queue.clone());
    let task =
        tokio::spawn(async move { end_with(OptionFuture::from(work).await.flatten(), &queue) });
    events(queued(outlet, (era == Era::Modern).then(|| AbortOnDropHandle::new(task))))
}

fn end_with(response: Option<Message>, queue: &Queue) {
    if let Some(response) = response {
        queue.push(response);
    }
    queue.close();
}

fn status(response: &Message, era: Era) -> StatusCode {
    let (Message::Response { reply: Err(error), .. }, Era::Modern) = (response, era) else {
        return StatusCode::OK;
    };
    match error.code() {
        Some(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(
            ErrorCode::HEADER_MISMATCH
            | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY
            | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
        ) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// A request that is served on its connection's task. When the client hangs up, a modern one is
/// cancelled; for a legacy one that means nothing, and it runs on.
struct Running {
    work: Option<Work>,
    outlet: Outlet,
    era: Era,
}

impl Running {
    async fn finish(&mut self) -> Option<Message> {
        let response = self.work.as_mut()?.await;
        self.work = None;
        response
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        self.outlet.queue.close();
        if let (Era::Legacy, Ok(runtime)) = (self.era, Handle::try_current()) {
            runtime.spawn(work);
        }
    }
}

struct CloseOnDrop(Outlet);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.queue.close();
        self.0.queue.take_all();
    }
}
