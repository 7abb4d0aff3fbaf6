//! The SQL database that gateways share: SQLite on one machine, PostgreSQL across several.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use tokio::{task::spawn_blocking, time::timeout};

use super::{Access, Sql, State, TableGroup, postgres, sqlite};

/// The timeout for reading secrets and pins from PostgreSQL. Startup and reload wait for them, and
/// must not hang if the database does.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// The body of a transaction. It runs on a thread that may block.
pub(crate) trait Work<T>: FnOnce(&Sql) -> Result<T> + Send + 'static {}
impl<T, F: FnOnce(&Sql) -> Result<T> + Send + 'static> Work<T> for F {}

/// A handle that runs transactions on one group of tables.
#[derive(Clone)]
pub(crate) struct Database {
    state: State,
    group: TableGroup,
}

impl Database {
    /// Returns a handle for the vault and the pins. The first transaction creates or upgrades the
    /// database.
    pub(crate) fn new(state: &State) -> Self {
        Self { state: state.clone(), group: TableGroup::Vault }
    }

    pub(crate) fn for_audit(state: &State) -> Self {
        Self { group: TableGroup::Audit, ..Self::new(state) }
    }

    /// Whether the database exists. If not, a reader can skip the cost of creating it.
    pub(crate) fn exists(&self) -> bool {
        self.state.is_replica() || sqlite::exists(&self.state)
    }

    /// Connects, and sets the database up if needed. Fails if it is down or rejects this gateway.
    pub(crate) async fn connect(&self) -> Result<()> {
        self.read(|_| Ok(())).await
    }

    /// Like [`Self::connect`], but also reads the whole of an SQLite file to check it for damage.
    pub(crate) async fn check(&self) -> Result<()> {
        let Self { state, group } = self.clone();
        match (state.is_replica(), self.exists()) {
            (true, _) => self.connect().await,
            (false, true) => spawn_blocking(move || sqlite::check(&state, group)).await?,
            (false, false) => Ok(()),
        }
    }

    /// Moves the audit index's SQLite file to a new folder, and returns that folder.
    pub(crate) async fn set_index_aside(&self) -> Result<PathBuf> {
        let state = self.state.clone();
        spawn_blocking(move || sqlite::set_index_aside(&state)).await?
    }

    /// Runs `work` on a snapshot. In the audit index, readers and writers do not block each other.
    pub(crate) async fn read<T: Send + 'static>(&self, work: impl Work<T>) -> Result<T> {
        let reading = self.run(Access::Read, work);
        if self.state.is_replica() && self.group == TableGroup::Vault {
            return timeout(READ_TIMEOUT, reading).await.map_err(|_| postgres::timeout_error())?;
        }
        reading.await
    }

    /// Like [`Self::read`], but an SQLite file is read as it is, and not upgraded first.
    pub(super) async fn inspect<T: Send + 'static>(&self, work: impl Work<T>) -> Result<T> {
        if self.state.is_replica() {
            return self.read(work).await;
        }
        let state = self.state.clone();
        spawn_blocking(move || sqlite::inspect_vault(&state, work)).await?
    }

    /// Runs `work` as the only writer. Its changes are committed to disk if it succeeds, and rolled
    /// back otherwise.
    pub(crate) async fn write<T: Send + 'static>(&self, work: impl Work<T>) -> Result<T> {
        self.run(Access::Write(self.group), work).await
    }

    async fn run<T: Send + 'static>(&self, access: Access, work: impl Work<T>) -> Result<T> {
        let Self { state, group } = self.clone();
        let run = move || match state.postgres() {
            Some(postgres) => postgres.run(access, work),
            None => sqlite::run(&state, group, access, work),
        };
        spawn_blocking(run).await?
    }
}
