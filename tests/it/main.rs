//! The gateway as its users meet it: the real binary, with real processes and sockets.

mod audit;
mod relay;
mod support;
