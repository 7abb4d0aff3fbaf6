//! Queries for calls and events.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Filter, Index, Logged, filter::Conditions};
use crate::{
    audit::CallId,
    store::{Row, Sql},
};

pub const BY_ID: &str = "SELECT * FROM audit_calls WHERE began = $1 AND serial = $2";

/// A number that increases with each change to the index. See [`Filter::changed_after`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision(pub(super) i64);

/// A recorded event: anything in the audit log that is not a call.
#[derive(Debug, Serialize)]
pub struct Event {
    pub time: Timestamp,
    pub event: String,
    pub user: Option<String>,
    pub detail: String,
}

impl Index {
    /// Visits the calls that match the filter, oldest first and in constant memory. `newest` limits
    /// them to that many of the most recent. Returns the revision of the index that was read.
    pub async fn calls(
        &self,
        filter: Filter,
        newest: Option<u32>,
        mut visit: impl FnMut(Logged) -> Result<()> + Send + 'static,
    ) -> Result<Revision> {
        let mut visit = move |row: &mut Row| visit(Logged::read(row)?);
        let read = move |sql: &Sql| {
            for (part, newest) in share_out(sql, filter.narrow(sql)?, newest)? {
                let conditions = part.for_calls();
                scan(sql, "audit_calls", &["began", "serial"], conditions, newest, &mut visit)?;
            }
            revision(sql)
        };
        self.database.read(read).await
    }

    /// Returns the newest calls that match the filter, newest first. Use [`Filter::before`] to get
    /// the next page.
    pub async fn page(&self, filter: Filter, size: u32) -> Result<(Vec<Logged>, Revision)> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let revision = self.calls(filter, Some(size), move |call| Ok(sender.send(call)?)).await?;
        let mut page: Vec<_> = receiver.into_iter().collect();
        page.reverse();
        Ok((page, revision))
    }

    pub async fn call(&self, id: CallId) -> Result<Option<Logged>> {
        let key = [id.micros.into(), id.serial.into()];
        let mut found =
            self.database.read(move |sql| sql.collect(BY_ID, &key, Logged::read)).await?;
        Ok(found.pop().filter(Logged::has_begun))
    }

    /// Like [`Self::calls`], for events. Only the filter's user, text and time apply.
    pub async fn events(
        &self,
        filter: Filter,
        newest: Option<u32>,
        mut visit: impl FnMut(Event) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let visit = move |row: &mut Row| {
            visit(Event {
                time: Timestamp::from_microsecond(row.number()?)?,
                event: row.text()?.to_owned(),
                user: row.text_or_null()?.map(str::to_owned),
                detail: row.text()?.to_owned(),
            })
        };
        let read = move |sql: &Sql| {
            scan(sql, "audit_events", &["happened"], filter.for_events(), newest, visit)
        };
        self.database.read(read).await
    }
}

pub fn revision(sql: &Sql) -> Result<Revision> {
    Ok(Revision(sql.number("SELECT revision FROM audit_revision", &[])?.unwrap_or(0)))
}

/// Divides a limit of `newest` calls among `parts`, which are ordered oldest first. Returns the
/// parts that contain any of those calls, and the limit for each.
fn share_out(
    sql: &Sql,
    mut parts: Vec<Filter>,
    newest: Option<u32>,
) -> Result<Vec<(Filter, Option<u32>)>> {
    let Some(mut wanted) = newest.filter(|_| parts.len() > 1) else {
        return Ok(parts.into_iter().map(|part| (part, newest)).collect());
    };
    let mut shares = Vec::new();
    while let Some(part) = parts.pop().filter(|_| wanted > 0) {
        let conditions = part.for_calls();
        let some = format!("SELECT 1 FROM audit_calls WHERE {conditions} LIMIT {wanted}");
        let count = format!("SELECT COUNT(*) FROM ({some}) AS page");
        let found = u32::try_from(sql.number(&count, &conditions.values)?.unwrap_or(0))?;
        wanted -= found;
        shares.extend((found > 0).then_some((part, Some(found))));
    }
    shares.reverse();
    Ok(shares)
}

/// Visits the matching rows, or only the `newest` of them, in ascending `order`.
fn scan(
    sql: &Sql,
    table: &str,
    order: &[&str],
    conditions: Conditions,
    newest: Option<u32>,
    visit: impl FnMut(&mut Row) -> Result<()>,
) -> Result<()> {
    let mut select = format!("SELECT * FROM {table} WHERE {conditions}");
    if let Some(limit) = newest {
        let backwards = order.join(" DESC, ");
        select =
            format!("SELECT * FROM ({select} ORDER BY {backwards} DESC LIMIT {limit}) AS page");
    }
    sql.query(&format!("{select} ORDER BY {}", order.join(", ")), &conditions.values, visit)
}
