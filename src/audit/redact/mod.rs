//! What the journal keeps of a text or a JSON value: no secrets, and not too much.

mod context;
mod json;
mod outline;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

pub use self::json::copy_json;
use super::text::quote;
use crate::{
    config::Audit,
    redact::{Masker, Place, Secrets},
};

/// The most that is kept of arguments, a result or an error, in bytes.
pub const CAP: usize = 4096;

pub struct Redactor {
    pub settings: Audit,
    pub secrets: Arc<Secrets>,
}

impl Redactor {
    /// What is masked in this user's calls, or else in what belongs to nobody.
    pub fn masker(&self, user: Option<&str>) -> Masker {
        let known =
            user.map_or_else(|| self.secrets.for_everyone(), |it| self.secrets.for_user(it));
        known.with_shapes(&self.settings.redact)
    }
}

/// Appends `text`, masked, as a JSON string of about `cap` bytes at most. Returns whether that is
/// all of it.
pub fn copy_text(masker: &Masker, text: &str, place: Place, cap: usize, out: &mut Vec<u8>) -> bool {
    quote(&masker.mask_start(text, cap, place), text.len() <= cap, out.len() + cap, out)
}
