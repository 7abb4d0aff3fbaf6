//! An MCP gateway: many servers and a system monitor behind one endpoint.

pub mod sysmon;
