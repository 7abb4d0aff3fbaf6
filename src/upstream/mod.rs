//! The side that faces servers.
//!
//! The [`Pool`] holds [`Instance`]s. An instance uses its [`Connector`] to open one connection at a
//! time, and supervises it. A call takes a [`Lease`] on the instance, and sends its request as an
//! [`Exchange`].

mod backoff;
mod connector;
mod failure;
mod handshake;
mod instance;
mod rpc;
#[cfg(test)]
pub mod testing;

#[cfg(unix)]
pub(crate) use self::connector::child::sweep;
pub(crate) use self::{
    connector::{Connector, ConnectorFactory, Connectors},
    failure::Failure,
    instance::{
        Health, Instance, Lease, Observer, Pool, ServerState, StateLoss, Subscription, Topic,
    },
    rpc::{Exchange, Listing, ServerEvent, ServerRequest},
};
