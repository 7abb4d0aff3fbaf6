//! Decides which days of the log have expired, although the system clock may be wrong.
//!
//! A clock that is a year ahead makes every day look old. So a date is trusted only after the clock
//! has agreed with it for some time: on three consecutive days of the log, or during more than one
//! day of running.

use std::{collections::BTreeSet, time::Duration};

use jiff::civil::Date;
use tokio::time::Instant;

/// A clock that is wrong for a whole day shows two dates, so three are needed.
const DAYS_IN_A_ROW: usize = 3;
/// How long a running gateway watches the clock before it trusts a date.
const OBSERVATION_TIME: Duration = Duration::from_secs(25 * 3600);

/// An earlier date comes from a clock that had not been set yet.
const MIN_VALID_DATE: Date = jiff::civil::date(2020, 1, 1);

/// A segment's position in the order of writing, and its day.
pub(crate) type SegmentDay = (i64, Date);

/// Returns the date that the log confirms: the earliest of its last three different days, including
/// today. `log` must be in the order of writing.
pub(crate) fn date_by_log(log: &[SegmentDay], today: Date) -> Option<Date> {
    let mut days = BTreeSet::from([today]);
    for &(_, day) in log.iter().rev() {
        days.insert(day);
        if days.len() == DAYS_IN_A_ROW {
            return days.pop_first();
        }
    }
    None
}

/// Tracks the earliest date that this gateway's clock, or any newly created segment, has shown.
pub(crate) struct ClockMonitor {
    since: Instant,
    last_position: Option<i64>,
    earliest: Date,
}

impl ClockMonitor {
    pub(crate) fn start(log: &[SegmentDay], today: Date) -> Self {
        Self { since: Instant::now(), last_position: log.last().map(|it| it.0), earliest: today }
    }

    /// Takes one reading. After more than a day, it returns the earliest date seen and starts over.
    pub(crate) fn observe(&mut self, log: &[SegmentDay], today: Date) -> Option<Date> {
        let begun = log.iter().filter(|it| Some(it.0) > self.last_position).map(|it| it.1);
        self.earliest = begun.fold(self.earliest.min(today), Date::min);
        (self.since.elapsed() >= OBSERVATION_TIME)
            .then(|| std::mem::replace(self, Self::start(log, today)).earliest)
    }
}

/// Returns the days earlier than `before`, except those that have a segment which was written after
/// a segment that is kept: the clock may have been behind then. A segment that is dated after
/// `today` does not protect later ones.
pub(crate) fn expired_days(log: &[SegmentDay], before: Date, today: Date) -> BTreeSet<Date> {
    let days = || log.iter().map(|it| it.1);
    let mut first_kept =
        days().position(|day| (before..=today).contains(&day)).unwrap_or(log.len());
    // Segments without a valid date that come just before a kept one may be equally recent.
    while first_kept > 0 && log[first_kept - 1].1 < MIN_VALID_DATE {
        first_kept -= 1;
    }
    let kept: BTreeSet<_> = days().skip(first_kept).collect();
    days().filter(|day| *day < before && !kept.contains(day)).collect()
}

#[cfg(test)]
mod tests {
    use jiff::{Span, civil::date};

    use super::*;

    fn day(number: i64) -> Date {
        date(2027, 1, 1) + Span::new().days(number)
    }

    fn log(days: &[i64]) -> Vec<SegmentDay> {
        (0..).zip(days.iter().copied().map(day)).collect()
    }

    #[test]
    fn a_date_is_trusted_on_the_third_day_in_a_row() {
        let trusted = |days: &[i64], today| date_by_log(&log(days), day(today));
        assert_eq!(trusted(&[0, 400, 401], 407), Some(day(400)));
        assert_eq!(trusted(&[0, 400], 401), Some(day(0)), "wrong for a whole day");
        assert_eq!(trusted(&[0, 400, 400, 400], 400), None, "the same wrong date");
        assert_eq!(trusted(&[0, 400, 1, 401, 2], 402), Some(day(2)), "right in between");
    }

    #[tokio::test(start_paused = true)]
    async fn a_date_is_trusted_after_more_than_a_day_in_which_no_clock_showed_an_earlier_one() {
        let pass = |hours: u64| tokio::time::advance(Duration::from_secs(hours * 3600));
        let (old, with_another_replica) = (log(&[0]), log(&[0, 1]));
        let mut monitor = ClockMonitor::start(&old, day(400));
        pass(24).await;
        assert_eq!(monitor.observe(&old, day(401)), None);
        pass(1).await;
        assert_eq!(monitor.observe(&old, day(401)), Some(day(400)));

        assert_eq!(monitor.observe(&old, day(2)), None);
        pass(25).await;
        assert_eq!(monitor.observe(&old, day(402)), Some(day(2)));
        pass(25).await;
        assert_eq!(monitor.observe(&with_another_replica, day(403)), Some(day(1)));
    }

    #[test]
    fn days_expire_in_the_order_of_writing() {
        let expired = |before| expired_days(&log(&[0, 400, 1, 2, -900, 2, 3]), day(before), day(9));
        assert_eq!(expired(2), [0, 1].map(day).into());
        assert_eq!(expired(3), [-900, 0, 1, 2].map(day).into());
    }

    #[test]
    fn a_day_from_before_the_clock_was_set_is_as_old_as_the_next() {
        let expired = |before| expired_days(&log(&[-20_000, 5, 6]), day(before), day(9));
        assert_eq!(expired(5), [].into());
        assert_eq!(expired(6), [-20_000, 5].map(day).into());
    }
}
