//! Copies text and JSON into a record, with secrets masked and the size limited.

mod context;
mod json;
mod node;
mod outline;
#[cfg(test)]
mod tests;
mod tokens;

use std::sync::Arc;

pub(crate) use self::json::copy_json;
use super::text::quote;
use crate::{
    config::Audit,
    redact::{Masker, Place, Secrets},
};

/// The maximum size of the recorded arguments, result or error.
pub(crate) const MAX_BYTES: usize = 4096;

/// The audit settings and known secrets that decide what a record contains.
pub(crate) struct Redactor {
    pub settings: Audit,
    pub secrets: Arc<Secrets>,
}

impl Redactor {
    /// Returns the masker for this user's calls or, without a user, for text that has no owner.
    pub(crate) fn masker(&self, user: Option<&str>) -> Masker {
        let known =
            user.map_or_else(|| self.secrets.for_everyone(), |it| self.secrets.for_user(it));
        known.with_heuristics(&self.settings.redact)
    }
}

/// Appends `text`, masked, as a JSON string of at most about `max` bytes. Returns whether the whole
/// text fitted.
pub(crate) fn copy_text(
    masker: &Masker,
    text: &str,
    place: Place,
    max: usize,
    out: &mut Vec<u8>,
) -> bool {
    quote(&masker.mask_start(text, max, place), text.len() <= max, out.len() + max, out)
}
