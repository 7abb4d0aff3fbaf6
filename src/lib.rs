//! An MCP gateway: many servers and a system monitor behind one endpoint.

pub mod config;
pub mod store;
pub mod sysmon;
pub mod wire;
