//! Why a server gave no reply.

use axum::http::StatusCode;

/// Each reads as the end of a sentence about the server. None holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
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
    #[error("it was stopped")]
    Stopped,
}

impl Failure {
    /// Whether this would have happened to any request, and so tells nothing about the protocol.
    pub(super) fn is_inconclusive(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Stopped => true,
            Self::Refused { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 401 | 403 | 407 | 408 | 429)
            }
            Self::SessionLost | Self::Broken(_) => false,
        }
    }
}

/// The start of a server's text, as one harmless line.
pub(super) fn excerpt(text: &str, longest: usize) -> String {
    let plain = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    plain.take(longest).collect()
}
