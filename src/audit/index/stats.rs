//! Counts and durations of calls, in a form that can be added up and stored.

use std::{collections::VecDeque, time::Duration};

use crate::audit::Outcome;

/// The number of buckets for each doubling of the duration. It makes percentiles accurate to about
/// 2%.
const BUCKETS_PER_DOUBLING: f64 = 16.0;

/// The number of calls and errors in a group of calls, and a histogram of their durations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallStats {
    pub calls: i64,
    /// The number of calls that ended with any outcome other than `ok`.
    pub errors: i64,
    /// The number of calls in each bucket, starting at `first_bucket`.
    durations: VecDeque<i64>,
    first_bucket: u16,
}

impl CallStats {
    /// The duration within which this `share` of the finished calls ended.
    pub fn percentile(&self, share: f64) -> Option<Duration> {
        let mut rank = (self.durations.iter().sum::<i64>() as f64 * share).ceil() as i64;
        let (bucket, _) = self.buckets().find(|&(_, calls)| {
            rank -= calls;
            rank <= 0
        })?;
        let micros = (f64::from(bucket) / BUCKETS_PER_DOUBLING).exp2();
        Some(Duration::from_micros(micros.round() as u64))
    }

    /// Adds a call if `weight` is 1, or removes one if it is -1.
    pub(super) fn count(&mut self, outcome: Outcome, duration_us: Option<i64>, weight: i64) {
        self.calls += weight;
        self.errors += weight * i64::from(outcome.is_failure());
        if let Some(micros) = duration_us {
            let bucket = ((micros as f64).log2() * BUCKETS_PER_DOUBLING).round() as u16;
            self.add(bucket, weight);
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = [self.calls.to_le_bytes(), self.errors.to_le_bytes()].concat();
        for (bucket, calls) in self.buckets() {
            bytes.extend(bucket.to_le_bytes().into_iter().chain(calls.to_le_bytes()));
        }
        bytes
    }

    pub(super) fn add_encoded(&mut self, bytes: &[u8]) {
        let (counts, buckets) = bytes.split_at(bytes.len().min(16));
        let sums = [&mut self.calls, &mut self.errors];
        for (sum, count) in sums.into_iter().zip(counts.as_chunks().0) {
            *sum += i64::from_le_bytes(*count);
        }
        for &[low, high, calls @ ..] in buckets.as_chunks::<10>().0 {
            self.add(u16::from_le_bytes([low, high]), i64::from_le_bytes(calls));
        }
    }

    fn buckets(&self) -> impl Iterator<Item = (u16, i64)> {
        (self.first_bucket..).zip(self.durations.iter().copied()).filter(|&(_, calls)| calls != 0)
    }

    fn add(&mut self, bucket: u16, calls: i64) {
        if self.durations.is_empty() {
            self.first_bucket = bucket;
        }
        while bucket < self.first_bucket {
            self.durations.push_front(0);
            self.first_bucket -= 1;
        }
        let at = usize::from(bucket - self.first_bucket);
        self.durations.resize(self.durations.len().max(at + 1), 0);
        self.durations[at] += calls;
    }
}
