//! How much one user may have in flight.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use dashmap::DashMap;

use crate::{config::Limits, upstream::User, wire::RpcError};

/// Answers and cancellations are this small, and must get through to a user at the limit.
const ALWAYS_FITS: u64 = 16 * 1024;
const MOST_IDLE_USERS: usize = 4096;

#[derive(Default)]
pub struct Quota(DashMap<Arc<str>, Arc<Usage>>);

#[derive(Default)]
struct Usage {
    calls: AtomicU64,
    bytes: AtomicU64,
}

/// A share of a user's quota, given back on drop.
pub struct Held {
    usage: Arc<Usage>,
    calls: u64,
    bytes: u64,
}

impl Quota {
    pub(super) fn call(&self, user: &User, limits: &Limits) -> Result<Held, RpcError> {
        let mut held = self.bytes(user);
        held.calls = 1;
        let limit = limits.calls_per_user;
        if held.usage.calls.fetch_add(1, Relaxed) >= limit as u64 {
            return Err(RpcError::internal(format_args!(
                "Too many calls are in flight: limits.calls_per_user is {limit}"
            )));
        }
        held.check_bytes(limits).map(|()| held)
    }

    /// Holds nothing yet: see [`Held::add_bytes`].
    pub fn bytes(&self, user: &User) -> Held {
        let known = self.0.get(&user.name).map(|usage| usage.clone());
        let usage = known.unwrap_or_else(|| {
            if self.0.len() >= MOST_IDLE_USERS {
                self.0.retain(|_, usage| Arc::strong_count(usage) > 1);
            }
            self.0.entry(user.name.clone()).or_default().clone()
        });
        Held { usage, calls: 0, bytes: 0 }
    }
}

impl Held {
    /// For a request, which can still be refused.
    pub fn add_bytes(&mut self, bytes: usize, limits: &Limits) -> Result<(), RpcError> {
        self.count(bytes);
        if self.bytes > ALWAYS_FITS { self.check_bytes(limits) } else { Ok(()) }
    }

    /// Another share, for a reply that is on its way. While it is, later calls may be refused.
    pub fn for_reply(&self, bytes: usize) -> Self {
        let mut held = Self { usage: self.usage.clone(), calls: 0, bytes: 0 };
        held.count(bytes);
        held
    }

    fn count(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.usage.bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn check_bytes(&self, limits: &Limits) -> Result<(), RpcError> {
        let limit = limits.bytes_per_user;
        if self.usage.bytes.load(Relaxed) > limit.as_u64() {
            return Err(RpcError::internal(format_args!(
                "Too much data is in flight: limits.bytes_per_user is {limit}"
            )));
        }
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.usage.calls.fetch_sub(self.calls, Relaxed);
        self.usage.bytes.fetch_sub(self.bytes, Relaxed);
    }
}
