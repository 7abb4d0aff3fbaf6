//! What a caller may do with what they can see: argument rules and rate limits.

mod exposure;
mod paths;
mod rates;
mod rules;
mod schema;
mod urls;

pub use self::{
    exposure::exposures,
    rates::{Meter, RateExceeded},
    rules::{Setting, check_arguments, reads_disk},
    schema::may_take,
};
