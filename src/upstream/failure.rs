//! Why a server gave no reply.

use axum::http::StatusCode;

use crate::credentials::Unauthorized;

/// Each reads as the end of a sentence about the server. None holds a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The request never reached it.
    #[error("{0}")]
    Unreachable(String),
    /// It did not take the request, so that one may be sent again in a new session.
    #[error("it has forgotten the session")]
    SessionLost,
    #[error("it answered with HTTP {status}{detail}")]
    Refused { status: StatusCode, detail: String },
    /// The request may have run.
    #[error("{0}")]
    Broken(String),
    /// The server itself has failed. `stderr` is empty, or another sentence with its last output.
    #[error("{reason}{stderr}")]
    Server { reason: String, stderr: String },
    #[error("it was stopped")]
    Stopped,
}

impl Failure {
    /// The text without the server's stderr, and that part.
    pub fn parts(&self) -> (String, &str) {
        match self {
            Self::Server { reason, stderr } => (reason.clone(), stderr),
            other => (other.to_string(), ""),
        }
    }

    pub(super) fn unreachable(why: impl std::fmt::Display) -> Self {
        Self::Unreachable(format!("{why:#}"))
    }

    /// Whether this would have happened to any request, and so tells nothing about the protocol.
    pub(super) fn is_inconclusive(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Stopped => true,
            Self::Refused { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 401 | 403 | 407 | 408 | 429)
            }
            Self::SessionLost | Self::Broken(_) | Self::Server { .. } => false,
        }
    }
}

impl From<Unauthorized> for Failure {
    fn from(Unauthorized { status, advice }: Unauthorized) -> Self {
        Self::Refused { status, detail: advice }
    }
}
