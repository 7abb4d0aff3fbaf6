//! The `error` member of a JSON-RPC response.

use std::{borrow::Cow, fmt};

use bytesize::ByteSize;
use rmcp::{ErrorData, model::ErrorCode};

use super::{Json, Object};
use crate::quota::OverQuota;

/// A JSON-RPC error object. It stays raw like any payload, so that a server's errors pass
/// unchanged.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{} ({})", self.message(), .0.get("code").unwrap_or(&Json::NULL))]
pub struct RpcError(pub Object);

impl RpcError {
    pub fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self(Object::new().with("code", Json::of(&code)).with("message", &*message.to_string()))
    }

    pub fn invalid_request(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::INVALID_PARAMS, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::INTERNAL_ERROR, message)
    }

    pub fn method_not_found(method: impl fmt::Display) -> Self {
        Self::new(ErrorCode::METHOD_NOT_FOUND, format_args!("Method not found: {method}"))
    }

    pub fn too_large(limit: ByteSize) -> Self {
        Self::invalid_request(format_args!("The message is larger than limits.message ({limit})"))
    }

    pub fn ambiguous_key(key: &str) -> Self {
        let message = format_args!("The key `{key}` is repeated, or spelled in another case");
        Self::invalid_params(message)
    }

    pub fn with_data(self, data: impl Into<Json>) -> Self {
        Self(self.0.with("data", data))
    }

    pub fn code(&self) -> Option<ErrorCode> {
        self.0.get("code")?.decode()
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        self.code() == Some(code)
    }

    pub fn message(&self) -> Cow<'_, str> {
        self.0.text("message").unwrap_or_default()
    }
}

impl From<ErrorData> for RpcError {
    fn from(error: ErrorData) -> Self {
        Self(Json::of(&error).object().expect("a struct serializes as an object"))
    }
}

impl From<OverQuota> for RpcError {
    fn from(error: OverQuota) -> Self {
        Self::internal(error)
    }
}
