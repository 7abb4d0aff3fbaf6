//! MCP as it travels: envelopes, framing, headers and revisions.
//!
//! Payloads stay the bytes they arrived as. They are validated once, opened only as deep as the
//! gateway must read, and never hold a line break.

mod capabilities;
mod embedded;
mod error;
mod frame;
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

pub use capabilities::{LogLevel, Offers};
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
pub use string::closing_quote;
