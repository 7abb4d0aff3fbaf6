//! Finds secrets in text, and masks them.
//!
//! A secret is found by its value, if the gateway knows it, or else by its shape. Members choose
//! their own secrets, so those mask only what belongs to the same member.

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
