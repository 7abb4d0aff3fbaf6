//! The value types that several tables of the config use.

pub mod host_pattern;
pub mod pattern;
pub mod period;
pub mod rate;
pub mod scalar;
pub mod spanned;
pub mod template;
