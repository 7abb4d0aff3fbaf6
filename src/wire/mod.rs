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
pub(crate) mod headers;
mod json;
mod lines;
mod message;
pub(crate) mod meta;
mod method;
mod object;
mod output;
mod queue;
mod revision;
mod scan;
mod string;
#[cfg(unix)]
mod unix_stream;

pub(crate) use capabilities::{ClientFeatures, LogLevel};
pub(crate) use embedded::{Surroundings, embedded_messages, reply_ids};
pub(crate) use error::RpcError;
pub(crate) use frame::{Frame, Malformed};
pub use json::Json;
pub(crate) use lines::{LineReader, write_lines};
pub(crate) use message::{Message, Notification, Reply, Request};
pub(crate) use method::ListKind;
pub use method::Method;
pub use object::Object;
pub(crate) use output::{Chunks, Output, guarded};
pub(crate) use queue::Queue;
pub(crate) use revision::{Era, Revision};
pub(crate) use scan::JsonError;
use scan::Scanner;
pub(crate) use string::closing_quote;
#[cfg(unix)]
pub(crate) use unix_stream::UnixStream;
