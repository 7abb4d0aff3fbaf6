//! The extractors, which check who may open a page before its handler runs.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock},
};

use axum::{Extension, extract::FromRequestParts, http::request::Parts};
use tokio::sync::OwnedSemaphorePermit;

use super::{PageError, PageRequest, PageResult, UserRequest, quota};

/// The user of a request and their permit to render a page, once an extractor has found them.
///
/// The middleware shares this with the extractors, so that it can charge the response to the user.
pub(crate) type SignedIn = Arc<OnceLock<(UserRequest, Option<OwnedSemaphorePermit>)>>;

/// A request from an administrator. Any other user gets status 403.
pub(crate) struct AdminRequest(UserRequest);

impl AdminRequest {
    pub(crate) fn new(req: UserRequest) -> PageResult<Self> {
        if req.is_admin() { Ok(Self(req)) } else { Err(req.forbidden()) }
    }
}

impl Deref for AdminRequest {
    type Target = UserRequest;

    fn deref(&self) -> &UserRequest {
        &self.0
    }
}

impl FromRequestParts<()> for PageRequest {
    type Rejection = PageError;

    async fn from_request_parts(head: &mut Parts, _: &()) -> PageResult<Self> {
        Ok(Extension::<Self>::from_request_parts(head, &()).await?.0)
    }
}

/// Each use takes one of the user's permits, so a handler must have only one such argument.
impl FromRequestParts<()> for UserRequest {
    type Rejection = PageError;

    async fn from_request_parts(head: &mut Parts, _: &()) -> PageResult<Self> {
        let req = Self::authenticate(&PageRequest::from_request_parts(head, &()).await?).await?;
        let signed_in = Extension::<SignedIn>::from_request_parts(head, &()).await?;
        let _ = signed_in.set((req.clone(), quota::acquire_permit(&req).await));
        quota::check(&req).map(|()| req)
    }
}

impl FromRequestParts<()> for AdminRequest {
    type Rejection = PageError;

    async fn from_request_parts(head: &mut Parts, _: &()) -> PageResult<Self> {
        Self::new(UserRequest::from_request_parts(head, &()).await?)
    }
}
