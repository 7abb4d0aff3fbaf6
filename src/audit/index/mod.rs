//! The journal in SQL, where it can be queried.
//!
//! How far a segment has been read is stored in the transaction that stores what was in it. So each
//! record counts exactly once, however many gateways index at a time and wherever one is killed.

mod batch;
pub(super) mod copy;
mod expiry;
mod fill;
mod filter;
mod query;
mod row;
mod stats;
mod tally;
mod texts;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result};

pub use self::{
    filter::{Filter, moment},
    query::{Event, Revision},
    row::Logged,
    stats::Dimension,
    tally::Tally,
};
use super::{
    chain::Key,
    segment::{Folder, Segment},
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
    /// Segments under another key that are to be shipped all the same.
    pub(super) adopted: BTreeSet<Segment>,
}

impl Index {
    pub fn new(state: &State) -> Self {
        Self {
            database: Database::for_audit(state),
            is_shared: state.is_replica(),
            folder: Folder::of(state),
            key: Key::of(state),
            adopted: BTreeSet::new(),
        }
    }

    /// The same index, which also ships these segments although they are under another key.
    pub fn shipping(self, adopted: impl IntoIterator<Item = Segment>) -> Self {
        Self { adopted: adopted.into_iter().collect(), ..self }
    }

    /// Whether a gateway that has recorded something is still running on this state folder.
    pub fn is_being_written(&self) -> Result<bool> {
        let writers: BTreeSet<_> = self.folder.segments()?.iter().map(|it| it.writer).collect();
        writers.into_iter().try_fold(false, |any, it| Ok(any || self.folder.is_alive(it)?))
    }

    /// Fails if the index cannot be reached or is damaged. It reads the whole of an SQLite file.
    pub async fn check(&self) -> Result<()> {
        self.database.check().await?;
        if !self.database.exists() {
            return Ok(());
        }
        let sample = self.indexed().await.and(self.page(Filter::default(), 1000).await);
        sample.map(drop).context("the audit index cannot be read; run `mcpbay audit rebuild`")
    }

    /// Fails only for what [`Self::reset`] cannot put right.
    pub async fn check_file(&self) -> Result<()> {
        self.database.check().await
    }

    /// Moves the index's file away, and returns where to. An empty one takes its place.
    pub async fn set_aside(&self) -> Result<PathBuf> {
        self.database.set_index_aside().await
    }

    /// Forgets what it has worked out. The copy of the replicas' journals is read again at once, and
    /// a lone gateway's journal by the next catch-up.
    pub async fn reset(&self, progress: impl Progress) -> Result<()> {
        const CLEAR: &str = "DELETE FROM audit_calls; DELETE FROM audit_tools;
            DELETE FROM audit_usage; DELETE FROM audit_events";
        let (is_shared, folder) = (self.is_shared, self.folder.clone());
        let reset = move |sql: &Sql| {
            sql.script(CLEAR)?;
            texts::forget(sql, i64::MIN..i64::MAX)?;
            if is_shared {
                copy::drop_damaged(sql, &folder)?;
                copy::replay(sql, progress)
            } else {
                sql.script("DELETE FROM audit_segments")
            }
        };
        self.database.write(reset).await
    }
}
