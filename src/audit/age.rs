//! How old a day of the log certainly is, when any reading of the clock may be wrong.
//!
//! A day's date is not enough: a clock that is a year ahead makes every day look old, and one that
//! is behind gives new records an old date. So age is counted from the days that were written
//! afterwards, one step at a time. A wrong clock, however long it stays wrong, makes only one step
//! wrong, and the longest step is left out.

use jiff::civil::Date;

/// Whether more than `keep` days have certainly passed since `day`.
///
/// `later` has the days that were written after it, in the order of writing, and today last.
pub fn is_older_than(keep: i64, day: Date, later: &[Date]) -> bool {
    // So that two or three wrong readings in a row do not add up to `keep` either.
    let longest_credited = (keep + 2) / 3;
    let Some(mut reached) = later.last().copied() else { return false };
    let (mut sum, mut longest) = (0, 0);
    // Going backwards skips each date that a later reading of the clock has contradicted.
    for &earlier in later.iter().rev().filter(|&&it| it > day).chain([&day]) {
        if earlier < reached {
            let step = (reached.duration_since(earlier).as_hours() / 24).min(longest_credited);
            (sum, longest, reached) = (sum + step, longest.max(step), earlier);
        }
    }
    sum - longest > keep
}

#[cfg(test)]
mod tests {
    use jiff::{Span, civil::date};

    use super::*;

    /// Whether day 0 has expired under a `keep` of 90 days, after records on these days.
    fn has_expired(later: impl IntoIterator<Item = i64>) -> bool {
        let first = date(2027, 1, 1);
        let later: Vec<_> = later.into_iter().map(|days| first + Span::new().days(days)).collect();
        is_older_than(90, first, &later)
    }

    #[test]
    fn a_day_expires_one_pause_after_its_time() {
        assert!(!has_expired(1..=91) && has_expired(1..=92));
        assert!(!has_expired((7..=91).step_by(7)) && has_expired((7..=98).step_by(7)));
        assert!(has_expired((30..=150).step_by(30)));
    }

    #[test]
    fn a_clock_that_is_ahead_makes_no_day_older() {
        assert!(!has_expired([365]));
        assert!(!has_expired((1..=90).chain([455])));
        assert!(!has_expired((1..=40).chain(406..=455)), "it stays wrong");
        assert!(!has_expired((1..=90).flat_map(|day| [day, day + 365])), "one replica is wrong");
        assert!(!has_expired((1..=80).flat_map(|day| [day, day * 100])), "it keeps jumping");
        assert!(!has_expired([365, 730, 1095, 1460]));
    }

    #[test]
    fn a_clock_that_is_behind_makes_no_day_older() {
        assert!(!has_expired([20_000, 20_001, 20_002]), "day 0 was written on day 20,000");
        assert!(!has_expired((1..=90).flat_map(|day| [day - 20, day])), "one replica is wrong");
    }

    #[test]
    fn a_jump_that_is_over_does_not_stop_expiry() {
        assert!(has_expired((1..=10).chain([375, -20_000]).chain(11..=92)));
    }
}
