//! MCP's wire format: JSON-RPC envelopes, framing, HTTP headers and protocol revisions.
//!
//! Payloads are kept as the bytes that arrived. They are validated once, are parsed only as deep as
//! the gateway needs to read, and never contain a line break.

mod capabilities;
mod embedded;
mod error;
mod frame;
#[cfg(test)]
mod fuzz;
pub mod headers;
mod json;
mod lines;
mod message;
pub mod meta;
mod method;
mod object;
mod output;
mod queue;
mod revision;
mod scan;
mod string;

pub use capabilities::{ClientFeatures, LogLevel};
pub use embedded::{Surroundings, embedded_messages, reply_ids};
pub use error::RpcError;
pub use frame::{Frame, Malformed};
pub use json::Json;
pub use lines::{LineReader, write_lines};
pub use message::{Message, Notification, Reply, Request};
pub use method::{ListKind, Method};
pub use object::Object;
pub use output::{Chunks, Output, guarded};
pub use queue::Queue;
pub use revision::{Era, Revision};
pub use scan::JsonError;
use scan::Scanner;
pub use string::closing_quote;
