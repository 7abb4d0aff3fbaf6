//! The error that a handler returns in place of its page.

use axum::{
    Extension,
    http::StatusCode,
    response::{IntoResponse, Response},
};

pub(crate) type PageResult<T = Response> = Result<T, PageError>;

/// A status and a message for the reader. Any other error converts to this with status 500.
#[derive(Clone)]
pub(crate) struct PageError {
    pub status: StatusCode,
    pub message: String,
}

impl PageError {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn bad_request(error: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{error:#}"))
    }
}

impl<E: Into<anyhow::Error>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
    }
}

/// The error is only attached to the response here. The middleware in `routes.rs` renders it,
/// because the error page depends on the request's language and user.
impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
