//! Builds responses: plain JSON if the reply is the only message, and otherwise an event stream.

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
    endpoint::dispatch::{self, ResponseFuture},
    gateway::ClientSink,
    quota::{Reservation, Share},
    wire::{Chunks, Era, Message, Queue},
};

/// How often an idle stream sends a comment. Proxies and some clients close a response that is
/// silent for much longer.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// Builds a JSON response. `guard` is dropped when the whole body has been sent.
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
    let content_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    response
}

/// Builds a `text/event-stream` response.
pub(super) fn events(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}

/// Turns queued messages into events until the queue closes. `guard` is dropped with the stream.
pub(super) fn queue_events(
    sink: ClientSink,
    guard: impl Send + 'static,
) -> impl Stream<Item = Bytes> {
    let batches = stream::unfold((CloseOnDrop(sink), guard), |state| async move {
        let queue = &state.0.0.queue;
        let chunks = match timeout(KEEP_ALIVE_INTERVAL, queue.has_more()).await {
            Ok(true) => queue.take_text(b"event: message\ndata: ", b"\n\n"),
            Ok(false) => return None,
            Err(_) => vec![Bytes::from_static(b":\n\n")],
        };
        Some((stream::iter(chunks), state))
    });
    batches.flatten()
}

/// The kinds of response that a client's `Accept` header allows.
#[derive(Clone, Copy)]
pub(super) struct Accepted {
    json: bool,
    pub events: bool,
}

impl Accepted {
    pub(crate) fn from_headers(headers: &HeaderMap) -> Self {
        let accepts = |media_type| {
            let mut values =
                headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
            values.any(|value| value.contains(media_type) || value.contains("*/*"))
        };
        let (json, events) = (accepts("application/json"), accepts("text/event-stream"));
        Self { json: json || !events, events: events || !json }
    }

    /// Creates the destination for the messages that precede the reply. It starts closed if the
    /// client accepts no stream, so that server requests to this client fail at once.
    pub(crate) fn sink(self, share: &Share) -> ClientSink {
        let sink = ClientSink::new(share);
        if !self.events {
            sink.queue.close();
        }
        sink
    }
}

/// Runs a request, and responds with JSON or with an event stream.
///
/// The status is not sent before the first message or keep-alive, because an error may need a 400.
pub(super) async fn for_request(
    work: ResponseFuture,
    sink: ClientSink,
    accepted: Accepted,
    era: Era,
    reservation: Arc<Reservation>,
) -> Response {
    let work = dispatch::offload_if_large(work, reservation.clone());
    let mut inline = InlineRequest { work: Some(work), sink: sink.clone(), era };
    let queue = &sink.queue;
    let fits_json = |response: &_| accepted.json || status(response, era) != StatusCode::OK;
    tokio::select! {
        biased;
        response = inline.finish() => match response {
            Some(response) if queue.is_empty() && fits_json(&response) => {
                return json(status(&response, era), &response, reservation);
            }
            None if queue.is_empty() => return StatusCode::ACCEPTED.into_response(),
            response => {
                close_with(response, queue);
                return events(queue_events(sink, ()));
            }
        },
        () = queue.wait_for_message(), if accepted.events => {}
        () = sleep(KEEP_ALIVE_INTERVAL), if accepted.events => {}
    }
    // The call moves to its own task, so that its timeouts still fire if the client reads slowly.
    let (work, queue) = (inline.work.take(), queue.clone());
    let task =
        tokio::spawn(async move { close_with(OptionFuture::from(work).await.flatten(), &queue) });
    events(queue_events(sink, (era == Era::Modern).then(|| AbortOnDropHandle::new(task))))
}

fn close_with(response: Option<Message>, queue: &Queue) {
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

/// A request that runs on its connection's task. If the client disconnects, a modern request is
/// cancelled. A legacy request continues, because in that era a disconnect does not cancel.
struct InlineRequest {
    work: Option<ResponseFuture>,
    sink: ClientSink,
    era: Era,
}

impl InlineRequest {
    async fn finish(&mut self) -> Option<Message> {
        let response = self.work.as_mut()?.await;
        self.work = None;
        response
    }
}

impl Drop for InlineRequest {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        self.sink.queue.close();
        if let (Era::Legacy, Ok(runtime)) = (self.era, Handle::try_current()) {
            runtime.spawn(work);
        }
    }
}

/// Closes and empties a queue when the stream that reads it is dropped.
struct CloseOnDrop(ClientSink);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.queue.close();
        self.0.queue.take_all();
    }
}

#[cfg(test)]
mod tests;
