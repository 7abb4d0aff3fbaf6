//! Argument rules and rate limits, which restrict how a caller may use the tools that they can see.

mod exposure;
mod paths;
mod rates;
mod rules;
mod schema;
mod urls;

pub(crate) use self::{
    exposure::exposures,
    rates::RateLimiter,
    rules::{RuleContext, check_arguments, reads_disk},
    schema::may_take,
};
