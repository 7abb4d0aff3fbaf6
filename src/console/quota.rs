//! Holds the console's requests to their user's share of the gateway.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody, to_bytes},
    extract::Request,
    http::StatusCode,
    response::Response,
};
use http_body_util::Limited;
use tokio::sync::Semaphore;

use super::{
    Console,
    browser::{Browser, Fault, LARGEST_FORM, Page},
    visit::Visit,
};
use crate::{
    endpoint::http::auth::Authenticator,
    quota::{Reservation, Share},
    wire::guarded,
};

/// Enough for the form that signs someone in.
const LARGEST_ANONYMOUS_FORM: u64 = 16 * 1024;
/// How many of one user's pages are made at once. Each may query the database.
const PAGES_AT_ONCE: usize = 2;

/// Reads a request. A large form is read only for someone who is signed in, and counts against
/// their share until the reservation is dropped. Anyone else's is ignored.
pub async fn read(
    console: Arc<Console>,
    auth: Arc<Authenticator>,
    request: Request,
) -> Result<(Browser, Option<Reservation>), StatusCode> {
    let size = request.body().size_hint().upper().unwrap_or(u64::MAX);
    if size <= LARGEST_ANONYMOUS_FORM {
        return Ok((Browser::read(console, auth, request).await?, None));
    }
    let (head, body) = request.into_parts();
    let empty = Request::from_parts(head.clone(), Body::empty());
    let without_form = Browser::read(console.clone(), auth.clone(), empty).await?;
    let Ok(visit) = Visit::of(&without_form).await else {
        if body.size_hint().exact().is_some() {
            return Ok((without_form, None));
        }
        let body = Body::new(Limited::new(body, LARGEST_ANONYMOUS_FORM as usize));
        return Ok((Browser::read(console, auth, Request::from_parts(head, body)).await?, None));
    };
    let reservation = share(&visit).reserve(0);
    let size = size.min(LARGEST_FORM as u64) as usize;
    reservation.add_request(size).or(Err(StatusCode::TOO_MANY_REQUESTS))?;
    Ok((Browser::read(console, auth, Request::from_parts(head, body)).await?, Some(reservation)))
}

/// Makes a page in its user's turn, and counts it against their share until it has been sent.
pub async fn within_share(v: &Visit<'_>, making: impl Future<Output = Page>) -> Page {
    let share = share(v);
    let too_much = |over| Fault::new(StatusCode::TOO_MANY_REQUESTS, over);
    let turns =
        v.console.pages.get_or_insert_with(v.user().into(), || Semaphore::new(PAGES_AT_ONCE));
    // A call may take long, and an export has turns of its own.
    let takes_turn = !matches!(v.request(), ("POST", "tool") | (_, "calls.csv"));
    let _turn = if takes_turn { Some(turns.acquire().await?) } else { None };
    share.check_bytes().map_err(too_much)?;
    let (head, mut body) = making.await?.into_parts();
    if let Some(size) = body.size_hint().exact() {
        share.admits(size as usize).map_err(too_much)?;
        body = guarded(to_bytes(body, usize::MAX).await?, share.reserve(size as usize)).into();
    }
    Ok(Response::from_parts(head, body))
}

fn share(v: &Visit) -> Share {
    v.gateway().quota.share(&v.user().into())
}
