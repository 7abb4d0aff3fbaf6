//! Queries for calls and events.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{Filter, Index, IndexRevision, LoggedCall, filter::Conditions, row::COLUMNS};
use crate::{
    audit::CallId,
    store::{Row, Sql},
};

pub(crate) const EVENT_COLUMNS: &[&str] = &["happened", "kind", "user_name", "detail"];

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
        mut visit: impl FnMut(LoggedCall) -> Result<()> + Send + 'static,
    ) -> Result<IndexRevision> {
        let mut visit = move |row: &Row| visit(LoggedCall::read(row)?);
        let read = move |sql: &Sql| {
            for (part, newest) in split_limit(sql, filter.split_by_text(sql)?, newest)? {
                let conditions = part.for_calls();
                let select =
                    select("audit_calls", &*COLUMNS, &["began", "serial"], &conditions, newest);
                sql.query(&select, &conditions.values, &mut visit)?;
            }
            revision(sql)
        };
        self.database.read(read).await
    }

    /// Returns the newest calls that match the filter, newest first. Use [`Filter::before`] to get
    /// the next page.
    pub async fn page(
        &self,
        filter: Filter,
        size: u32,
    ) -> Result<(Vec<LoggedCall>, IndexRevision)> {
        let (sender, receiver) = std::sync::mpsc::channel();
        let revision = self.calls(filter, Some(size), move |call| Ok(sender.send(call)?)).await?;
        let mut page: Vec<_> = receiver.into_iter().collect();
        page.reverse();
        Ok((page, revision))
    }

    pub async fn call(&self, id: CallId) -> Result<Option<LoggedCall>> {
        let key = [id.micros.into(), id.serial.into()];
        let found =
            self.database.read(move |sql| sql.collect(&select_by_id(), &key, LoggedCall::read));
        Ok(found.await?.pop().filter(LoggedCall::has_begun))
    }

    /// Like [`Self::calls`], for events. Only the filter's user, text and time apply.
    pub async fn events(
        &self,
        filter: Filter,
        newest: Option<u32>,
        mut visit: impl FnMut(Event) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let visit = move |row: &Row| {
            visit(Event {
                time: Timestamp::from_microsecond(row.integer("happened")?)?,
                event: row.string("kind")?.to_owned(),
                user: row.string_or_null("user_name")?.map(str::to_owned),
                detail: row.string("detail")?.to_owned(),
            })
        };
        let read = move |sql: &Sql| {
            let conditions = filter.for_events();
            let select = select("audit_events", EVENT_COLUMNS, &["happened"], &conditions, newest);
            sql.query(&select, &conditions.values, visit)
        };
        self.database.read(read).await
    }
}

/// Returns the statement that selects one call by the two parts of its id.
pub(crate) fn select_by_id() -> String {
    format!("SELECT {} FROM audit_calls WHERE began = $1 AND serial = $2", COLUMNS.join(", "))
}

pub(crate) fn revision(sql: &Sql) -> Result<IndexRevision> {
    Ok(IndexRevision(sql.number("SELECT revision FROM audit_revision", &[])?.unwrap_or(0)))
}

/// Divides a limit of `newest` calls among `parts`, which are ordered oldest first. Returns the
/// parts that contain any of those calls, and the limit for each.
fn split_limit(
    sql: &Sql,
    mut parts: Vec<Filter>,
    newest: Option<u32>,
) -> Result<Vec<(Filter, Option<u32>)>> {
    let Some(mut wanted) = newest.filter(|_| parts.len() > 1) else {
        return Ok(parts.into_iter().map(|part| (part, newest)).collect());
    };
    let mut limits = Vec::new();
    while let Some(part) = parts.pop().filter(|_| wanted > 0) {
        let conditions = part.for_calls();
        let some = format!("SELECT 1 FROM audit_calls WHERE {conditions} LIMIT {wanted}");
        let count = format!("SELECT COUNT(*) FROM ({some}) AS page");
        let found = u32::try_from(sql.number(&count, &conditions.values)?.unwrap_or(0))?;
        wanted -= found;
        limits.extend((found > 0).then_some((part, Some(found))));
    }
    limits.reverse();
    Ok(limits)
}

/// Returns the statement that selects the matching rows, or only the `newest` of them, in ascending
/// `order`.
fn select(
    table: &str,
    columns: &[&str],
    order: &[&str],
    conditions: &Conditions,
    newest: Option<u32>,
) -> String {
    let columns = columns.join(", ");
    let mut select = format!("SELECT {columns} FROM {table} WHERE {conditions}");
    if let Some(limit) = newest {
        let page = format!("{select} ORDER BY {} DESC LIMIT {limit}", order.join(" DESC, "));
        select = format!("SELECT {columns} FROM ({page}) AS page");
    }
    format!("{select} ORDER BY {}", order.join(", "))
}
