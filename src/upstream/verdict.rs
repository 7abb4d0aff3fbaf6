//! What is remembered of the eras that a server speaks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Handshake, Instance};
use crate::wire::{Era, Json, Revision};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub legacy: Option<bool>,
    pub modern: Option<bool>,
    /// How long it took to agree to 2025-11-25, if it has. Such a server survives the probe.
    pub agreed_after: Option<Duration>,
}

impl Instance {
    /// Whether a caller with another handshake would end up with just what this instance has.
    pub(super) fn also_suits(&self, handshake: Handshake) -> bool {
        let pin = self.backend.protocol.map(Revision::era);
        let Some(era) = pin.or(self.status.lock().last_era) else { return false };
        let has_no_other_era = || {
            let Verdict { legacy, modern, .. } = self.verdict();
            pin.is_some() || Some(false) == if era == Era::Modern { legacy } else { modern }
        };
        (era == Era::Modern || self.handshake.offers == handshake.offers)
            && (era == handshake.era || has_no_other_era())
    }

    pub(super) fn verdict(&self) -> Verdict {
        let remembered = self.shared.cache.get(&format!("{}.era", self.fingerprint));
        remembered.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub(super) fn remember(&self, verdict: Verdict) {
        if !self.backend.is_builtin() {
            self.shared
                .cache
                .put(&format!("{}.era", self.fingerprint), Json::of(&verdict).as_bytes());
        }
    }
}
