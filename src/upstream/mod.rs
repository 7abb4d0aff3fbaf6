//! Facing servers.
//!
//! The [`Pool`] holds [`Instance`]s. An instance supervises one child or remote session at a time,
//! which once it has shaken hands is a [`Connection`] over a `Link`. Each request on it is an
//! [`Exchange`], under an id of the gateway's own.

mod backoff;
mod builtin;
mod capacity;
mod child;
mod connection;
mod exchange;
mod failure;
mod feed;
mod handshake;
mod inbound;
mod instance;
mod keyring;
mod lease;
mod link;
mod listing;
mod oauth;
mod pending;
mod pool;
mod question;
mod recover;
mod remote;
mod secrets;
mod server_log;
mod start_slots;
mod state_loss;
mod stray;
mod supervise;
mod throttle;
mod verdict;

use std::sync::Arc;

use futures_util::future::BoxFuture;

#[cfg(unix)]
pub use self::child::sweep;
pub use self::{
    child::environment,
    connection::Connection,
    exchange::{Event, Exchange},
    failure::Failure,
    feed::{Subscription, Topic},
    handshake::Handshake,
    instance::{Health, Instance},
    keyring::Keyring,
    lease::Lease,
    listing::Listing,
    oauth::Account,
    pending::{Patron, SessionId},
    pool::{Owner, Pool, User, Viewpoint},
    question::Question,
    state_loss::StateLoss,
};
use crate::{sysmon::GatewayStatus, wire::ListKind};

/// Hears of all that instances do outside any call.
pub trait Observer: Send + Sync {
    /// The instance has listed what it offers, after announcing changes to these lists if any.
    /// Once it `has_served` a call, what it lists may be its owner's private business.
    fn listed(
        &self,
        instance: &Arc<Instance>,
        before: Option<Arc<Listing>>,
        announced: &[ListKind],
        has_served: bool,
    );

    /// The instance has stopped, or has failed to start.
    fn ended(&self, instance: &Arc<Instance>, failure: Option<&Failure>);

    /// A log message or question that belongs to no call, from an instance that only this session uses.
    fn stray(&self, session: SessionId, event: Event);

    /// A child that had served calls was stopped. A shared one has no `owner`.
    fn lost_state(&self, server: &str, owner: Option<&str>, loss: &StateLoss);

    /// False once the session has ended.
    fn has_session(&self, session: SessionId) -> bool;

    /// What sysmon tells this caller about the gateway.
    fn status(self: Arc<Self>, viewpoint: Viewpoint) -> BoxFuture<'static, GatewayStatus>;
}
