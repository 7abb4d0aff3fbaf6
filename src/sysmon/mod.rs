//! The built-in system monitor.
