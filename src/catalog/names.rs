//! Names that every host accepts and keeps apart.

use std::collections::HashSet;

use crate::config::{ExposedName, Server};

const HASH_DIGITS: usize = 6;
const LONGEST_STEM: usize = ExposedName::MAX_LEN - HASH_DIGITS - 1;

/// The name that patterns match: never cut, renamed or given another prefix.
pub fn qualified(server: &Server, original: &str) -> String {
    format!("{}__{original}", server.name())
}

/// The name that an item gets if that is valid and free.
pub fn wanted(server: &Server, original: &str) -> String {
    match server.prefix.as_deref().unwrap_or(server.name()) {
        "" => original.to_owned(),
        prefix => format!("{prefix}__{original}"),
    }
}

/// How every name starts that comes from this server's prefix. It may be empty.
pub fn common_start(server: &Server) -> String {
    let start = wanted(server, "");
    if is_valid(&start) && start.len() <= LONGEST_STEM { start } else { stem(&start) }
}

pub fn is_valid(name: &str) -> bool {
    (1..=ExposedName::MAX_LEN).contains(&name.len()) && name.chars().all(ExposedName::allows)
}

/// Hands out names that differ even after a host has dropped case and separators.
#[derive(Default)]
pub struct Namer {
    taken: HashSet<String>,
}

impl Namer {
    /// The hash comes from `identity` alone, so it is the same whatever else is configured.
    pub fn claim(&mut self, wanted: &str, identity: &str) -> String {
        let plain = with_allowed_characters(wanted);
        let is_whole = wanted.is_ascii() && is_valid(&plain) && !folded(&plain).is_empty();
        let hashed = (0_u64..).map(|attempt| {
            let hash = blake3::Hasher::new()
                .update(identity.as_bytes())
                .update(&attempt.to_le_bytes())
                .finalize();
            format!("{}_{}", stem(wanted), &hash.to_hex()[..HASH_DIGITS])
        });
        let mut candidates = is_whole.then_some(plain).into_iter().chain(hashed);
        candidates
            .find(|name| self.taken.insert(folded(name)))
            .expect("there is no end to the attempts")
    }
}

fn with_allowed_characters(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii)
        .map(|c| if ExposedName::allows(c) { c } else { '_' })
        .collect()
}

fn stem(name: &str) -> String {
    let plain = with_allowed_characters(name);
    let plain = plain.trim_start_matches(['_', '-']);
    plain[..plain.len().min(LONGEST_STEM)].trim_end_matches(['_', '-']).to_owned()
}

/// What is left of a name after a host has dropped case and separators.
pub fn folded(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}
