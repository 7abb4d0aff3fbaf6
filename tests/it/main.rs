//! The gateway as its users meet it: the real binary, with real processes and sockets.

mod audit;
mod catalog;
mod config;
mod console;
mod credentials;
mod desktop;
mod hosts;
mod http;
mod leaks;
mod limits;
mod listings;
mod operators;
mod output;
mod pairings;
mod pins;
mod processes;
mod properties;
mod questions;
mod relay;
mod release;
mod reload;
mod remote;
#[cfg(target_os = "linux")]
mod replicas;
mod resources;
mod revisions;
mod running;
mod search;
mod soak;
mod supervision;
mod support;
mod sysmon;
mod team;
