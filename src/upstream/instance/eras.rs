//! Caches the eras that a server supports, and decides whether callers can share an instance.

use super::Instance;
use crate::{
    identity::Handshake,
    upstream::handshake::KnownEras,
    wire::{Era, Json, Revision},
};

impl Instance {
    /// Whether a caller with this other handshake would negotiate the same connection as this
    /// instance has, and so can use it.
    pub(super) fn is_compatible(&self, handshake: Handshake) -> bool {
        let configured_era = self.backend.protocol.map(Revision::era);
        let Some(era) = configured_era.or(self.status.lock().last_era) else { return false };
        let has_no_other_era = || {
            let KnownEras { legacy, modern, .. } = self.known_eras();
            configured_era.is_some()
                || Some(false) == if era == Era::Modern { legacy } else { modern }
        };
        (era == Era::Modern || self.handshake.features == handshake.features)
            && (era == handshake.era || has_no_other_era())
    }

    pub(super) fn known_eras(&self) -> KnownEras {
        let remembered = self.pool.cache.get(&format!("{}.era", self.fingerprint));
        remembered.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub(super) fn save_eras(&self, known_eras: KnownEras) {
        if !self.connector.has_fixed_lists() {
            let name = format!("{}.era", self.fingerprint);
            self.pool.cache.put(&name, Json::of(&known_eras).as_bytes());
        }
    }
}
