//! The local socket, through which hosts and commands reach a gateway that is running.
//!
//! Every gateway listens on one, which only its OS user can open, and puts a [`Record`] of it in
//! the state folder. `mcpbay serve` finds the background gateway of its config there, or starts
//! it, and then only relays its host's messages.

mod background;
mod console;
mod logs;
mod records;
mod relay;
mod request;
mod restart;
mod running;
mod server;
mod socket;
mod tracker;

pub(crate) use self::{
    background::{Background, launch},
    console::OpenConsole,
    logs::Chunk,
    relay::relay,
    request::{Kind, Request},
    restart::Restarted,
    running::RunningGateway,
    server::Server,
    socket::{Connection, Record},
};
