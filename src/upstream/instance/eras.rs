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
        let only_era = configured_era.or_else(|| match self.known_eras() {
            KnownEras { modern: Some(false), .. } => Some(Era::Legacy),
            KnownEras { legacy: Some(false), .. } => Some(Era::Modern),
            _ => None,
        });
        let Some(era) = self.status.lock().last_era.or(only_era) else { return false };
        (era == Era::Modern || self.handshake.features == handshake.features)
            && (era == handshake.era || only_era == Some(era))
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
