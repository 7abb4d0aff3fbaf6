//! Building a caller's seat, and telling whether it is still current.
//!
//! Reading the cache and merging run on the caller's worker thread, under no lock that a call needs.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use tokio::{sync::Mutex, task::spawn_blocking};

use super::{Catalog, Mount, Pins, View, merge::merge};
use crate::{
    config::{Config, Profile, Scope, Server},
    identity::{SessionId, ViewSelector},
    upstream::{Instance, Listing},
    wire::{Era, RpcError},
};

pub struct BoundView {
    pub view: Arc<View>,
    /// One for each of the view's mounts.
    pub instances: Vec<Arc<Instance>>,
    selector: ViewSelector,
    /// The catalog's epoch when the seat was last found to be current.
    epoch: AtomicU64,
    /// Keeps the view where other callers find it.
    _shared: Arc<OnceLock<Arc<View>>>,
}

/// All that a view is made from.
struct Inputs {
    config: Arc<Config>,
    pins: Arc<Pins>,
    profile: Option<Arc<Profile>>,
    era: Era,
    listings: Vec<Option<Arc<Listing>>>,
}

/// Tells [`Inputs`] apart. A view holds what the addresses point to, so they cannot be reused.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ViewKey {
    addresses: [usize; 3],
    era: Era,
    digests: Vec<Option<blake3::Hash>>,
}

impl Catalog {
    /// The caller's seat as things stand. It starts no server, and waits for none.
    pub async fn bind(
        self: &Arc<Self>,
        selector: &ViewSelector,
    ) -> Result<Arc<BoundView>, RpcError> {
        match self.last_bound(selector).filter(|bound| self.is_current(bound)) {
            Some(bound) => Ok(bound),
            None => {
                Box::pin(self.build(ViewSelector {
                    session: self.binding_session(selector),
                    ..selector.clone()
                }))
                .await
            }
        }
    }

    /// The seat that was last built for the caller, which may be out of date.
    pub fn last_bound(&self, selector: &ViewSelector) -> Option<Arc<BoundView>> {
        let own = self
            .bound_views
            .get(&(selector.access.user.clone(), self.binding_session(selector)))?;
        own.iter().find(|bound| bound.is_for(selector)).cloned()
    }

    pub fn is_current(&self, bound: &BoundView) -> bool {
        let epoch = self.epoch.load(SeqCst);
        bound.epoch.load(SeqCst) == epoch || {
            let holds = self.has_settings_in_force(bound)
                && (0..bound.instances.len()).all(|mount| self.has_current_listing(bound, mount));
            if holds {
                bound.epoch.store(epoch, SeqCst);
            }
            holds
        }
    }

    /// Whether it is current as far as one server goes. A call needs no more than that, so it does
    /// not wait for a merge that another server has caused.
    pub fn is_current_for(&self, bound: &BoundView, mount: usize) -> bool {
        self.is_current(bound)
            || self.has_settings_in_force(bound) && self.has_current_listing(bound, mount)
    }

    fn has_settings_in_force(&self, bound: &BoundView) -> bool {
        Arc::ptr_eq(&bound.view.config, &self.config.get())
            && Arc::ptr_eq(&bound.view.pins, &self.pins.load())
    }

    fn has_current_listing(&self, bound: &BoundView, mount: usize) -> bool {
        let instance = &bound.instances[mount];
        !instance.is_retired()
            && bound.view.mounts[mount].is_from(self.listing(instance).as_deref())
    }

    /// A user's sessions share a seat, unless some server has an instance for each session.
    fn binding_session(&self, selector: &ViewSelector) -> Option<SessionId> {
        let is_per_session = |server: &Arc<Server>| server.backend.scope == Scope::Session;
        selector.session.filter(|_| self.config.get().servers.iter().any(is_per_session))
    }

    async fn build(self: &Arc<Self>, selector: ViewSelector) -> Result<Arc<BoundView>, RpcError> {
        let turns = self.builds.get_or_insert_with(selector.clone(), Mutex::default);
        let _turn = turns.lock().await;
        if let Some(bound) = self.last_bound(&selector).filter(|bound| self.is_current(bound)) {
            return Ok(bound);
        }
        let epoch = AtomicU64::new(self.epoch.load(SeqCst));
        let share = self.quota.share(&selector.access.user.name);
        let (catalog, asked) = (self.clone(), selector.clone());
        let (instances, inputs) = share.run_blocking(move || catalog.gather(&asked)).await?;

        let shared = self.views.get_or_insert_with(inputs.key(), OnceLock::new);
        // Whoever gets a thread first merges, so nobody waits for another user's turn.
        let (catalog, cell) = (self.clone(), shared.clone());
        let merge = move || cell.get_or_init(|| catalog.merge(inputs)).clone();
        let view = match shared.get() {
            Some(view) => view.clone(),
            None => share.run_blocking(merge).await,
        };
        if view.awaits_approval() {
            self.tool_waits.notify_one();
        }
        let mut own =
            self.bound_views.entry((selector.access.user.clone(), selector.session)).or_default();
        let replaced: Vec<_> = own.extract_if(.., |bound| bound.is_for(&selector)).collect();
        let bound = own
            .push_mut(Arc::new(BoundView { view, instances, selector, epoch, _shared: shared }))
            .clone();
        // Freeing a large view takes as long as several calls do.
        spawn_blocking(|| drop(replaced));
        drop(own);
        self.check_session(&bound.selector).map(|()| bound)
    }

    /// A session may end while its seat is built. What was made for it is then removed again.
    fn check_session(&self, selector: &ViewSelector) -> Result<(), RpcError> {
        let ended = selector.session.filter(|session| !self.pool.has_session(*session));
        ended.map_or(Ok(()), |session| {
            self.end_session(&selector.access.user, session);
            Err(RpcError::invalid_request("The session has ended"))
        })
    }

    fn gather(&self, selector: &ViewSelector) -> Result<(Vec<Arc<Instance>>, Inputs), RpcError> {
        let _settings = self.pool.hold_settings();
        let (config, pins) = (self.config.get().clone(), self.pins.load_full());
        if !config.may_have_user(&selector.access.user.name) {
            return Err(RpcError::invalid_request("This user has been removed"));
        }
        let profile = config.profile(selector.access.profile.as_deref());
        let profile = profile.map_err(RpcError::invalid_request)?.cloned();
        let instances =
            config.servers.iter().map(|server| self.pool.instance(&server.backend, selector));
        let instances: Vec<_> = instances.collect();
        self.check_session(selector)?;
        instances.iter().for_each(|instance| self.listings.load(instance));
        let listings = instances.iter().map(|instance| self.listing(instance)).collect();
        Ok((instances, Inputs { config, pins, profile, era: selector.handshake.era, listings }))
    }

    fn merge(&self, Inputs { config, pins, profile, era, listings }: Inputs) -> Arc<View> {
        let validated = listings.into_iter().map(|listing| Some(self.validate(listing?))).collect();
        let view = merge(config, profile, era, validated, pins);
        self.warnings.add(&view);
        Arc::new(view)
    }
}

impl Inputs {
    fn key(&self) -> ViewKey {
        let profile = self.profile.as_ref().map_or(0, |profile| Arc::as_ptr(profile).addr());
        ViewKey {
            addresses: [Arc::as_ptr(&self.config).addr(), Arc::as_ptr(&self.pins).addr(), profile],
            era: self.era,
            digests: self.listings.iter().map(|listing| Some(listing.as_ref()?.digest)).collect(),
        }
    }
}

impl BoundView {
    /// Among the seats of one user or session.
    fn is_for(&self, selector: &ViewSelector) -> bool {
        self.selector.handshake == selector.handshake
            && self.selector.access.profile == selector.access.profile
    }

    /// The servers whose state the caller may know: all that its profile does not hide.
    pub fn reported(&self) -> impl Iterator<Item = (&Mount, &Arc<Instance>)> {
        self.view.mounts.iter().zip(&self.instances).filter(|(mount, _)| {
            mount.is_reachable
                && (mount.is_visible || mount.validated.is_none() || self.view.profile.is_none())
        })
    }

    /// The instances of which the profile may show something. The others need never start.
    pub fn reachable(&self) -> impl Iterator<Item = &Arc<Instance>> {
        let mounts = self.view.mounts.iter().zip(&self.instances);
        mounts.filter(|(mount, _)| mount.is_reachable).map(|(_, instance)| instance)
    }
}
