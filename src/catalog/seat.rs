//! Building a caller's seat, and telling whether it is still current.
//!
//! Reading the cache and merging run on the caller's worker thread, under no lock that a call needs.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use tokio::{sync::Mutex, task::spawn_blocking};

use super::{Catalog, Pins, View, merge::merge};
use crate::{
    config::{Config, Profile, Scope, Server},
    upstream::{Instance, Listing, SessionId, Viewpoint},
    wire::{Era, RpcError},
};

pub struct Seat {
    pub view: Arc<View>,
    /// One for each of the view's mounts.
    pub instances: Vec<Arc<Instance>>,
    viewpoint: Viewpoint,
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
    pub async fn seat(self: &Arc<Self>, viewpoint: &Viewpoint) -> Result<Arc<Seat>, RpcError> {
        match self.last_seat(viewpoint).filter(|seat| self.is_current(seat)) {
            Some(seat) => Ok(seat),
            None => {
                Box::pin(self.build(Viewpoint {
                    session: self.seat_session(viewpoint),
                    ..viewpoint.clone()
                }))
                .await
            }
        }
    }

    /// The seat that was last built for the caller, which may be out of date.
    pub fn last_seat(&self, viewpoint: &Viewpoint) -> Option<Arc<Seat>> {
        let own = self.seats.get(&(viewpoint.user.clone(), self.seat_session(viewpoint)))?;
        own.iter().find(|seat| seat.is_for(viewpoint)).cloned()
    }

    pub fn is_current(&self, seat: &Seat) -> bool {
        let epoch = self.epoch.load(SeqCst);
        seat.epoch.load(SeqCst) == epoch || {
            let holds = self.has_settings_in_force(seat)
                && (0..seat.instances.len()).all(|mount| self.has_current_listing(seat, mount));
            if holds {
                seat.epoch.store(epoch, SeqCst);
            }
            holds
        }
    }

    /// Whether it is current as far as one server goes. A call needs no more than that, so it does
    /// not wait for a merge that another server has caused.
    pub fn is_current_for(&self, seat: &Seat, mount: usize) -> bool {
        self.is_current(seat)
            || self.has_settings_in_force(seat) && self.has_current_listing(seat, mount)
    }

    fn has_settings_in_force(&self, seat: &Seat) -> bool {
        Arc::ptr_eq(&seat.view.config, &self.config.load())
            && Arc::ptr_eq(&seat.view.pins, &self.pins.load())
    }

    fn has_current_listing(&self, seat: &Seat, mount: usize) -> bool {
        let instance = &seat.instances[mount];
        !instance.is_retired() && seat.view.mounts[mount].is_from(self.listing(instance).as_deref())
    }

    /// A user's sessions share a seat, unless some server has an instance for each session.
    fn seat_session(&self, viewpoint: &Viewpoint) -> Option<SessionId> {
        let is_per_session = |server: &Arc<Server>| server.backend.scope == Scope::Session;
        viewpoint.session.filter(|_| self.config().servers.iter().any(is_per_session))
    }

    async fn build(self: &Arc<Self>, viewpoint: Viewpoint) -> Result<Arc<Seat>, RpcError> {
        let turns = self.builds.get_or_insert_with(viewpoint.clone(), Mutex::default);
        let _turn = turns.lock().await;
        if let Some(seat) = self.last_seat(&viewpoint).filter(|seat| self.is_current(seat)) {
            return Ok(seat);
        }
        let epoch = AtomicU64::new(self.epoch.load(SeqCst));
        let share = self.pool.quota().share(&viewpoint.user.name);
        let (catalog, asked) = (self.clone(), viewpoint.clone());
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
        let mut own = self.seats.entry((viewpoint.user.clone(), viewpoint.session)).or_default();
        let replaced: Vec<_> = own.extract_if(.., |seat| seat.is_for(&viewpoint)).collect();
        let seat = own
            .push_mut(Arc::new(Seat { view, instances, viewpoint, epoch, _shared: shared }))
            .clone();
        // Freeing a large view takes as long as several calls do.
        spawn_blocking(|| drop(replaced));
        drop(own);
        self.check_session(&seat.viewpoint).map(|()| seat)
    }

    /// A session may end while its seat is built. What was made for it is then removed again.
    fn check_session(&self, viewpoint: &Viewpoint) -> Result<(), RpcError> {
        let ended = viewpoint.session.filter(|session| !self.pool.has_session(*session));
        ended.map_or(Ok(()), |session| {
            self.end_session(&viewpoint.user, session);
            Err(RpcError::invalid_request("The session has ended"))
        })
    }

    fn gather(&self, viewpoint: &Viewpoint) -> Result<(Vec<Arc<Instance>>, Inputs), RpcError> {
        let _in_force = self.replacing.read();
        let (config, pins) = (self.config.load_full(), self.pins.load_full());
        if !config.may_have_user(&viewpoint.user.name) {
            return Err(RpcError::invalid_request("This user has been removed"));
        }
        let profile = config.profile(viewpoint.profile.as_deref());
        let profile = profile.map_err(RpcError::invalid_request)?.cloned();
        let instances =
            config.servers.iter().map(|server| self.pool.instance(&server.backend, viewpoint));
        let instances: Vec<_> = instances.collect();
        self.check_session(viewpoint)?;
        instances.iter().for_each(|instance| self.shelves.load(instance));
        let listings = instances.iter().map(|instance| self.listing(instance)).collect();
        Ok((instances, Inputs { config, pins, profile, era: viewpoint.handshake.era, listings }))
    }

    fn merge(&self, Inputs { config, pins, profile, era, listings }: Inputs) -> Arc<View> {
        let stocks = listings.into_iter().map(|listing| Some(self.stock(listing?))).collect();
        let view = merge(config, profile, era, stocks, pins);
        self.remarks.add(&view);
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

impl Seat {
    /// Among the seats of one user or session.
    fn is_for(&self, viewpoint: &Viewpoint) -> bool {
        self.viewpoint.handshake == viewpoint.handshake
            && self.viewpoint.profile == viewpoint.profile
    }

    /// The instances of which the profile may show something. The others need never start.
    pub fn reachable(&self) -> impl Iterator<Item = &Arc<Instance>> {
        let mounts = self.view.mounts.iter().zip(&self.instances);
        mounts.filter(|(mount, _)| mount.is_reachable).map(|(_, instance)| instance)
    }
}
