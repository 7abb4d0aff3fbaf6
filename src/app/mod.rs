//! Setting up the process: the state folder and its key.

pub mod key;
