//! Finds secrets in text, and masks them.
//!
//! A secret is found by its value if the gateway knows it, and otherwise by heuristics. Members
//! choose their own secrets, so a member's secrets are masked only in that member's own data.

mod known;
mod masker;
mod set;
pub mod shapes;
#[cfg(test)]
mod tests;

pub use self::{
    known::{Credential, EVERYONE, Secrets},
    masker::{MASK, Masker, Place},
    set::SecretSet,
};
