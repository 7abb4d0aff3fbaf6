//! The transports that clients connect to: stdio, Streamable HTTP, and the older HTTP+SSE.

pub(crate) mod auth;
mod dispatch;
pub(crate) mod http;
pub(crate) mod stdio;
