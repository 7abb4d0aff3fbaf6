//! What a client says within a session, whichever transport brought it.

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

/// Yields the response, or nothing if the request was cancelled.
pub type Work = BoxFuture<'static, Option<Message>>;

/// The memory that a request takes while it is served, beside its text.
const REQUEST_BYTES: usize = 4096;
/// How many opened copies of a request's `params` exist at once.
const COPIES_OF_PARAMS: usize = 3;

/// Counts what serving a frame will take beside its text, before any of it is served.
pub fn reserve_for(frame: &Frame, reservation: &Reservation) -> Result<(), OverQuota> {
    let cost = |message: &Message| REQUEST_BYTES + COPIES_OF_PARAMS * message.overhead();
    reservation.add_request(match frame {
        Frame::Single(message) => cost(message),
        Frame::Batch(members) => members.iter().flatten().map(cost).sum(),
    })
}

/// Takes in a frame at once, so that the next can depend on it. Returns what is left to do, if a
/// response is owed.
pub fn take(
    session: &Arc<Session>,
    frame: Frame,
    outlet: &Outlet,
    reservation: &Arc<Reservation>,
) -> Result<Option<Work>, RpcError> {
    let members = match frame {
        Frame::Single(message) => return Ok(take_one(session, message, outlet, reservation)),
        Frame::Batch(members) => members,
    };
    if !session.client().is_some_and(|client| client.revision.has_batches()) {
        return Err(no_batches());
    }
    let work = members.into_iter().filter_map(|member| match member {
        Ok(Message::Request(request))
            if request.method == Method::Initialize
                || Client::modern_meta(&request.params).is_some() =>
        {
            Some(refuse(
                request,
                RpcError::invalid_request("This request cannot be part of a batch"),
            ))
        }
        Ok(message) => take_one(session, message, outlet, reservation),
        Err(malformed) => {
            take_malformed(session, malformed).map(|response| ready(Some(response)).boxed())
        }
    });
    let in_turn = |work: Work| {
        let share = reservation.share().clone();
        async move {
            share.pace_request(0).await;
            work.await
        }
    };
    let work: Vec<_> = work.map(in_turn).collect();
    let gather = |responses: Vec<Option<Message>>| {
        let responses: Vec<_> = responses.into_iter().flatten().collect();
        (!responses.is_empty()).then_some(Message::Batch(responses))
    };
    Ok((!work.is_empty()).then(|| join_all(work).map(gather).boxed()))
}

/// For an endpoint with many users: the work moves to a worker thread if it turns out large.
pub fn on_worker_if_large(work: Work, reservation: Arc<Reservation>) -> Work {
    async move { reservation.drive(work).await }.boxed()
}

pub fn no_batches() -> RpcError {
    RpcError::invalid_request("Batches are part of revision 2025-03-26 only")
}

/// The error that the client is owed. An unreadable answer fails its question instead.
pub fn take_malformed(session: &Session, malformed: Malformed) -> Option<Message> {
    match malformed {
        Malformed { id: Some(id), is_response: true, error } => {
            session.answered(&id, Err(error));
            None
        }
        malformed => Some(malformed.into_response()),
    }
}

fn take_one(
    session: &Arc<Session>,
    message: Message,
    outlet: &Outlet,
    reservation: &Arc<Reservation>,
) -> Option<Work> {
    match message {
        Message::Request(request) => {
            return Some(take_request(session, request, outlet, reservation));
        }
        Message::Notification(notification) => session.notice(notification),
        Message::Response { id, reply } => session.answered(&id, reply),
        Message::Batch(_) => {}
    }
    None
}

fn take_request(
    session: &Arc<Session>,
    request: Request,
    outlet: &Outlet,
    reservation: &Arc<Reservation>,
) -> Work {
    let client = match (Client::modern_meta(&request.params), &request.method, session.client()) {
        (Some(meta), ..) => Client::of_modern_request(&meta).map(Arc::new),
        (None, Method::Initialize, _) => {
            Client::of_handshake(&request.params).map(|client| session.greet(client).clone())
        }
        (None, _, Some(client)) => Ok(client.clone()),
        (None, Method::Ping, None) => return respond(request, Ok(Object::new())),
        (None, _, None) => Err(Client::anonymous()),
    };
    let caller = match client {
        Ok(client) => session.caller(client, outlet.clone(), Some(reservation.clone())),
        Err(error) => return refuse(request, error),
    };
    let (gateway, id) = (session.gateway().clone(), request.id.detached());
    session
        .track(&id.clone(), async move {
            Message::Response { id, reply: gateway.handle(&caller, request).await }
        })
        .boxed()
}

fn refuse(request: Request, error: RpcError) -> Work {
    respond(request, Err(error))
}

fn respond(request: Request, reply: Reply) -> Work {
    ready(Some(Message::Response { id: request.id.detached(), reply })).boxed()
}

/// Takes in a frame from a client whose responses all go to one stream. `prepare` may wrap the work.
pub fn take_on_stream(
    session: &Arc<Session>,
    frame: Frame,
    outlet: &Outlet,
    reservation: Arc<Reservation>,
    prepare: fn(Work, Arc<Reservation>) -> Work,
) -> Result<(), RpcError> {
    let is_handshake = matches!(&frame, Frame::Single(Message::Request(request)) if request.method == Method::Initialize);
    if let Some(work) = take(session, frame, outlet, &reservation)? {
        let work = prepare(work, reservation.clone());
        let (session, outlet) = (session.clone(), outlet.clone());
        session.gateway().calls.clone().spawn(async move {
            if let Some(response) = work.await {
                outlet.queue.send(response).await;
            }
            // Only now, so that no notification comes before the handshake's result.
            if is_handshake {
                session.listen_on(outlet);
            }
            drop(reservation);
        });
    }
    Ok(())
}
