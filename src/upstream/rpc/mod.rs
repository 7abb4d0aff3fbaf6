//! JSON-RPC with one server, over any transport.
//!
//! A [`Link`] sends messages through a [`Transport`], and delivers each message from the server to
//! the request that it belongs to. A [`Connection`] owns a link, and knows the agreed revision.
//! Each request on it is an [`Exchange`], under an id that the gateway chooses.

mod connection;
mod context;
mod exchange;
mod inbound;
mod link;
mod listing;
mod pending;
mod pipe;
mod recover;
mod server_log;
mod server_request;
#[cfg(test)]
mod tests;
mod throttle;

pub(crate) use self::{
    connection::{Connection, HOUSEKEEPING_TIMEOUT, modern_meta},
    context::LinkContext,
    exchange::{Exchange, ServerEvent},
    link::{Link, Outgoing, SourceRequest, Transport},
    listing::Listing,
    pipe::Pipe,
    server_log::{LogKind, ServerLog},
    server_request::ServerRequest,
};
