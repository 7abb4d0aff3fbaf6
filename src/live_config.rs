//! The config in force.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use tokio::sync::watch;

use crate::config::Config;

/// A handle to the config in force. `app` replaces the config, and all other modules only read it.
pub(crate) struct LiveConfig {
    current: ArcSwap<Config>,
    reloads: watch::Sender<()>,
}

impl LiveConfig {
    pub(crate) fn new(config: Config) -> Arc<Self> {
        Arc::new(Self { current: ArcSwap::from_pointee(config), reloads: watch::Sender::default() })
    }

    /// Takes no lock. Clone the `Arc` to keep the config for longer than a moment.
    pub(crate) fn get(&self) -> Guard<Arc<Config>> {
        self.current.load()
    }

    /// Returns a receiver that is notified after each reload.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }

    /// Puts `config` in force, runs `apply`, and then notifies the subscribers.
    pub(crate) fn replace(&self, config: Arc<Config>, apply: impl FnOnce()) {
        self.current.store(config);
        apply();
        self.reloads.send_replace(());
    }
}
