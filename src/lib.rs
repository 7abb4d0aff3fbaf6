//! An MCP gateway: many servers and a system monitor behind one endpoint.

#![cfg_attr(not(test), warn(unreachable_pub))]

mod admin;
mod app;
mod audit;
mod catalog;
mod cli;
mod clock;
mod config;
mod console;
mod credentials;
mod endpoint;
mod environment;
mod escape;
#[cfg(test)]
mod fuzz;
mod gateway;
mod hosts;
mod http_client;
mod identity;
mod live_config;
mod local;
mod logging;
mod policy;
mod quota;
mod redact;
mod store;
mod sysmon;
mod telemetry;
mod upstream;
mod weak_map;
mod wire;
mod workspace;

pub use cli::main;

/// What `benches/audit.rs` needs to write and query a large audit log. It is not a stable API.
#[doc(hidden)]
pub mod bench {
    pub use crate::{
        audit::{CallDetails, Dimension, Filter, Index, Journal, Outcome},
        config::{Audit, Location},
        redact::Secrets,
        store::State,
        wire::{Json, Method, Object},
    };
}
