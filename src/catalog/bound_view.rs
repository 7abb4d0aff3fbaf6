//! Builds a caller's bound view, and checks whether it is still current.
//!
//! Reading the cache and merging run on the caller's worker thread, and hold no lock that a call
//! needs.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use tokio::{sync::Mutex, task::spawn_blocking};

use super::{Catalog, Mount, Pins, View, merge::merge};
use crate::{
    config::{Config, Profile, Server},
    identity::{SessionId, ViewSelector},
    upstream::{Instance, Listing},
    wire::{Era, RpcError},
};

/// A shared view, together with one caller's own instance of each server in it.
pub(crate) struct BoundView {
    pub view: Arc<View>,
    /// One instance for each of the view's mounts.
    pub instances: Vec<Arc<Instance>>,
    selector: ViewSelector,
    /// The catalog's epoch when this bound view was last found to be current.
    epoch: AtomicU64,
    /// Keeps the view in the catalog's weak map, where other callers find it.
    _shared: Arc<OnceLock<Arc<View>>>,
}

/// All that a view is made from.
struct Inputs {
    config: Arc<Config>,
    pins: Arc<Pins>,
    profile: Option<Arc<Profile>>,
    era: Era,
    listings: Vec<Option<Arc<Listing>>>,
    /// For each server, whether its `projects` let the caller have it.
    offered: Vec<bool>,
}

/// Identifies a set of [`Inputs`]. A view holds the values at these addresses, so the addresses
/// cannot be reused while it exists.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ViewKey {
    addresses: [usize; 3],
    era: Era,
    digests: Vec<Option<blake3::Hash>>,
    offered: Vec<bool>,
}

impl Catalog {
    /// Returns the caller's current bound view, and builds it if necessary. This starts no server,
    /// and waits for none.
    pub(crate) async fn bind(
        self: &Arc<Self>,
        selector: &ViewSelector,
    ) -> Result<Arc<BoundView>, RpcError> {
        if let Some(bound) = self.current(selector) {
            return Ok(bound);
        }
        let session = self.binding_session(selector);
        Box::pin(self.build(ViewSelector { session, ..selector.clone() })).await
    }

    /// Returns the caller's bound view if it has been built and is still current.
    pub(crate) fn current(&self, selector: &ViewSelector) -> Option<Arc<BoundView>> {
        self.last_bound(selector).filter(|bound| self.is_current(bound))
    }

    /// Returns the bound view that was last built for the caller. It may be out of date.
    pub(crate) fn last_bound(&self, selector: &ViewSelector) -> Option<Arc<BoundView>> {
        let owner = (selector.access.user.clone(), self.binding_session(selector));
        self.bound_views.get(&owner)?.iter().find(|bound| bound.is_for(selector)).cloned()
    }

    pub(crate) fn is_current(&self, bound: &BoundView) -> bool {
        let epoch = self.epoch.load(SeqCst);
        bound.epoch.load(SeqCst) == epoch || {
            let is_current = self.has_current_settings(bound)
                && (0..bound.instances.len()).all(|mount| self.has_current_listing(bound, mount));
            if is_current {
                bound.epoch.store(epoch, SeqCst);
            }
            is_current
        }
    }

    /// Whether a bound view is current for one server. A call needs no more than that, so it does
    /// not wait for a merge that another server has caused.
    pub(crate) fn is_current_for(&self, bound: &BoundView, mount: usize) -> bool {
        self.is_current(bound)
            || self.has_current_settings(bound) && self.has_current_listing(bound, mount)
    }

    fn has_current_settings(&self, bound: &BoundView) -> bool {
        Arc::ptr_eq(&bound.view.config, &self.config.get())
            && Arc::ptr_eq(&bound.view.pins, &self.pins.load())
    }

    fn has_current_listing(&self, bound: &BoundView, mount: usize) -> bool {
        let (mount, instance) = (&bound.view.mounts[mount], &bound.instances[mount]);
        !instance.is_retired()
            && (!mount.is_offered || mount.is_from(self.listing(instance).as_deref()))
    }

    /// Returns the session that a bound view belongs to. A user's sessions share one bound view,
    /// unless some server has an instance for each session.
    fn binding_session(&self, selector: &ViewSelector) -> Option<SessionId> {
        let is_per_session = |server: &Arc<Server>| selector.needs_own_instance(&server.backend);
        selector.session.filter(|_| self.config.get().servers.iter().any(is_per_session))
    }

    async fn build(self: &Arc<Self>, selector: ViewSelector) -> Result<Arc<BoundView>, RpcError> {
        let lock = self.builds.get_or_insert_with(selector.clone(), Mutex::default);
        let _guard = lock.lock().await;
        if let Some(bound) = self.current(&selector) {
            return Ok(bound);
        }
        let epoch = AtomicU64::new(self.epoch.load(SeqCst));
        let share = self.quota.share(&selector.access.user.name);
        let (catalog, for_job) = (self.clone(), selector.clone());
        let (instances, inputs) =
            share.run_blocking(move || catalog.collect_inputs(&for_job)).await?;

        let shared = self.views.get_or_insert_with(inputs.key(), OnceLock::new);
        // The first caller that gets a worker thread does the merge, so that no user waits in
        // another user's queue.
        let (catalog, cell) = (self.clone(), shared.clone());
        let merge = move || cell.get_or_init(|| catalog.merge(inputs)).clone();
        let view = match shared.get() {
            Some(view) => view.clone(),
            None => share.run_blocking(merge).await,
        };
        if view.awaits_approval() {
            self.approval_needed.notify_one();
        }
        let mut own =
            self.bound_views.entry((selector.access.user.clone(), selector.session)).or_default();
        let replaced: Vec<_> = own.extract_if(.., |bound| bound.is_for(&selector)).collect();
        let bound = Arc::new(BoundView { view, instances, selector, epoch, _shared: shared });
        own.push(bound.clone());
        // The old view is dropped on another thread, because freeing a large one takes as long as
        // several calls.
        spawn_blocking(|| drop(replaced));
        drop(own);
        self.check_session(&bound.selector).map(|()| bound)
    }

    /// Fails if the session has ended while its view was being built, and removes what was made for
    /// it.
    fn check_session(&self, selector: &ViewSelector) -> Result<(), RpcError> {
        let ended = selector.session.filter(|session| !self.pool.has_session(*session));
        ended.map_or(Ok(()), |session| {
            self.end_session(&selector.access.user, session);
            Err(RpcError::invalid_request("The session has ended"))
        })
    }

    /// Collects the caller's instances and the inputs of its view. This may read the disk.
    fn collect_inputs(
        &self,
        selector: &ViewSelector,
    ) -> Result<(Vec<Arc<Instance>>, Inputs), RpcError> {
        let _settings = self.pool.lock_settings();
        let (config, pins) = (self.config.get().clone(), self.pins.load_full());
        if !config.may_have_user(&selector.access.user.name) {
            return Err(RpcError::invalid_request("This user has been removed"));
        }
        let profile = config.profile(selector.access.profile.as_deref());
        let profile = profile.map_err(RpcError::invalid_request)?.cloned();
        // A host's servers have that host's variables. All else in its config is the same.
        let workspace = selector.access.workspace.as_ref();
        let own = workspace.map_or_else(|| config.clone(), |it| it.config.load_full());
        if workspace.is_some_and(|it| it.detached.is_cancelled()) {
            return Err(RpcError::invalid_request("The session has ended"));
        }
        let instances = own.servers.iter().map(|it| self.pool.instance(&it.backend, selector));
        let instances: Vec<_> = instances.collect();
        let is_offered = |server: &Arc<Server>| {
            let is_in = |folders: &Vec<_>| {
                workspace.is_some_and(|it| it.is_in(folders, config.source.folder()))
            };
            server.projects.as_ref().is_none_or(is_in)
        };
        let offered: Vec<_> = config.servers.iter().map(is_offered).collect();
        self.check_session(selector)?;
        for instance in &instances {
            self.reload(instance);
        }
        let listings = instances.iter().zip(&offered);
        let listings =
            listings.map(|(it, offered)| self.listing(it).filter(|_| *offered)).collect();
        let era = selector.handshake.era;
        Ok((instances, Inputs { config, pins, profile, era, listings, offered }))
    }

    fn merge(&self, inputs: Inputs) -> Arc<View> {
        let Inputs { config, pins, profile, era, listings, offered } = inputs;
        let validated = listings.into_iter().map(|listing| Some(self.validate(listing?)));
        let view = merge(config, profile, era, validated.zip(offered), pins);
        self.warnings.log_new(&view);
        Arc::new(view)
    }
}

impl Inputs {
    fn key(&self) -> ViewKey {
        let profile = self.profile.as_ref().map_or(0, |profile| Arc::as_ptr(profile).addr());
        ViewKey {
            addresses: [Arc::as_ptr(&self.config).addr(), Arc::as_ptr(&self.pins).addr(), profile],
            era: self.era,
            offered: self.offered.clone(),
            digests: self.listings.iter().map(|listing| Some(listing.as_ref()?.digest)).collect(),
        }
    }
}

impl BoundView {
    /// Whether this is the bound view for `selector`, among those of the same user or session.
    fn is_for(&self, selector: &ViewSelector) -> bool {
        self.selector.handshake == selector.handshake && self.selector.access == selector.access
    }

    /// Whether this is the view of a host that has left.
    pub(super) fn is_detached(&self) -> bool {
        self.selector.access.is_detached()
    }

    /// Returns each mount with the caller's instance of its server.
    pub(crate) fn servers(&self) -> impl Iterator<Item = (&Mount, &Arc<Instance>)> {
        self.view.mounts.iter().zip(&self.instances)
    }

    /// Whether any of its instances has been retired.
    pub(super) fn has_retired(&self) -> bool {
        self.instances.iter().any(|instance| instance.is_retired())
    }

    /// Returns the servers whose state the caller may see: all that its profile does not hide.
    pub(crate) fn reported(&self) -> impl Iterator<Item = (&Mount, &Arc<Instance>)> {
        self.servers().filter(|(mount, _)| {
            mount.is_reachable
                && (mount.is_visible || mount.validated.is_none() || self.view.profile.is_none())
        })
    }

    /// Returns the instances of the servers that the profile may show something of. The others
    /// never need to start.
    pub(crate) fn reachable(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.servers().filter(|(mount, _)| mount.is_reachable).map(|(_, instance)| instance)
    }
}
