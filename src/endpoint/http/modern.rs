//! A modern POST, which stands alone and whose headers must mirror its body.

use std::sync::Arc;

use axum::{http::HeaderMap, response::Response};
use futures_util::FutureExt;

use super::{
    Refusal,
    respond::{self, Accepted},
};
use crate::{
    gateway::{Access, Caller, Client, Gateway},
    quota::Reservation,
    wire::{Era, Message, Object, Request, RpcError, headers, meta},
};

pub(super) async fn serve(
    gateway: &Arc<Gateway>,
    access: Access,
    headers: &HeaderMap,
    (request, meta): (Request, Object),
    reservation: Arc<Reservation>,
) -> Result<Response, Refusal> {
    let client = check(headers, &request, &meta)
        .map_err(|error| Refusal::from(error).of_request(Some(&request.id)))?;
    drop(meta);
    let accepted = Accepted::by(headers);
    let outlet = accepted.outlet(reservation.share());
    let mirrored = Some(headers::params_in(headers));
    let caller = Caller {
        access,
        client: Arc::new(client),
        session: None,
        outlet: outlet.clone(),
        mirrored,
        reservation: Some(reservation.clone()),
    };
    let (gateway, in_flight) = (gateway.clone(), gateway.calls.token());
    let work = async move {
        let _in_flight = in_flight;
        Some(Message::Response {
            id: request.id.detached(),
            reply: gateway.handle(&caller, request).await,
        })
    };
    Ok(respond::to_request(work.boxed(), outlet, accepted, Era::Modern, reservation).await)
}

fn check(headers: &HeaderMap, request: &Request, meta: &Object) -> Result<Client, RpcError> {
    if meta.text(meta::VERSION).is_some_and(|version| {
        headers::sole(headers, &headers::VERSION).ok().flatten() != Some(&version)
    }) {
        return Err(headers::mismatch(&headers::VERSION));
    }
    let client = Client::of_modern_request(meta)?;
    headers::check(headers, &request.method, &request.params)?;
    Ok(client)
}
