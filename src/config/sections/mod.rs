//! The tables of the config file.
//!
//! A type named `…Entry` is a table as it is written. Its `resolve` method validates it, reports
//! any mistakes, and returns the type that the rest of the gateway uses.

pub(crate) mod audit;
pub(crate) mod http;
pub(crate) mod launch;
pub(crate) mod limits;
pub(crate) mod oauth;
pub(crate) mod oidc;
pub(crate) mod profile;
pub(crate) mod rule;
pub(crate) mod server;
pub(crate) mod server_entry;
pub(crate) mod store;
pub(crate) mod user;
