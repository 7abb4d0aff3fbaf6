//! The journal in SQL, where it can be queried.
//!
//! How far a segment has been read is stored in the transaction that stores what was in it. So each
//! record counts exactly once, however many gateways index at a time and wherever one is killed.

mod batch;
mod fill;
mod filter;
mod query;
mod row;
mod stats;
mod tally;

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
use crate::store::{Database, State};

/// Is told how many bytes of how many are done.
pub trait Progress: Fn(u64, u64) + Send + 'static {}
impl<F: Fn(u64, u64) + Send + 'static> Progress for F {}

/// Queries see the journal as of the last [`Index::catch_up`].
#[derive(Clone)]
pub struct Index {
    database: Database,
    pub(super) folder: Folder,
    pub(super) key: Key,
}

impl Index {
    pub fn new(state: &State) -> Self {
        Self { database: Database::new(state), folder: Folder::of(state), key: Key::of(state) }
    }

    /// Empties the index, for the next catch-up to fill anew.
    pub async fn clear(&self) -> Result<()> {
        const CLEAR: &str = "DELETE FROM audit_segments; DELETE FROM audit_calls;
            DELETE FROM audit_tools; DELETE FROM audit_usage; DELETE FROM audit_events";
        self.database.write(|sql| sql.script(CLEAR)).await
    }

    /// Removes all that is known of `day` and earlier days.
    pub(super) async fn forget(&self, day: Date) -> Result<()> {
        let next_day = day.tomorrow()?;
        let end = start_of(next_day).as_microsecond();
        self.database
            .write(move |sql| {
                sql.execute("DELETE FROM audit_calls WHERE began < $1", &[end.into()])?;
                sql.execute("DELETE FROM audit_usage WHERE began < $1", &[end.into()])?;
                sql.execute("DELETE FROM audit_events WHERE happened < $1", &[end.into()])?;
                let names = [next_day.to_string().into()];
                sql.execute("DELETE FROM audit_segments WHERE name < $1", &names)?;
                sql.script(
                    "DELETE FROM audit_tools
                     WHERE NOT EXISTS (SELECT 1 FROM audit_calls WHERE tool = name)",
                )
            })
            .await
    }
}
