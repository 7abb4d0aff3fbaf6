//! What the index stores about segments: how far each has been read, and which have expired.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::{Timestamp, civil::Date};

use super::{Index, search};
use crate::{
    audit::segment::{LAST_LEGACY_NUMBER, Segment, start_of},
    store::{Sql, Value},
};

/// How far a segment has been indexed.
#[derive(Clone, Copy, Default)]
pub struct Checkpoint {
    pub bytes: u64,
    /// Whether the segment was read to its end after its writer had ended.
    pub is_closed: bool,
    /// The segment's position in the order in which segments were first indexed.
    pub arrival: i64,
}

impl Index {
    /// Returns the checkpoint of every segment in the index.
    pub async fn indexed(&self) -> Result<BTreeMap<Segment, Checkpoint>> {
        self.database.read(checkpoints).await
    }

    /// Returns the `segments` that any gateway has expired from the index.
    pub async fn expired_among(&self, segments: Vec<Segment>) -> Result<BTreeSet<Segment>> {
        self.database.read(move |sql| expired_among(sql, &segments)).await
    }

    /// Returns the highest number of any expired segment, or zero.
    pub async fn last_expired_number(&self) -> Result<u32> {
        let select = "SELECT MAX(number) FROM audit_expired";
        let last = self.database.read(|sql| sql.number(select, &[]));
        Ok(last.await?.unwrap_or(0).try_into()?)
    }

    /// Removes these `segments` of one `day` and that day's calls and events, and marks the
    /// segments as expired.
    pub async fn expire(&self, day: Date, segments: Vec<Segment>) -> Result<()> {
        let remove = move |sql: &Sql| {
            let names = || segments.iter().map(|segment| [Value::from(segment.to_string())]);
            sql.execute_each("DELETE FROM audit_segments WHERE name = $1", names())?;
            sql.execute_each("DELETE FROM audit_journal WHERE segment = $1", names())?;
            sql.execute_each(
                "INSERT INTO audit_expired (name, number) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                segments.iter().map(|it| [it.to_string().into(), i64::from(it.number).into()]),
            )?;
            delete_rows(sql, day)
        };
        self.database.write(remove).await
    }
}

pub(crate) fn checkpoints(sql: &Sql) -> Result<BTreeMap<Segment, Checkpoint>> {
    let rows = sql.collect("SELECT name, bytes, closed, arrival FROM audit_segments", &[], |row| {
        let (segment, bytes) = (row.string("name")?.parse()?, row.integer("bytes")?.try_into()?);
        let (is_closed, arrival) = (row.integer("closed")? == 1, row.integer("arrival")?);
        Ok((segment, Checkpoint { bytes, is_closed, arrival }))
    });
    Ok(rows?.into_iter().collect())
}

pub(crate) fn expired_among<'s>(
    sql: &Sql,
    segments: impl IntoIterator<Item = &'s Segment>,
) -> Result<BTreeSet<Segment>> {
    let segments: Vec<_> = segments.into_iter().copied().collect();
    let mut expired = BTreeSet::new();
    if !segments.is_empty() {
        // Release 0.1.0 stored only a time. A time in the future comes from a wrong clock.
        let select = "SELECT MAX(forgotten) FROM audit_horizon WHERE forgotten <= $1";
        let horizon = sql.number(select, &[Timestamp::now().as_microsecond().into()])?;
        expired.extend(segments.iter().filter(|it| {
            it.number <= LAST_LEGACY_NUMBER && Some(start_of(it.day).as_microsecond()) < horizon
        }));
        let names = segments.iter().map(|it| [Value::from(it.to_string())]);
        sql.query_each("SELECT name FROM audit_expired WHERE name = $1", names, |row| {
            expired.insert(row.string("name")?.parse()?);
            Ok(())
        })?;
    }
    Ok(expired)
}

/// Deletes the rows of `day` and of the days before it, back to the last day that still has a
/// segment. An earlier day can have one if it was written later, while a clock was behind.
fn delete_rows(sql: &Sql, day: Date) -> Result<()> {
    let end_of = |day: Date| day.tomorrow().map(|next| start_of(next).as_microsecond());
    let kept = checkpoints(sql)?.into_keys().map(|it| it.day).filter(|&it| it <= day).max();
    let period = kept.map(end_of).transpose()?.unwrap_or(i64::MIN)..end_of(day)?;
    let tables = [("audit_calls", "began"), ("audit_usage", "began"), ("audit_events", "happened")];
    for (table, time) in tables {
        let delete = format!("DELETE FROM {table} WHERE {time} >= $1 AND {time} < $2");
        sql.execute(&delete, &[period.start.into(), period.end.into()])?;
    }
    search::delete_blocks(sql, period)?;
    let is_unused = "NOT EXISTS (SELECT 1 FROM audit_calls WHERE tool = name)";
    sql.script(&format!("DELETE FROM audit_tools WHERE {is_unused}"))
}
