//! The tables of the config file.
//!
//! A type named `…Entry` is a table as it is written. Its `resolve` method validates it, reports
//! any mistakes, and returns the type that the rest of the gateway uses.

pub mod audit;
pub mod http;
pub mod launch;
pub mod limits;
pub mod oauth;
pub mod oidc;
pub mod profile;
pub mod rule;
pub mod server;
pub mod server_entry;
pub mod store;
pub mod user;
