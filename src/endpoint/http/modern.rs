//! Serves a POST of the modern era, which has no session. Its headers must match its body.

use std::sync::Arc;

use axum::http::HeaderMap;
use futures_util::FutureExt;

use super::{
    HttpResult, Rejection,
    response::{self, Accepted},
};
use crate::{
    gateway::{Caller, Client, Gateway},
    identity::Access,
    quota::Reservation,
    wire::{Era, Message, Object, Request, RpcError, headers, meta},
};

pub(super) async fn serve(
    gateway: &Arc<Gateway>,
    access: Access,
    headers: &HeaderMap,
    (request, meta): (Request, Object),
    reservation: Arc<Reservation>,
) -> HttpResult {
    let client = check(headers, &request, &meta)
        .map_err(|error| Rejection::from(error).with_id(Some(&request.id)))?;
    drop(meta);
    let accepted = Accepted::from_headers(headers);
    let sink = accepted.sink(reservation.share());
    let mirrored = Some(headers::params_in(headers));
    let share = reservation.share().clone();
    let caller = Caller::new(access, Arc::new(client), None, share, sink.clone());
    let caller = Caller { mirrored, reservation: Some(reservation.clone()), ..caller };
    let (gateway, in_flight) = (gateway.clone(), gateway.requests.token());
    let work = async move {
        let _in_flight = in_flight;
        let id = request.id.detached();
        Some(Message::Response { id, reply: gateway.handle(&caller, request).await })
    };
    Ok(response::for_request(work.boxed(), sink, accepted, Era::Modern, reservation).await)
}

/// Checks that the headers match the body, and returns the client that the request describes.
fn check(headers: &HeaderMap, request: &Request, meta: &Object) -> Result<Client, RpcError> {
    if meta.text(meta::VERSION).is_some_and(|version| {
        headers::single_value(headers, &headers::VERSION).ok().flatten() != Some(&version)
    }) {
        return Err(headers::mismatch(&headers::VERSION));
    }
    let client = Client::from_modern_meta(meta)?;
    headers::check(headers, &request.method, &request.params)?;
    Ok(client)
}
