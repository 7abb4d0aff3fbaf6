//! The journal in SQL, where it can be queried.
//!
//! How far a segment has been read is stored in the transaction that stores what was in it. So each
//! record counts exactly once, however many gateways index at a time and wherever one is killed.

mod batch;
pub(super) mod copy;
mod fill;
mod filter;
mod query;
mod row;
mod stats;
mod tally;
mod texts;

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::civil::Date;

pub use self::{
    filter::{Filter, moment},
    query::{Event, Revision},
    row::Logged,
    stats::Dimension,
    tally::Tally,
};
use super::{
    chain::Key,
    segment::{Folder, start_of},
};
use crate::store::{Database, Sql, State};

/// Is told how many bytes of how many are done.
pub trait Progress: Fn(u64, u64) + Send + 'static {}
impl<F: Fn(u64, u64) + Send + 'static> Progress for F {}

/// Queries see the journal as of the last [`Index::catch_up`].
#[derive(Clone)]
pub struct Index {
    pub(super) database: Database,
    /// Whether it covers the journals of other machines too, and has a copy of each.
    pub(super) is_shared: bool,
    pub(super) folder: Folder,
    pub(super) key: Key,
}

impl Index {
    pub fn new(state: &State) -> Self {
        Self {
            database: Database::for_audit(state),
            is_shared: state.is_replica(),
            folder: Folder::of(state),
            key: Key::of(state),
        }
    }

    /// Whether a gateway that has recorded something is still running on this state folder.
    pub fn is_being_written(&self) -> Result<bool> {
        let writers: BTreeSet<_> = self.folder.segments()?.iter().map(|it| it.writer).collect();
        writers.into_iter().try_fold(false, |any, it| Ok(any || self.folder.is_alive(it)?))
    }

    /// Forgets what it has worked out. The copy of the replicas' journals is read again at once, and
    /// a lone gateway's journal by the next catch-up.
    pub async fn reset(&self, progress: impl Progress) -> Result<()> {
        const CLEAR: &str = "DELETE FROM audit_calls; DELETE FROM audit_tools;
            DELETE FROM audit_usage; DELETE FROM audit_events";
        let (is_shared, folder) = (self.is_shared, self.folder.clone());
        let reset = move |sql: &Sql| {
            sql.script(CLEAR)?;
            texts::forget(sql, i64::MAX)?;
            if is_shared {
                copy::drop_damaged(sql, &folder)?;
                copy::replay(sql, progress)
            } else {
                sql.script("DELETE FROM audit_segments")
            }
        };
        self.database.write(reset).await
    }

    /// Removes all that is known of `day` and earlier days.
    pub(super) async fn forget(&self, day: Date) -> Result<()> {
        let (next_day, is_shared) = (day.tomorrow()?, self.is_shared);
        let end = start_of(next_day).as_microsecond();
        self.database
            .write(move |sql| {
                sql.execute("DELETE FROM audit_calls WHERE began < $1", &[end.into()])?;
                sql.execute("DELETE FROM audit_usage WHERE began < $1", &[end.into()])?;
                sql.execute("DELETE FROM audit_events WHERE happened < $1", &[end.into()])?;
                texts::forget(sql, end)?;
                if is_shared {
                    sql.execute("INSERT INTO audit_horizon VALUES ($1)", &[end.into()])?;
                }
                let names = [next_day.to_string().into()];
                sql.execute("DELETE FROM audit_segments WHERE name < $1", &names)?;
                sql.execute("DELETE FROM audit_journal WHERE segment < $1", &names)?;
                sql.script(
                    "DELETE FROM audit_tools
                     WHERE NOT EXISTS (SELECT 1 FROM audit_calls WHERE tool = name)",
                )
            })
            .await
    }
}
