//! The value types that several tables of the config use.

pub(crate) mod host_pattern;
pub(crate) mod pattern;
pub(crate) mod period;
pub(crate) mod rate;
pub(crate) mod scalar;
pub(crate) mod spanned;
pub(crate) mod template;
