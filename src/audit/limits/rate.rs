//! Limits the rate of records that cost their source nothing: refused calls, and some events.
//!
//! Each source has its own allowance for each kind of record, so that one source cannot hide the
//! records of another. Records over the allowance are counted, and the count is written in a
//! summary event.

use std::{
    collections::{HashMap, HashSet},
    fmt::{self, Write},
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::quota::LeakyBucket;

/// A record uses one unit of the allowance for each block of this many bytes, rounded up.
const BYTES_PER_UNIT: u64 = 2048;

/// Addresses have their own limit, so that unauthenticated clients cannot push users out of the
/// table.
const MAX_ADDRESSES: usize = 256;
const MAX_NAMED_SOURCES: usize = 16_384;

/// How many names a summary lists: first for names that a server has, then for unknown names.
const MAX_NAMES: [usize; 2] = [32, 8];
const MAX_NAME_BYTES: usize = 80;

/// The delay before the first summary. It doubles with each further summary, up to the maximum.
const FIRST_SUMMARY_DELAY: Duration = Duration::from_secs(1);
const MAX_SUMMARY_DELAY: Duration = Duration::from_secs(60);

/// The user, server or client that caused a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    User(Arc<str>),
    Server(Arc<str>),
    Address(IpAddr),
    /// All sources that do not fit in the table, and clients whose address is unknown.
    Others,
}

impl Source {
    /// The source for an unauthenticated client. One machine can have a whole IPv6 /64 network, so
    /// such a network counts as one address.
    pub fn peer(address: Option<IpAddr>) -> Self {
        match address.map(|address| address.to_canonical()) {
            Some(IpAddr::V6(v6)) if !v6.is_loopback() => {
                Self::Address(Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into())
            }
            address => address.map_or(Self::Others, Self::Address),
        }
    }

    pub fn user(&self) -> Option<&str> {
        if let Self::User(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user `{name}`"),
            Self::Server(name) => write!(f, "server `{name}`"),
            Self::Address(address) => write!(f, "{address}"),
            Self::Others => write!(f, "other sources"),
        }
    }
}

/// A rate limit: `burst` records at once, and after that one record for each `interval`.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    burst: u32,
    interval: Duration,
}

impl Allowance {
    pub(crate) const REFUSED_CALLS: Self = Self { burst: 1000, interval: Duration::from_secs(10) };
    pub(crate) const EVENTS: Self = Self { burst: 100, interval: Duration::from_secs(60) };
}

/// What one allowance applies to: the kind of the summary event, and the source.
pub(crate) type RateKey = (&'static str, Source);

/// The tool, prompt or resource that a refused call was for.
pub(crate) struct Subject<'a> {
    pub name: &'a str,
    /// Whether a server has this name. Callers can invent any number of other names.
    pub is_known: bool,
}

/// Tracks the allowance of each source, and counts the records that were left out.
#[derive(Default)]
pub(crate) struct RateLimiter {
    sources: HashMap<RateKey, SourceState>,
    /// How many of the sources are addresses.
    addresses: usize,
}

#[derive(Default)]
struct SourceState {
    /// The part of the allowance that is used, as the time until it is fully restored.
    used: LeakyBucket,
    summary_delay: Duration,
    omitted: Option<Omitted>,
    /// The names that got a record in spite of the limit, since the last summary.
    recorded_names: HashSet<String>,
}

/// The records that were left out since the last summary.
struct Omitted {
    count: u64,
    since: Timestamp,
    due: Instant,
    /// The counts by name: first for known names, then for unknown names.
    names: [IndexMap<String, u64>; 2],
}

impl RateLimiter {
    pub(crate) fn has_allowance(&mut self, key: &RateKey, allowance: Allowance) -> bool {
        let used = self.state(key).used.level(Instant::now());
        used <= allowance.interval * (allowance.burst - 1)
    }

    /// Remembers `name` until the next summary. Returns whether it is new.
    pub(crate) fn insert_name(&mut self, key: &RateKey, name: &str) -> bool {
        self.state(key).recorded_names.insert(name.to_owned())
    }

    /// Charges a record of this size to the allowance.
    pub(crate) fn charge(&mut self, key: &RateKey, allowance: Allowance, bytes: u64) {
        let units = bytes.div_ceil(BYTES_PER_UNIT) as u32;
        self.state(key).used.update(Instant::now(), |used| used + allowance.interval * units);
    }

    /// Counts a record that is not written.
    pub(crate) fn omit(&mut self, key: &RateKey, subject: Option<Subject>) {
        let SourceState { omitted, summary_delay, .. } = self.state(key);
        let omitted = omitted.get_or_insert_with(|| Omitted {
            count: 0,
            since: Timestamp::now(),
            due: Instant::now() + *summary_delay,
            names: Default::default(),
        });
        omitted.count += 1;
        if let Some(Subject { name, is_known }) = subject {
            let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
            let list = usize::from(!is_known);
            let names = &mut omitted.names[list];
            if let Some(count) = names.get_mut(name) {
                *count += 1;
            } else if names.len() < MAX_NAMES[list] {
                names.insert(name.to_owned(), 1);
            }
        }
    }

    /// Returns the summaries that are due, or every summary if `all` is set. It also removes the
    /// sources that are idle.
    pub(crate) fn take_summaries(&mut self, all: bool) -> Vec<(RateKey, String)> {
        let (now, mut summaries) = (Instant::now(), Vec::new());
        for (key, state) in &mut self.sources {
            if let Some(omitted) = state.omitted.take_if(|it| all || it.due <= now) {
                summaries.push((key.clone(), omitted.describe(&key.1)));
                state.recorded_names.clear();
                state.summary_delay = (2 * state.summary_delay).min(MAX_SUMMARY_DELAY);
                state.used.update(now, |used| used.max(MAX_SUMMARY_DELAY));
            }
        }
        self.sources.retain(|_, it| it.omitted.is_some() || !it.used.level(now).is_zero());
        self.addresses = self.sources.keys().filter(|it| is_address(it)).count();
        summaries
    }

    pub(crate) fn has_omitted(&self) -> bool {
        self.sources.values().any(|state| state.omitted.is_some())
    }

    fn state(&mut self, key: &RateKey) -> &mut SourceState {
        let is_full = if is_address(key) {
            self.addresses >= MAX_ADDRESSES
        } else {
            self.sources.len() - self.addresses >= MAX_NAMED_SOURCES
        };
        let has_room = !is_full || self.sources.contains_key(key);
        let key = if has_room { key.clone() } else { (key.0, Source::Others) };
        self.sources.entry(key).or_insert_with_key(|key| {
            self.addresses += usize::from(is_address(key));
            SourceState { summary_delay: FIRST_SUMMARY_DELAY, ..SourceState::default() }
        })
    }
}

fn is_address((_, source): &RateKey) -> bool {
    matches!(source, Source::Address(_))
}

impl Omitted {
    fn describe(&self, source: &Source) -> String {
        let Self { count, since, names, .. } = self;
        let mut text = format!("{count} more from {source} since {since:.0} were only counted");
        let mut listed = 0;
        for (name, count) in names.iter().flatten() {
            let separator = if listed == 0 { ':' } else { ',' };
            let _ = write!(text, "{separator} {count} of {name:?}");
            listed += count;
        }
        if (1..*count).contains(&listed) {
            let _ = write!(text, ", {} of other names", count - listed);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers this many small records, and returns how many are accepted.
    fn offer(rates: &mut RateLimiter, source: Source, records: usize) -> usize {
        let key = ("login_refused", source);
        let is_admitted = |_: &usize| {
            let is_admitted = rates.has_allowance(&key, Allowance::EVENTS);
            match is_admitted {
                true => rates.charge(&key, Allowance::EVENTS, 100),
                false => rates.omit(&key, None),
            }
            is_admitted
        };
        (0..records).filter(is_admitted).count()
    }

    #[tokio::test(start_paused = true)]
    async fn an_allowance_comes_back_slowly_and_a_quiet_source_is_forgotten() {
        let (mut rates, ann) = (RateLimiter::default(), || Source::User("ann".into()));
        assert_eq!(offer(&mut rates, ann(), 500), 100);
        assert!(rates.take_summaries(false).is_empty());
        tokio::time::advance(Duration::from_secs(180)).await;
        assert_eq!(offer(&mut rates, ann(), 500), 3);
        assert!(rates.take_summaries(false)[0].1.starts_with("897 more from user `ann` since"));
        tokio::time::advance(Duration::from_secs(6000)).await;
        assert!(rates.take_summaries(false).is_empty() && rates.sources.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn many_addresses_share_one_allowance_and_leave_users_theirs() {
        let mut rates = RateLimiter::default();
        let anonymous = |n: u32| Source::peer(Some(std::net::Ipv4Addr::from_bits(n).into()));
        let admitted: usize = (0..5000).map(|n| offer(&mut rates, anonymous(n), 1)).sum();
        assert_eq!((admitted, rates.sources.len()), (MAX_ADDRESSES + 100, MAX_ADDRESSES + 1));
        assert_eq!(offer(&mut rates, Source::User("ann".into()), 1), 1);
        assert!(rates.take_summaries(true)[0].1.starts_with("4644 more from other sources"));

        let peer = |text: &str| Source::peer(text.parse().ok());
        assert_eq!(peer("2001:db8::1"), peer("2001:db8::2"));
        assert_ne!(peer("::ffff:192.0.2.1"), peer("::ffff:192.0.2.2"));
    }
}
