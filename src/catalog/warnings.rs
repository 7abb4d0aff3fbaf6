//! Logs the warnings of views: what was withheld or renamed, and the settings that match nothing.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;

use super::View;

/// The most warnings that are logged for one server, so that a server whose list keeps changing
/// cannot hide the warnings about the others.
const MAX_WARNINGS_PER_SERVER: usize = 1_000;

/// The digests of the warnings that were logged, by server. Each warning is logged once.
#[derive(Default)]
pub(super) struct WarningLog(Mutex<HashMap<Option<String>, HashSet<blake3::Hash>>>);

impl WarningLog {
    pub(crate) fn log_new(&self, view: &View) {
        for (server, warning) in view.warnings() {
            let digest = blake3::hash(warning.as_bytes());
            let mut all = self.0.lock();
            let logged = all.entry(server.map(String::from)).or_default();
            if logged.len() < MAX_WARNINGS_PER_SERVER && logged.insert(digest) {
                tracing::warn!("{warning}");
            }
        }
    }
}
