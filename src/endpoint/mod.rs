//! Facing clients: stdio, Streamable HTTP, and the older HTTP+SSE.

mod dialogue;
pub mod http;
pub mod stdio;
