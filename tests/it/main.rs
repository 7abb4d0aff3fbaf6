//! The gateway as its users meet it: the real binary, with real processes and sockets.

mod relay;
mod support;
