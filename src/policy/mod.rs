//! What a caller may do with what they can see: argument rules and rate limits.

mod exposure;
mod paths;
mod rates;
mod rules;
mod urls;

pub use self::{
    exposure::exposures,
    rates::Meter,
    rules::{Setting, check_arguments},
};
