//! Limits what each user may use of the gateway: calls in flight, memory and CPU time.

mod bucket;
pub(crate) mod descriptors;
mod pace;
mod reservation;
mod worker;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use bytesize::ByteSize;
use dashmap::DashMap;

pub(crate) use self::{bucket::LeakyBucket, reservation::Reservation, worker::blocking};
use self::{pace::Pacer, worker::Workers};

/// When there are this many shares, the unused ones are removed.
const MAX_IDLE_SHARES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum OverQuota {
    #[error("Too many calls are in flight: limits.calls_per_user is {0}")]
    Calls(u64),
    #[error("Too much data is in flight: limits.bytes_per_user is {0}")]
    Bytes(ByteSize),
}

/// The shares of all users, by name.
#[derive(Default)]
pub(crate) struct Quota {
    common: Arc<Common>,
    shares: DashMap<Arc<str>, Share>,
}

/// The limits and state that all shares have in common.
#[derive(Default)]
struct Common {
    max_calls: AtomicU64,
    max_bytes: AtomicU64,
    /// When any light user last made a request, as [`pace::timestamp`] returns it.
    last_light_request: AtomicU64,
}

/// One user's part of the quota.
#[derive(Clone)]
pub(crate) struct Share(Arc<Usage>);

#[derive(Default)]
struct Usage {
    common: Arc<Common>,
    calls: AtomicU64,
    bytes: AtomicU64,
    /// Whether the share belongs to a shared server. Such a share is never paused, because that
    /// would delay the light users too.
    is_for_everyone: bool,
    /// The CPU time that the user's requests have used on the runtime's threads.
    requests: Pacer,
    /// The queue of the user's delayed requests.
    delayed_requests: tokio::sync::Mutex<()>,
    /// When this user last made a request while being light.
    last_light_request: AtomicU64,
    workers: Workers,
}

/// Counts as one call in flight until it is dropped.
pub(crate) struct CallPermit(Share);

impl Quota {
    pub(crate) fn set_limits(&self, calls: usize, bytes: ByteSize) {
        self.common.max_calls.store(calls as u64, Relaxed);
        self.common.max_bytes.store(bytes.as_u64(), Relaxed);
    }

    /// Creates a share for a server instance that all users share.
    pub(crate) fn share_for_everyone(&self) -> Share {
        self.new_share(true)
    }

    pub(crate) fn share(&self, user: &Arc<str>) -> Share {
        let known = self.shares.get(user).map(|share| share.clone());
        known.unwrap_or_else(|| {
            if self.shares.len() >= MAX_IDLE_SHARES {
                self.shares.retain(|_, share| Arc::strong_count(&share.0) > 1);
            }
            self.shares.entry(user.clone()).or_insert_with(|| self.new_share(false)).clone()
        })
    }

    fn new_share(&self, is_for_everyone: bool) -> Share {
        Share(Arc::new(Usage { common: self.common.clone(), is_for_everyone, ..Usage::default() }))
    }
}

impl Share {
    /// Counts a call as in flight. Fails if the user is over the limit for calls or for memory.
    pub(crate) fn begin_call(&self) -> Result<CallPermit, OverQuota> {
        let (permit, limit) = (CallPermit(self.clone()), self.0.common.max_calls.load(Relaxed));
        if self.0.calls.fetch_add(1, Relaxed) >= limit {
            return Err(OverQuota::Calls(limit));
        }
        self.check_bytes().map(|()| permit)
    }

    /// Fails while the user holds more memory than the limit.
    pub(crate) fn check_bytes(&self) -> Result<(), OverQuota> {
        self.check_bytes_besides(0)
    }

    fn check_bytes_besides(&self, exempt: u64) -> Result<(), OverQuota> {
        let limit = self.0.common.max_bytes.load(Relaxed);
        let used = self.0.bytes.load(Relaxed).saturating_sub(exempt);
        if used > limit { Err(OverQuota::Bytes(ByteSize(limit))) } else { Ok(()) }
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        self.0.0.calls.fetch_sub(1, Relaxed);
    }
}
