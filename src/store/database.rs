//! The SQL database that all gateways on a state folder share.
//!
//! Each piece of work gets a connection of its own on a blocking thread, so a gateway that needs
//! nothing from the database spends neither time nor memory on it.

use std::{fs::File, time::Duration};

use anyhow::{Context, Result};
use rusqlite::{Connection, TransactionBehavior};

use super::{Sql, State, migrations};

/// Private even in a state folder that is not, which the files that SQLite makes would not be.
const FOLDER: &str = "store";
const FILE: &str = "mcpbay.sqlite";

/// How long to wait for another gateway's transaction.
const PATIENCE: Duration = Duration::from_secs(60);

/// Holds the pages that a large transaction comes back to. A small one uses only what it touches.
const WRITE_CACHE_KIB: i64 = 48 << 10;

#[derive(Clone)]
pub struct Database {
    state: State,
}

impl Database {
    /// Touches no file: the first piece of work creates or upgrades the database.
    pub fn new(state: &State) -> Self {
        Self { state: state.clone() }
    }

    /// Until it does there is nothing to read, and no reason to spend time creating it.
    pub fn exists(&self) -> bool {
        self.state.dir().join(FOLDER).join(FILE).exists()
    }

    /// Runs `work` on a snapshot. It neither waits for writers nor holds them up.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(TransactionBehavior::Deferred, work).await
    }

    /// Runs `work` as the only writer. What it does is on disk if it succeeds, and else undone.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(TransactionBehavior::Immediate, work).await
    }

    async fn run<T: Send + 'static>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.clone();
        let run = move || {
            let unusable = || {
                format!("cannot use the store in {}", database.state.dir().join(FOLDER).display())
            };
            let mut connection = database.connect().with_context(unusable)?;
            if matches!(behavior, TransactionBehavior::Immediate) {
                connection.pragma_update(None, "cache_size", -WRITE_CACHE_KIB)?;
            }
            transact(&mut connection, behavior, work)
        };
        tokio::task::spawn_blocking(run).await?
    }

    fn connect(&self) -> Result<Connection> {
        let folder = self.state.folder(FOLDER)?;
        let mut connection = Connection::open(folder.join(FILE))?;
        connection.busy_timeout(PATIENCE)?;
        connection.pragma_update(None, "secure_delete", true)?;
        if !migrations::are_applied(&Sql(&connection)) {
            // SQLite does not wait for its turn to change the journal mode.
            let turn = File::create(folder.join("migration.lock"))?;
            turn.lock()?;
            connection.pragma_update(None, "journal_mode", "wal")?;
            transact(&mut connection, TransactionBehavior::Immediate, migrations::apply)?;
        }
        Ok(connection)
    }
}

fn transact<T>(
    connection: &mut Connection,
    behavior: TransactionBehavior,
    work: impl FnOnce(&Sql) -> Result<T>,
) -> Result<T> {
    let transaction = connection.transaction_with_behavior(behavior)?;
    let done = work(&Sql(&transaction))?;
    transaction.commit()?;
    Ok(done)
}
