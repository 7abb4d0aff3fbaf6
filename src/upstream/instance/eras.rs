//! What is remembered of the eras that a server speaks.

use super::Instance;
use crate::{
    identity::Handshake,
    upstream::handshake::KnownEras,
    wire::{Era, Json, Revision},
};

impl Instance {
    /// Whether a caller with another handshake would end up with just what this instance has.
    pub(super) fn also_suits(&self, handshake: Handshake) -> bool {
        let pin = self.backend.protocol.map(Revision::era);
        let Some(era) = pin.or(self.status.lock().last_era) else { return false };
        let has_no_other_era = || {
            let KnownEras { legacy, modern, .. } = self.known_eras();
            pin.is_some() || Some(false) == if era == Era::Modern { legacy } else { modern }
        };
        (era == Era::Modern || self.handshake.features == handshake.features)
            && (era == handshake.era || has_no_other_era())
    }

    pub(super) fn known_eras(&self) -> KnownEras {
        let remembered = self.pool.cache.get(&format!("{}.era", self.fingerprint));
        remembered.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub(super) fn remember(&self, known_eras: KnownEras) {
        if !self.connector.has_fixed_lists() {
            self.pool
                .cache
                .put(&format!("{}.era", self.fingerprint), Json::of(&known_eras).as_bytes());
        }
    }
}
