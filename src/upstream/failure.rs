//! Why a server gave no reply.

use axum::http::StatusCode;

use crate::credentials::Unauthorized;

/// The reason why a request got no reply. Each message is worded to end a sentence about the
/// server, and contains no secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Failure {
    /// The request never reached the server.
    #[error("{0}")]
    Unreachable(String),
    /// The server did not accept the request, so the request may be sent again in a new session.
    #[error("it has forgotten the session")]
    SessionLost,
    #[error("it answered with HTTP {status}{detail}")]
    Refused { status: StatusCode, detail: String },
    /// The connection or the protocol failed. The request may have run.
    #[error("{0}")]
    Broken(String),
    /// The server itself has failed. `stderr` is empty, or another sentence with its last output.
    #[error("{reason}{stderr}")]
    Server { reason: String, stderr: String },
    #[error("it was stopped")]
    Stopped,
}

impl Failure {
    /// Returns the message without the server's stderr, and the stderr part separately.
    pub(crate) fn parts(&self) -> (String, &str) {
        match self {
            Self::Server { reason, stderr } => (reason.clone(), stderr),
            other => (other.to_string(), ""),
        }
    }

    pub(super) fn unreachable(why: impl std::fmt::Display) -> Self {
        Self::Unreachable(format!("{why:#}"))
    }

    /// Whether any request would have failed in this way. Such a failure says nothing about the
    /// revisions that the server supports.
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
