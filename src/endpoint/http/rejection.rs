//! The error response for a request that is rejected before it reaches the gateway.

use std::fmt::Display;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::response;
use crate::wire::{Json, Malformed, Message, RpcError};

pub(crate) type HttpResult<T = Response> = Result<T, Rejection>;

/// An HTTP status, with a JSON-RPC error as its body.
pub(crate) struct Rejection {
    status: StatusCode,
    id: Json,
    error: RpcError,
    /// The value of the `WWW-Authenticate` header.
    challenge: Option<HeaderValue>,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, error: RpcError) -> Self {
        Self { status, id: Json::NULL, error, challenge: None }
    }

    pub(super) fn invalid(status: StatusCode, reason: impl Display) -> Self {
        Self::new(status, RpcError::invalid_request(reason))
    }

    pub(super) fn with_challenge(self, challenge: String) -> Self {
        Self { challenge: challenge.try_into().ok(), ..self }
    }

    pub(super) fn stopping() -> Self {
        let error = RpcError::internal("The gateway is stopping; nothing was run");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub(super) fn with_id(self, id: Option<&Json>) -> Self {
        Self { id: id.cloned().unwrap_or(self.id), ..self }
    }
}

impl From<RpcError> for Rejection {
    fn from(error: RpcError) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}

impl From<Malformed> for Rejection {
    fn from(malformed: Malformed) -> Self {
        let id = malformed.id.filter(|_| !malformed.is_response);
        Self::from(malformed.error).with_id(id.as_ref())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let challenge = self.challenge.map(|challenge| [(header::WWW_AUTHENTICATE, challenge)]);
        let message = Message::Response { id: self.id, reply: Err(self.error) };
        (challenge, response::json(self.status, &message, ())).into_response()
    }
}
