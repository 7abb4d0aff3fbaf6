//! Finds secrets in text, and masks them.
//!
//! A secret is found by its value if the gateway knows it, and otherwise by heuristics. Members
//! choose their own secrets, so a member's secrets are masked only in that member's own data.

pub(crate) mod heuristics;
mod masker;
mod registry;
mod set;
#[cfg(test)]
mod tests;

pub use self::registry::Secrets;
pub(crate) use self::{
    masker::{MASK, Masker, Place},
    registry::{Credential, EVERYONE},
    set::SecretSet,
};
