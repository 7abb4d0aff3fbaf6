//! What is said on the local socket. Both sides are the same build, so this can change freely.
//!
//! The gateway sends its token, the client sends one [`Request`], and the gateway sends one
//! `Result`. Each is a line of JSON. What follows depends on the request.

use serde::{Deserialize, Serialize};

use crate::workspace::Origin;

/// How a gateway was started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    /// Shared by the hosts of one OS user.
    Background,
    /// One host's own.
    Private,
    Http,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Serve a host. The answer is `limits.message`, and MCP follows. Once the host has left and
    /// its servers have stopped, the gateway closes the [`Self::Log`] connection with the same `id`.
    Attach {
        id: u64,
        origin: Origin,
        profile: Option<String>,
    },
    /// Send the gateway's log from now on.
    Log {
        id: u64,
    },
    /// Serve the console on this port of 127.0.0.1, until the connection closes. The answer is the
    /// link that opens it.
    Console {
        origin: Origin,
        port: u16,
    },
    Reload,
    /// The answer is a [`Report`](crate::app::Report).
    Status,
    /// The answer is a list of [`Chunk`](super::Chunk)s. With `follow`, more such lists come.
    Logs {
        server: String,
        follow: bool,
    },
    /// The answer says whether the old instances have all stopped.
    Restart {
        server: String,
    },
}

/// The gateway will not do what was asked. This is the reason.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refusal(pub String);
