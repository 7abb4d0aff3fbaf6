//! A request that is turned away before it reaches the gateway.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::respond;
use crate::wire::{Json, Malformed, Message, RpcError};

pub struct Refusal {
    status: StatusCode,
    id: Json,
    error: RpcError,
    challenge: Option<HeaderValue>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, error: RpcError) -> Self {
        Self { status, id: Json::NULL, error, challenge: None }
    }

    pub(super) fn with_challenge(self, challenge: String) -> Self {
        Self { challenge: challenge.try_into().ok(), ..self }
    }

    pub(super) fn stopping() -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            RpcError::internal("The gateway is stopping; nothing was run"),
        )
    }

    pub(super) fn of_request(self, id: Option<&Json>) -> Self {
        Self { id: id.cloned().unwrap_or(self.id), ..self }
    }
}

impl From<RpcError> for Refusal {
    fn from(error: RpcError) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        Self::from(malformed.error)
            .of_request(malformed.id.as_ref().filter(|_| !malformed.is_response))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = self.challenge.map(|challenge| [(header::WWW_AUTHENTICATE, challenge)]);
        let message = Message::Response { id: self.id, reply: Err(self.error) };
        (challenge, respond::json(self.status, &message, ())).into_response()
    }
}
