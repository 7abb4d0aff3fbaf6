//! The puppet over Streamable HTTP, answering in event streams, and over HTTP+SSE.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
};

use crate::server::Server;

pub async fn serve(server: Arc<Server>, listener: TcpListener) {
    let router = Router::new()
        .route("/mcp", post(streamable).get(async |server| open_stream(server, ":\n\n")))
        .route(
            "/sse",
            get(async |server| open_stream(server, "event: endpoint\ndata: /messages\n\n")),
        )
        .route("/messages", post(message))
        .layer(DefaultBodyLimit::disable());
    axum::serve(listener, router.with_state(server)).await.unwrap();
}

async fn streamable(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    if headers
        .get("mcp-session-id")
        .is_some_and(|id| !server.sessions.lock().iter().any(|known| known == id))
    {
        return StatusCode::NOT_FOUND.into_response();
    }
    if server.script.probe == "crash" && body.contains("server/discover") {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    let (out, messages) = unbounded_channel();
    if !server.receive(&body, as_json(&headers), out) {
        return StatusCode::ACCEPTED.into_response();
    }
    let mut response = events("", messages);
    if body.contains(r#""method":"initialize""#) {
        let id = fastrand::u64(..).to_string();
        response.headers_mut().insert("mcp-session-id", id.parse().unwrap());
        server.sessions.lock().push(id);
    }
    response
}

fn open_stream(State(server): State<Arc<Server>>, first: &str) -> Response {
    let (out, messages) = unbounded_channel();
    *server.notifications.lock() = Some(out);
    server.record(serde_json::json!({ "method": "GET" }));
    events(first, messages)
}

async fn message(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    let Some(out) = server.notifications.lock().clone() else { return StatusCode::NOT_FOUND };
    server.receive(&body, as_json(&headers), out);
    StatusCode::ACCEPTED
}

fn events(first: &str, mut messages: UnboundedReceiver<String>) -> Response {
    let rest = stream::poll_fn(move |cx| messages.poll_recv(cx))
        .map(|message| format!("data: {message}\n\n"));
    let body =
        Body::from_stream(stream::iter([first.to_owned()]).chain(rest).map(Ok::<_, Infallible>));
    ([("content-type", "text/event-stream")], body).into_response()
}

fn as_json(headers: &HeaderMap) -> Value {
    headers
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()))
        .collect()
}
