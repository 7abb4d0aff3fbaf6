//! Applies each user's quota to the console's forms and pages.

use axum::{
    body::{Body, HttpBody, to_bytes},
    extract::Request,
    http::{Method, StatusCode},
    response::Response,
};
use http_body_util::Limited;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    PageError, PageRequest, PageResult, RouterState, UserRequest, request::MAX_FORM_BYTES,
};
use crate::{
    quota::{Reservation, Share},
    wire::guarded,
};

/// The largest form that is read without a session. The sign-in form fits in it.
const MAX_ANONYMOUS_FORM_BYTES: u64 = 16 * 1024;
/// How many of one user's pages are rendered at the same time. Each may query the database.
const MAX_CONCURRENT_PAGES: usize = 2;

/// Reads a request. A large form is read only for someone who is signed in, and counts against
/// their quota until the reservation is dropped. A large form from anyone else is ignored.
pub(crate) async fn read_request(
    state: &RouterState,
    request: Request,
) -> Result<(PageRequest, Option<Reservation>), StatusCode> {
    let (head, body) = request.into_parts();
    let read = |body| PageRequest::read(state, head.clone(), body);
    let size = body.size_hint().upper().unwrap_or(u64::MAX);
    if size <= MAX_ANONYMOUS_FORM_BYTES {
        return Ok((read(body).await?, None));
    }
    let without_form = read(Body::empty()).await?;
    let Ok(req) = UserRequest::authenticate(&without_form).await else {
        if body.size_hint().exact().is_some() {
            return Ok((without_form, None));
        }
        let body = Body::new(Limited::new(body, MAX_ANONYMOUS_FORM_BYTES as usize));
        return Ok((read(body).await?, None));
    };
    let reservation = share(&req).reserve(0);
    let size = size.min(MAX_FORM_BYTES as u64) as usize;
    reservation.add_request(size).or(Err(StatusCode::TOO_MANY_REQUESTS))?;
    Ok((read(body).await?, Some(reservation)))
}

/// Waits until the user may have another page rendered. A tool call takes no permit because it may
/// be slow, and an export takes none because it has a limit of its own.
pub(crate) async fn acquire_permit(req: &UserRequest) -> Option<OwnedSemaphorePermit> {
    if matches!((&req.head.method, req.page_name()), (&Method::POST, "tool") | (_, "calls.csv")) {
        return None;
    }
    let new = || Semaphore::new(MAX_CONCURRENT_PAGES);
    req.console.page_permits.get_or_insert_with(req.user().into(), new).acquire_owned().await.ok()
}

/// Fails if the user's memory quota is used up.
pub(crate) fn check(req: &UserRequest) -> PageResult<()> {
    share(req).check_bytes().map_err(over_quota)
}

/// Counts a page against its user's quota until it has been sent. A streamed body is not counted.
pub(crate) async fn charge(req: &UserRequest, page: Response) -> PageResult {
    let (share, (head, mut body)) = (share(req), page.into_parts());
    if let Some(size) = body.size_hint().exact() {
        share.check_message(size as usize).map_err(over_quota)?;
        body = guarded(to_bytes(body, usize::MAX).await?, share.reserve(size as usize)).into();
    }
    Ok(Response::from_parts(head, body))
}

fn over_quota(error: impl ToString) -> PageError {
    PageError::new(StatusCode::TOO_MANY_REQUESTS, error)
}

fn share(req: &UserRequest) -> Share {
    req.gateway().quota.share(&req.user().into())
}
