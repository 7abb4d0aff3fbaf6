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
pub struct Quota {
    calls: Counters,
    bytes: Counters,
}

#[derive(Default)]
struct Counters(DashMap<Arc<str>, Arc<AtomicU64>>);

/// A share of a user's quota, given back on drop.
pub struct Held {
    counter: Arc<AtomicU64>,
    amount: u64,
}

impl Quota {
    pub(super) fn call(&self, user: &User, limits: &Limits) -> Result<Held, RpcError> {
        let mut held = self.calls.hold(user);
        let limit = limits.calls_per_user;
        if held.add(1) > limit as u64 {
            return Err(RpcError::internal(format_args!(
                "Too many calls are in flight: limits.calls_per_user is {limit}"
            )));
        }
        Ok(held)
    }

    /// Holds nothing yet: see [`Held::add_bytes`].
    pub fn bytes(&self, user: &User) -> Held {
        self.bytes.hold(user)
    }
}

impl Counters {
    fn hold(&self, user: &User) -> Held {
        let known = self.0.get(&user.name).map(|counter| counter.clone());
        let counter = known.unwrap_or_else(|| {
            if self.0.len() >= MOST_IDLE_USERS {
                self.0.retain(|_, counter| Arc::strong_count(counter) > 1);
            }
            self.0.entry(user.name.clone()).or_default().clone()
        });
        Held { counter, amount: 0 }
    }
}

impl Held {
    pub fn add_bytes(&mut self, bytes: usize, limits: &Limits) -> Result<(), RpcError> {
        let limit = limits.bytes_per_user;
        if self.add(bytes as u64) > limit.as_u64() && self.amount > ALWAYS_FITS {
            return Err(RpcError::internal(format_args!(
                "Too much data is in flight: limits.bytes_per_user is {limit}"
            )));
        }
        Ok(())
    }

    /// Returns the user's new total.
    fn add(&mut self, amount: u64) -> u64 {
        self.amount += amount;
        self.counter.fetch_add(amount, Relaxed) + amount
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.counter.fetch_sub(self.amount, Relaxed);
    }
}
