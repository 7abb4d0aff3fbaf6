//! Passes the messages of a session from any transport to the gateway.

use std::sync::Arc;

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all, ready},
};

use crate::{
    gateway::{Client, Outlet, Session},
    quota::{OverQuota, Reservation},
    wire::{Frame, Malformed, Message, Method, Object, Reply, Request, RpcError},
};

/// Resolves to the response, or to `None` if the request was cancelled.
pub type ResponseFuture = BoxFuture<'static, Option<Message>>;

/// The bytes of memory that a request uses while it is served, in addition to its text.
const REQUEST_OVERHEAD: usize = 4096;
/// How many parsed copies of a request's `params` exist at once.
const COPIES_OF_PARAMS: usize = 3;

/// Reserves the memory that serving a frame needs in addition to its text. Call this before any
/// message in the frame is handled.
pub fn reserve_for(frame: &Frame, reservation: &Reservation) -> Result<(), OverQuota> {
    let cost = |message: &Message| REQUEST_OVERHEAD + COPIES_OF_PARAMS * message.overhead();
    reservation.add_request(match frame {
        Frame::Single(message) => cost(message),
        Frame::Batch(members) => members.iter().flatten().map(cost).sum(),
    })
}

/// Applies a frame to the session, and returns the future of its response if it needs one.
///
/// The session changes before this function returns, because the next frame may depend on the
/// change. For example, the next frame may cancel this request.
pub fn handle_frame(
    session: &Arc<Session>,
    frame: Frame,
    outlet: &Outlet,
    reservation: &Arc<Reservation>,
) -> Result<Option<ResponseFuture>, RpcError> {
    let members = match frame {
        Frame::Single(message) => return Ok(handle_message(session, message, outlet, reservation)),
        Frame::Batch(members) => members,
    };
    if !session.client().is_some_and(|client| client.revision.has_batches()) {
        return Err(unsupported_batch());
    }
    let work = members.into_iter().filter_map(|member| match member {
        Ok(Message::Request(request))
            if request.method == Method::Initialize
                || Client::modern_meta(&request.params).is_some() =>
        {
            let error = RpcError::invalid_request("This request cannot be part of a batch");
            Some(ready_response(request, Err(error)))
        }
        Ok(message) => handle_message(session, message, outlet, reservation),
        Err(malformed) => {
            handle_malformed(session, malformed).map(|response| ready(Some(response)).boxed())
        }
    });
    let paced = |work: ResponseFuture| {
        let share = reservation.share().clone();
        async move {
            share.pace_request(0).await;
            work.await
        }
    };
    let work: Vec<_> = work.map(paced).collect();
    let into_batch = |responses: Vec<Option<Message>>| {
        let responses: Vec<_> = responses.into_iter().flatten().collect();
        (!responses.is_empty()).then_some(Message::Batch(responses))
    };
    Ok((!work.is_empty()).then(|| join_all(work).map(into_batch).boxed()))
}

/// Moves the request to its user's worker thread if it becomes large, so that it does not delay
/// other users.
pub fn offload_if_large(work: ResponseFuture, reservation: Arc<Reservation>) -> ResponseFuture {
    async move { reservation.drive(work).await }.boxed()
}

pub fn unsupported_batch() -> RpcError {
    RpcError::invalid_request("Batches are part of revision 2025-03-26 only")
}

/// Returns the error response for a malformed message. A malformed response gets no reply: the
/// server request that it answers fails instead.
pub fn handle_malformed(session: &Session, malformed: Malformed) -> Option<Message> {
    match malformed {
        Malformed { id: Some(id), is_response: true, error } => {
            session.answered(&id, Err(error));
            None
        }
        malformed => Some(malformed.into_response()),
    }
}

fn handle_message(
    session: &Arc<Session>,
    message: Message,
    outlet: &Outlet,
    reservation: &Arc<Reservation>,
) -> Option<ResponseFuture> {
    match message {
        Message::Request(request) => {
            return Some(handle_request(session, request, outlet, reservation));
        }
        Message::Notification(notification) => session.notice(notification),
        Message::Response { id, reply } => session.answered(&id, reply),
        Message::Batch(_) => {}
    }
    None
}

fn handle_request(
    session: &Arc<Session>,
    request: Request,
    outlet: &Outlet,
    reservation: &Arc<Reservation>,
) -> ResponseFuture {
    let client = match (Client::modern_meta(&request.params), &request.method, session.client()) {
        (Some(meta), ..) => Client::of_modern_request(&meta).map(Arc::new),
        (None, Method::Initialize, _) => {
            Client::of_handshake(&request.params).map(|client| session.greet(client).clone())
        }
        (None, _, Some(client)) => Ok(client.clone()),
        (None, Method::Ping, None) => return ready_response(request, Ok(Object::new())),
        (None, _, None) => Err(Client::anonymous()),
    };
    let caller = match client {
        Ok(client) => session.caller(client, outlet.clone(), Some(reservation.clone())),
        Err(error) => return ready_response(request, Err(error)),
    };
    let (gateway, id) = (session.gateway().clone(), request.id.detached());
    let track_id = id.clone();
    let work =
        async move { Message::Response { id, reply: gateway.handle(&caller, request).await } };
    session.track(&track_id, work).boxed()
}

fn ready_response(request: Request, reply: Reply) -> ResponseFuture {
    ready(Some(Message::Response { id: request.id.detached(), reply })).boxed()
}

/// Handles a frame on a transport that sends all responses on one stream: stdio or HTTP+SSE.
/// `wrap` is applied to the response's future before it is spawned.
pub fn handle_on_stream(
    session: &Arc<Session>,
    frame: Frame,
    outlet: &Outlet,
    reservation: Arc<Reservation>,
    wrap: fn(ResponseFuture, Arc<Reservation>) -> ResponseFuture,
) -> Result<(), RpcError> {
    let is_handshake =
        matches!(&frame, Frame::Single(Message::Request(it)) if it.method == Method::Initialize);
    if let Some(work) = handle_frame(session, frame, outlet, &reservation)? {
        let work = wrap(work, reservation.clone());
        let (session, outlet) = (session.clone(), outlet.clone());
        session.gateway().calls.clone().spawn(async move {
            if let Some(response) = work.await {
                outlet.queue.send(response).await;
            }
            // Notifications start only now, so that none comes before the result of `initialize`.
            if is_handshake {
                session.listen_on(outlet);
            }
            drop(reservation);
        });
    }
    Ok(())
}
