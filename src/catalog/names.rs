//! Makes names for tools and prompts that every host accepts and can tell apart.

use std::collections::HashSet;

use crate::config::{ExposedName, Server};

const HASH_DIGITS: usize = 6;
const MAX_STEM_LEN: usize = ExposedName::MAX_LEN - HASH_DIGITS - 1;

/// Returns the qualified name, which patterns match. It is never shortened, renamed or given
/// another prefix.
pub(crate) fn qualified(server: &Server, original: &str) -> String {
    format!("{}__{original}", server.name())
}

/// Returns the name that an item gets if that name is valid and not taken.
pub(crate) fn preferred(server: &Server, original: &str) -> String {
    match server.prefix.as_deref().unwrap_or(server.name()) {
        "" => original.to_owned(),
        prefix => format!("{prefix}__{original}"),
    }
}

/// Returns the common start of all names that are made with this server's prefix. It may be empty.
pub(crate) fn common_start(server: &Server) -> String {
    let start = preferred(server, "");
    if is_valid(&start) && start.len() <= MAX_STEM_LEN { start } else { stem(&start) }
}

pub(crate) fn is_valid(name: &str) -> bool {
    (1..=ExposedName::MAX_LEN).contains(&name.len()) && name.chars().all(ExposedName::allows)
}

/// Assigns names that still differ after a host has dropped case and separators.
#[derive(Default)]
pub(crate) struct Namer {
    taken: HashSet<String>,
}

impl Namer {
    /// Assigns `wanted` if it is valid and free, and otherwise a shortened form with a hash. The
    /// hash depends only on `identity`, so it is the same whatever else is configured.
    pub(crate) fn assign(&mut self, wanted: &str, identity: &str) -> String {
        let plain = with_allowed_characters(wanted);
        let is_usable = wanted.is_ascii() && is_valid(&plain) && !folded(&plain).is_empty();
        let hashed = (0_u64..).map(|attempt| {
            let hash = blake3::hash(&[identity.as_bytes(), &attempt.to_le_bytes()].concat());
            format!("{}_{}", stem(wanted), &hash.to_hex()[..HASH_DIGITS])
        });
        let mut candidates = is_usable.then_some(plain).into_iter().chain(hashed);
        candidates.find(|name| self.taken.insert(folded(name))).expect("the attempts never end")
    }
}

fn with_allowed_characters(name: &str) -> String {
    let ascii = name.chars().filter(char::is_ascii);
    ascii.map(|c| if ExposedName::allows(c) { c } else { '_' }).collect()
}

fn stem(name: &str) -> String {
    let plain = with_allowed_characters(name);
    let plain = plain.trim_start_matches(['_', '-']);
    plain[..plain.len().min(MAX_STEM_LEN)].trim_end_matches(['_', '-']).to_owned()
}

/// Returns a name without case and separators, which is how some hosts compare names.
pub(crate) fn folded(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}
