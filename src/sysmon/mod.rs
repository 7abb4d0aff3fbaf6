//! The built-in system monitor, an MCP server like any other.
//!
//! Nothing is read until a tool is called. A reading that the platform lacks is `None`, which is
//! `null` in structured content and "not available" in text; it is never a zero.

mod cpu;
mod cpu_quota;
mod dashboard;
mod disk;
mod findings;
mod gateway;
mod gpu;
mod memory;
mod memory_slots;
mod monitor;
mod network;
mod overview;
mod process;
mod schema;
mod server;
mod system;
#[cfg(test)]
mod tests;
mod text;
mod units;
mod window;

pub(crate) use dashboard::DashboardStats;
pub(crate) use gateway::{GatewayStatus, ServerStatus};
pub(crate) use memory::is_short_of_memory;
pub(crate) use monitor::Monitor;
pub(crate) use server::{Sysmon, Viewer};
