//! Usage statistics by tool, server, user, host or project, and over time.
//!
//! Daily and hourly totals are updated as calls are indexed. A query uses the daily totals for the
//! whole days in its period, the hourly totals for the remaining whole hours, and single calls only
//! for the rest.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;

use super::{CallStats, Filter, Index, LoggedCall};
use crate::store::{Sql, Value};

const HOUR: i64 = 3600 * 1_000_000;
pub(super) const DAY: i64 = 24 * HOUR;
/// The lengths of the periods for which totals are stored, in microseconds, longest first.
const SPANS: [i64; 2] = [DAY, HOUR];

/// What calls are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Tool,
    Server,
    User,
    Host,
    Project,
}

impl Dimension {
    const ALL: [Self; 5] = [Self::Tool, Self::Server, Self::User, Self::Host, Self::Project];

    fn column(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Server => "server",
            Self::User => "user_name",
            Self::Host => "client",
            Self::Project => "project",
        }
    }

    fn of(self, call: &LoggedCall) -> &str {
        match self {
            Self::Tool => &call.tool,
            Self::Server => call.server.as_deref().unwrap_or_default(),
            Self::User => &call.user,
            Self::Host => &call.client,
            Self::Project => call.project.as_deref().unwrap_or_default(),
        }
    }

    /// The time from which the stored totals are complete.
    fn totals_start(self, sql: &Sql) -> Result<i64> {
        let start = match self {
            Self::Tool | Self::Server | Self::User => None,
            Self::Host | Self::Project => sql.number("SELECT began FROM audit_usage_start", &[])?,
        };
        Ok(start.unwrap_or(0))
    }
}

impl Index {
    /// Returns the statistics for each name, the most called first. Calls that have no server
    /// or no project are listed under an empty name.
    pub async fn stats(&self, filter: Filter, by: Dimension) -> Result<Vec<(String, CallStats)>> {
        let sums = self.sum(filter, by, None).await?;
        let mut stats: Vec<_> = sums.into_iter().filter(|(_, stats)| stats.calls > 0).collect();
        stats.sort_by(|left, right| (right.1.calls, &left.0).cmp(&(left.1.calls, &right.0)));
        Ok(stats)
    }

    /// Returns the statistics for each `step` of UTC time that has calls, keyed by its start. Steps
    /// of whole hours are the fastest.
    pub async fn series(
        &self,
        filter: Filter,
        step: Duration,
    ) -> Result<BTreeMap<Timestamp, CallStats>> {
        let step = i64::try_from(step.as_micros())?.max(1);
        let sums = self.sum(filter, Dimension::User, Some(step)).await?;
        let by_start =
            |(start, stats): (String, _)| Ok((Timestamp::from_microsecond(start.parse()?)?, stats));
        sums.into_iter().map(by_start).collect()
    }

    async fn sum(
        &self,
        filter: Filter,
        dimension: Dimension,
        step: Option<i64>,
    ) -> Result<HashMap<String, CallStats>> {
        let fits = |span: &i64| filter.is_time_only() && step.is_none_or(|step| step % span == 0);
        let spans: Vec<_> = SPANS.into_iter().filter(fits).collect();
        let period = filter.period();
        let mut sum = StatsQuery { filter, dimension, step, groups: HashMap::new() };
        let read = move |sql: &Sql| {
            let start = dimension.totals_start(sql)?.max(period.start).min(period.end);
            sum.add_calls(sql, period.start..start)?;
            sum.add(sql, start..period.end, &spans)?;
            Ok(sum.groups)
        };
        self.database.read(read).await
    }
}

/// The state of one statistics query.
struct StatsQuery {
    filter: Filter,
    dimension: Dimension,
    /// If set, calls are grouped by steps of this many microseconds, and not by name.
    step: Option<i64>,
    groups: HashMap<String, CallStats>,
}

impl StatsQuery {
    fn add(&mut self, sql: &Sql, period: Range<i64>, spans: &[i64]) -> Result<()> {
        let Some((&span, shorter)) = spans.split_first() else {
            return self.add_calls(sql, period);
        };
        let whole = (period.start + span - 1) / span * span..period.end / span * span;
        if whole.is_empty() {
            return self.add(sql, period, shorter);
        }
        let label = self.group("name");
        let select = format!(
            "SELECT {label} AS label, tally FROM audit_usage
             WHERE dimension = $1 AND span = $2 AND began >= $3 AND began < $4"
        );
        let values =
            [self.dimension.column().into(), span.into(), whole.start.into(), whole.end.into()];
        sql.query(&select, &values, |row| {
            stats_for(&mut self.groups, row.string("label")?).add_encoded(row.bytes("tally")?);
            Ok(())
        })?;
        self.add(sql, period.start..whole.start, shorter)?;
        self.add(sql, whole.end..period.end, shorter)
    }

    fn add_calls(&mut self, sql: &Sql, period: Range<i64>) -> Result<()> {
        if period.is_empty() {
            return Ok(());
        }
        self.filter.since = Some(Timestamp::from_microsecond(period.start)?);
        self.filter.until = Timestamp::from_microsecond(period.end).ok();
        let label = self.group(self.dimension.column());
        let columns = format!("{label} AS label, outcome, duration");
        self.filter.split_by_text(sql)?.iter().try_for_each(|part| {
            let conditions = part.for_calls();
            let select = format!("SELECT {columns} FROM audit_calls WHERE {conditions}");
            sql.query(&select, &conditions.values, |row| {
                let label = row.string_or_null("label")?.unwrap_or_default();
                let outcome = row.string("outcome")?.parse()?;
                let duration = row.integer_or_null("duration")?;
                stats_for(&mut self.groups, label).count(outcome, duration, 1);
                Ok(())
            })
        })
    }

    /// The SQL expression to group by: the column `name`, or the start of the time step.
    fn group(&self, name: &str) -> String {
        self.step.map_or(name.to_owned(), |step| format!("CAST(began / {step} * {step} AS TEXT)"))
    }
}

/// Returns the statistics for `name`. Unlike `HashMap::entry`, it copies the name only to insert
/// it.
fn stats_for<'a>(groups: &'a mut HashMap<String, CallStats>, name: &str) -> &'a mut CallStats {
    if !groups.contains_key(name) {
        groups.insert(name.to_owned(), CallStats::default());
    }
    groups.get_mut(name).expect("the name was just inserted")
}

/// Pending changes to `audit_usage`, by dimension, span, start time and name.
#[derive(Default)]
pub(crate) struct UsageChanges(BTreeMap<(Dimension, i64, i64), HashMap<String, CallStats>>);

impl UsageChanges {
    pub(crate) fn count(&mut self, call: &LoggedCall, weight: i64) {
        for dimension in Dimension::ALL.into_iter().filter(|_| call.has_begun()) {
            for span in SPANS {
                let groups =
                    self.0.entry((dimension, span, call.id.micros / span * span)).or_default();
                stats_for(groups, dimension.of(call)).count(call.outcome, call.duration_us, weight);
            }
        }
    }

    pub(crate) fn store(self, sql: &Sql) -> Result<()> {
        for ((dimension, span, began), mut groups) in self.0 {
            let row = |name: &str, stats: Option<Vec<u8>>| -> Vec<Value> {
                let key =
                    [dimension.column().into(), span.into(), began.into(), name.to_owned().into()];
                key.into_iter().chain(stats.map(Value::from)).collect()
            };
            let keys: Vec<_> = groups.keys().map(|name| row(name, None)).collect();
            let select = "SELECT name, tally FROM audit_usage
                WHERE dimension = $1 AND span = $2 AND began = $3 AND name = $4";
            sql.query_each(select, keys, |row| {
                stats_for(&mut groups, row.string("name")?).add_encoded(row.bytes("tally")?);
                Ok(())
            })?;
            sql.execute_each(
                "INSERT INTO audit_usage (dimension, span, began, name, tally)
                 VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (dimension, span, began, name) DO UPDATE SET tally = $5",
                groups.iter().map(|(name, stats)| row(name, Some(stats.encode()))),
            )?;
        }
        Ok(())
    }
}
