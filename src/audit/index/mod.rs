//! The index: a copy of the journal in SQL, where it can be queried.
//!
//! A segment's checkpoint is stored in the same transaction as the records that were read. So each
//! record counts exactly once, even if several gateways index at the same time or one is killed.

mod batch;
pub(super) mod copy;
mod filter;
mod ingest;
mod query;
mod row;
mod search;
mod segments;
mod stats;
mod usage;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result};

pub use self::{filter::Filter, usage::Dimension};
pub(crate) use self::{
    filter::{IndexRevision, parse_time},
    query::Event,
    row::LoggedCall,
    stats::CallStats,
};
use super::segment::{Folder, Segment};
use crate::store::{Database, Sql, State};

/// A callback that receives the number of bytes done and the total.
pub trait Progress: Fn(u64, u64) + Send + 'static {}
impl<F: Fn(u64, u64) + Send + 'static> Progress for F {}

/// A handle to the index. Queries see the journal as of the last [`Index::catch_up`].
#[derive(Clone)]
pub struct Index {
    pub(super) database: Database,
    /// Whether the index is shared by replicas. It then also holds a copy of each one's journal.
    pub(super) is_shared: bool,
    pub(super) folder: Folder,
    /// The segments that are shipped to the shared store although they are under another key.
    pub(super) adopted: BTreeSet<Segment>,
}

impl Index {
    pub fn new(state: &State) -> Self {
        Self {
            database: Database::for_audit(state),
            is_shared: state.is_replica(),
            folder: Folder::of(state),
            adopted: BTreeSet::new(),
        }
    }

    /// Returns an index that also ships these segments, although they are under another key.
    pub fn with_adopted(self, adopted: impl IntoIterator<Item = Segment>) -> Self {
        Self { adopted: adopted.into_iter().collect(), ..self }
    }

    /// Whether a gateway that has recorded something is still running on this state folder.
    pub fn is_being_written(&self) -> Result<bool> {
        let writers: BTreeSet<_> = self.folder.segments()?.iter().map(|it| it.writer).collect();
        writers.into_iter().try_fold(false, |any, it| Ok(any || self.folder.is_alive(it)?))
    }

    /// Fails if the index is unreachable or damaged. With SQLite, this reads the whole file.
    pub async fn check(&self) -> Result<()> {
        self.database.check().await?;
        if !self.database.exists() {
            return Ok(());
        }
        let sample = self.indexed().await.and(self.page(Filter::default(), 1000).await);
        sample.map(drop).context("the audit index cannot be read; run `mcpbay audit rebuild`")
    }

    /// Like [`Self::check`], but fails only for problems that [`Self::reset`] cannot repair.
    pub async fn check_file(&self) -> Result<()> {
        self.database.check().await
    }

    /// Moves the index's file to a new folder, and returns that folder. An empty index replaces it.
    pub async fn set_aside(&self) -> Result<PathBuf> {
        self.database.set_index_aside().await
    }

    /// Deletes everything that was derived from the journal. A shared index is rebuilt immediately
    /// from the shared copy. A local index is rebuilt by the next catch-up.
    pub async fn reset(&self, progress: impl Progress) -> Result<()> {
        const CLEAR: &str = "DELETE FROM audit_calls; DELETE FROM audit_tools;
            DELETE FROM audit_usage; DELETE FROM audit_usage_start; DELETE FROM audit_events";
        let (is_shared, folder) = (self.is_shared, self.folder.clone());
        let reset = move |sql: &Sql| {
            sql.script(CLEAR)?;
            search::delete_blocks(sql, i64::MIN..i64::MAX)?;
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
