//! The SQL database that gateways share: SQLite on one machine, PostgreSQL across several.

use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::{Sql, State, postgres, sqlite};

/// How long to wait for another gateway's transaction.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// A start and a reload wait for secrets and pins, and must not hang with the database.
const BRIEF_READ: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write(Lane),
    Migrate,
}

/// The writers of one lane take turns. Those of different lanes share no table.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Main,
    /// Its transactions can be long, and no login should wait for them.
    Audit,
}

#[derive(Clone)]
pub struct Database {
    state: State,
    lane: Lane,
}

impl Database {
    /// Touches nothing: the first piece of work creates or upgrades the database.
    pub fn new(state: &State) -> Self {
        Self { state: state.clone(), lane: Lane::Main }
    }

    pub fn for_audit(state: &State) -> Self {
        Self { lane: Lane::Audit, ..Self::new(state) }
    }

    /// Until it does there is nothing to read, and no reason to spend time creating it.
    pub fn exists(&self) -> bool {
        self.state.is_replica() || sqlite::exists(&self.state)
    }

    /// Sets it up if need be, and fails if it is down or refuses this gateway.
    pub async fn reach(&self) -> Result<()> {
        self.read(|_| Ok(())).await
    }

    /// Runs `work` on a snapshot. It neither waits for writers nor holds them up.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reading = self.run(Access::Read, work);
        if self.state.is_replica() && self.lane == Lane::Main {
            return timeout(BRIEF_READ, reading).await.map_err(|_| postgres::no_answer())?;
        }
        reading.await
    }

    /// Runs `work` as the only writer. What it does is on disk if it succeeds, and else undone.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(Access::Write(self.lane), work).await
    }

    async fn run<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnOnce(&Sql) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.state.clone();
        let run = move || match state.postgres() {
            Some(postgres) => postgres.run(access, work),
            None => sqlite::run(&state, access, work),
        };
        tokio::task::spawn_blocking(run).await?
    }
}
