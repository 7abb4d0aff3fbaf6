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

/// A record uses one unit of the allowance for each block of this many bytes, rounded up.
const UNIT_BYTES: u64 = 2048;

/// Addresses have their own limit, so that unauthenticated clients cannot push users out of the
/// table.
const MOST_ADDRESSES: usize = 256;
const MOST_NAMED_SOURCES: usize = 16_384;

/// How many names a summary lists: first for names that a server has, then for unknown names.
const MOST_NAMES: [usize; 2] = [32, 8];
const NAME_BYTES: usize = 80;

/// The delay before the first summary. It doubles with each further summary, up to the maximum.
const FIRST_SUMMARY: Duration = Duration::from_secs(1);
const LONGEST_BETWEEN_SUMMARIES: Duration = Duration::from_secs(60);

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

    pub(super) fn user(&self) -> Option<&str> {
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
pub struct Allowance {
    burst: u32,
    interval: Duration,
}

impl Allowance {
    pub const REFUSED_CALLS: Self = Self { burst: 1000, interval: Duration::from_secs(10) };
    pub const EVENTS: Self = Self { burst: 100, interval: Duration::from_secs(60) };
}

/// What one allowance applies to: the kind of the summary event, and the source.
pub type Stream = (&'static str, Source);

/// The tool, prompt or resource that a refused call was for.
pub struct Subject<'a> {
    pub name: &'a str,
    /// Whether a server has this name. Callers can invent any number of other names.
    pub is_known: bool,
}

/// Tracks the allowance of each source, and counts the records that were left out.
#[derive(Default)]
pub struct Flood {
    accounts: HashMap<Stream, Account>,
    /// How many of the sources are addresses.
    addresses: usize,
}

struct Account {
    /// The part of the allowance that is used, as the time until it is fully restored.
    restored: Instant,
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

impl Flood {
    pub fn has_allowance(&mut self, stream: &Stream, allowance: Allowance) -> bool {
        let used = self.account(stream).restored.saturating_duration_since(Instant::now());
        used <= allowance.interval * (allowance.burst - 1)
    }

    /// Remembers `name` until the next summary. Returns whether it is new.
    pub fn note_name(&mut self, stream: &Stream, name: &str) -> bool {
        self.account(stream).recorded_names.insert(name.to_owned())
    }

    /// Charges a record of this size to the allowance.
    pub fn charge(&mut self, stream: &Stream, allowance: Allowance, bytes: u64) {
        let account = self.account(stream);
        let units = bytes.div_ceil(UNIT_BYTES) as u32;
        account.restored = account.restored.max(Instant::now()) + allowance.interval * units;
    }

    /// Counts a record that is not written.
    pub fn omit(&mut self, stream: &Stream, subject: Option<Subject>) {
        let Account { omitted, summary_delay, .. } = self.account(stream);
        let omitted = omitted.get_or_insert_with(|| Omitted {
            count: 0,
            since: Timestamp::now(),
            due: Instant::now() + *summary_delay,
            names: Default::default(),
        });
        omitted.count += 1;
        if let Some(Subject { name, is_known }) = subject {
            let (list, name) =
                (usize::from(!is_known), &name[..name.floor_char_boundary(NAME_BYTES)]);
            let names = &mut omitted.names[list];
            if let Some(count) = names.get_mut(name) {
                *count += 1;
            } else if names.len() < MOST_NAMES[list] {
                names.insert(name.to_owned(), 1);
            }
        }
    }

    /// Returns the summaries that are due, or every summary if `all` is set. It also removes the
    /// sources that are idle.
    pub fn take_summaries(&mut self, all: bool) -> Vec<(Stream, String)> {
        let (now, mut summaries) = (Instant::now(), Vec::new());
        for (stream, account) in &mut self.accounts {
            if let Some(omitted) = account.omitted.take_if(|it| all || it.due <= now) {
                summaries.push((stream.clone(), omitted.describe(&stream.1)));
                account.recorded_names.clear();
                account.summary_delay = (2 * account.summary_delay).min(LONGEST_BETWEEN_SUMMARIES);
                account.restored = account.restored.max(now + LONGEST_BETWEEN_SUMMARIES);
            }
        }
        self.accounts.retain(|_, account| account.omitted.is_some() || account.restored > now);
        self.addresses = self.accounts.keys().filter(|it| is_address(it)).count();
        summaries
    }

    pub fn has_omitted(&self) -> bool {
        self.accounts.values().any(|account| account.omitted.is_some())
    }

    fn account(&mut self, stream: &Stream) -> &mut Account {
        let is_full = if is_address(stream) {
            self.addresses >= MOST_ADDRESSES
        } else {
            self.accounts.len() - self.addresses >= MOST_NAMED_SOURCES
        };
        let has_place = !is_full || self.accounts.contains_key(stream);
        let stream = if has_place { stream.clone() } else { (stream.0, Source::Others) };
        self.accounts.entry(stream).or_insert_with_key(|stream| {
            self.addresses += usize::from(is_address(stream));
            Account {
                restored: Instant::now(),
                summary_delay: FIRST_SUMMARY,
                omitted: None,
                recorded_names: HashSet::new(),
            }
        })
    }
}

fn is_address((_, source): &Stream) -> bool {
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
    fn offer(flood: &mut Flood, source: Source, records: usize) -> usize {
        let stream = ("login_refused", source);
        let is_admitted = |_: &usize| {
            let is_admitted = flood.has_allowance(&stream, Allowance::EVENTS);
            match is_admitted {
                true => flood.charge(&stream, Allowance::EVENTS, 100),
                false => flood.omit(&stream, None),
            }
            is_admitted
        };
        (0..records).filter(is_admitted).count()
    }

    #[tokio::test(start_paused = true)]
    async fn an_allowance_comes_back_slowly_and_a_quiet_source_is_forgotten() {
        let (mut flood, ann) = (Flood::default(), || Source::User("ann".into()));
        assert_eq!(offer(&mut flood, ann(), 500), 100);
        assert!(flood.take_summaries(false).is_empty());
        tokio::time::advance(Duration::from_secs(180)).await;
        assert_eq!(offer(&mut flood, ann(), 500), 3);
        assert!(flood.take_summaries(false)[0].1.starts_with("897 more from user `ann` since"));
        tokio::time::advance(Duration::from_secs(6000)).await;
        assert!(flood.take_summaries(false).is_empty() && flood.accounts.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn many_strangers_share_one_allowance_and_leave_users_theirs() {
        let mut flood = Flood::default();
        let stranger = |n: u32| Source::peer(Some(std::net::Ipv4Addr::from_bits(n).into()));
        let admitted: usize = (0..5000).map(|n| offer(&mut flood, stranger(n), 1)).sum();
        assert_eq!((admitted, flood.accounts.len()), (MOST_ADDRESSES + 100, MOST_ADDRESSES + 1));
        assert_eq!(offer(&mut flood, Source::User("ann".into()), 1), 1);
        assert!(flood.take_summaries(true)[0].1.starts_with("4644 more from other sources"));

        let peer = |text: &str| Source::peer(text.parse().ok());
        assert_eq!(peer("2001:db8::1"), peer("2001:db8::2"));
        assert_ne!(peer("::ffff:192.0.2.1"), peer("::ffff:192.0.2.2"));
    }
}
