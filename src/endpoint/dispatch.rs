//! Passes the messages of a session from any transport to the gateway.

use std::sync::Arc;

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all, ready},
};

use crate::{
    gateway::{Client, ClientSink, Gateway, Session},
    quota::{OverQuota, Reservation},
    wire::{Frame, Malformed, Message, Method, Object, Reply, Request, RpcError},
};

/// Resolves to the response, or to `None` if the request was cancelled.
pub(crate) type ResponseFuture = BoxFuture<'static, Option<Message>>;

/// The bytes of memory that a request uses while it is served, in addition to its text.
const REQUEST_OVERHEAD: usize = 4096;
/// How many parsed copies of a request's `params` exist at once.
const COPIES_OF_PARAMS: usize = 3;

/// Reserves the memory that serving a frame needs in addition to its text. Call this before any
/// message in the frame is handled.
pub(crate) fn reserve_for(frame: &Frame, reservation: &Reservation) -> Result<(), OverQuota> {
    let cost = |message: &Message| REQUEST_OVERHEAD + COPIES_OF_PARAMS * message.overhead();
    reservation.add_request(match frame {
        Frame::Single(message) => cost(message),
        Frame::Batch(members) => members.iter().flatten().map(cost).sum(),
    })
}

/// Handles one frame of a session. Messages for the client go to `sink`, and the memory that the
/// frame uses is counted in `reservation`.
#[derive(Clone, Copy)]
pub(crate) struct Dispatcher<'a> {
    pub gateway: &'a Arc<Gateway>,
    pub session: &'a Arc<Session>,
    pub sink: &'a ClientSink,
    pub reservation: &'a Arc<Reservation>,
}

impl Dispatcher<'_> {
    /// Applies a frame to the session, and returns the future of its response if it needs one.
    ///
    /// The session changes before this function returns, because the next frame may depend on the
    /// change. For example, the next frame may cancel this request.
    pub(crate) fn handle_frame(self, frame: Frame) -> Result<Option<ResponseFuture>, RpcError> {
        let members = match frame {
            Frame::Single(message) => return Ok(self.handle_message(message)),
            Frame::Batch(members) => members,
        };
        if !self.session.client().is_some_and(|client| client.revision.has_batches()) {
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
            Ok(message) => self.handle_message(message),
            Err(malformed) => handle_malformed(self.session, malformed)
                .map(|response| ready(Some(response)).boxed()),
        });
        let paced = |work: ResponseFuture| {
            let share = self.reservation.share().clone();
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

    fn handle_message(self, message: Message) -> Option<ResponseFuture> {
        match message {
            Message::Request(request) => return Some(self.handle_request(request)),
            Message::Notification(notification) => self.session.handle_notification(notification),
            Message::Response { id, reply } => self.session.handle_response(&id, reply),
            Message::Batch(_) => {}
        }
        None
    }

    fn handle_request(self, request: Request) -> ResponseFuture {
        let meta = Client::modern_meta(&request.params);
        let client = match (meta, &request.method, self.session.client()) {
            (Some(meta), ..) => Client::from_modern_meta(&meta).map(Arc::new),
            (None, Method::Initialize, _) => Client::from_initialize(&request.params)
                .map(|client| self.session.initialize(client).clone()),
            (None, _, Some(client)) => Ok(client.clone()),
            (None, Method::Ping, None) => return ready_response(request, Ok(Object::new())),
            (None, _, None) => Err(Client::missing_handshake()),
        };
        let client = match client {
            Ok(client) => client,
            Err(error) => return ready_response(request, Err(error)),
        };
        let caller = self.session.caller(client, self.sink.clone(), Some(self.reservation.clone()));
        let (gateway, id) = (self.gateway.clone(), request.id.detached());
        let track_id = id.clone();
        let work =
            async move { Message::Response { id, reply: gateway.handle(&caller, request).await } };
        self.session.track(&track_id, work).boxed()
    }

    /// Handles a frame on a transport that sends all responses on one stream: stdio or HTTP+SSE.
    /// `wrap` is applied to the response's future before it is spawned.
    pub(crate) fn handle_on_stream(
        self,
        frame: Frame,
        wrap: fn(ResponseFuture, Arc<Reservation>) -> ResponseFuture,
    ) -> Result<(), RpcError> {
        let is_handshake = matches!(
            frame,
            Frame::Single(Message::Request(Request { method: Method::Initialize, .. }))
        );
        let Some(work) = self.handle_frame(frame)? else { return Ok(()) };
        let reservation = self.reservation.clone();
        let work = wrap(work, reservation.clone());
        let (session, sink) = (self.session.clone(), self.sink.clone());
        self.gateway.requests.spawn(async move {
            if let Some(response) = work.await {
                sink.queue.send(response).await;
            }
            // Notifications start only now, so that none comes before the result of `initialize`.
            if is_handshake {
                session.listen_on(sink);
            }
            drop(reservation);
        });
        Ok(())
    }
}

/// Moves the request to its user's worker thread if it becomes large, so that it does not delay
/// other users.
pub(crate) fn offload_if_large(
    work: ResponseFuture,
    reservation: Arc<Reservation>,
) -> ResponseFuture {
    async move { reservation.drive(work).await }.boxed()
}

pub(crate) fn unsupported_batch() -> RpcError {
    RpcError::invalid_request("Batches are part of revision 2025-03-26 only")
}

/// Returns the error response for a malformed message. A malformed response gets no reply: the
/// server request that it answers fails instead.
pub(crate) fn handle_malformed(session: &Session, malformed: Malformed) -> Option<Message> {
    match malformed {
        Malformed { id: Some(id), is_response: true, error } => {
            session.handle_response(&id, Err(error));
            None
        }
        malformed => Some(malformed.into_response()),
    }
}

fn ready_response(request: Request, reply: Reply) -> ResponseFuture {
    ready(Some(Message::Response { id: request.id.detached(), reply })).boxed()
}
