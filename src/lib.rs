//! An MCP gateway: many servers and a system monitor behind one endpoint.

pub mod admin;
pub mod app;
pub mod audit;
pub mod catalog;
pub mod cli;
pub mod clock;
pub mod config;
pub mod console;
pub mod credentials;
pub mod endpoint;
pub mod environment;
pub mod escape;
#[cfg(test)]
mod fuzz;
pub mod gateway;
pub mod hosts;
pub mod http_client;
pub mod identity;
pub mod live_config;
pub mod policy;
pub mod quota;
pub mod redact;
pub mod store;
pub mod sysmon;
pub mod telemetry;
pub mod upstream;
pub mod weak_map;
pub mod wire;
