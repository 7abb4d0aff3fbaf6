//! The transports that clients connect to: stdio, Streamable HTTP, and the older HTTP+SSE.

pub mod auth;
mod dispatch;
pub mod http;
pub mod stdio;
