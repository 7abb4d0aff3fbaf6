//! Logs what a view has withheld, renamed or found misspelled.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::View;

/// For each server, so that one whose list never stops changing cannot hide the others' remarks.
const MOST_LOGGED: usize = 1_000;

/// The digests of the remarks that were logged, by server. Each is logged once.
#[derive(Default)]
pub(super) struct WarningLog(Mutex<HashMap<Option<String>, HashSet<blake3::Hash>>>);

impl WarningLog {
    pub fn add(&self, view: &View) {
        for (server, warning) in view.warnings() {
            let digest = blake3::hash(warning.as_bytes());
            let mut all = self.0.lock();
            let logged = all.entry(server.map(String::from)).or_default();
            if logged.len() < MOST_LOGGED && logged.insert(digest) {
                tracing::warn!("{warning}");
            }
        }
    }
}
