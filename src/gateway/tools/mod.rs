//! The tools that the gateway answers itself. Their calls go through the same phases as any other.

pub(crate) mod search;
