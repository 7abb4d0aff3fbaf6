//! The database in the state folder.
//!
//! Each piece of work gets a connection of its own, so a gateway that needs nothing from the
//! database spends neither time nor memory on it.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result};
pub use rusqlite::Row;
use rusqlite::{
    CachedStatement, Connection, ToSql, TransactionBehavior, params_from_iter,
    types::{Assign, Null},
};

use super::{
    Sql, State, Value,
    database::{Access, PATIENCE},
    migrations,
    sql::{self, Cells, Dialect, Sets, Visit},
};

/// Private even in a state folder that is not, which the files that SQLite makes would not be.
const FOLDER: &str = "store";
const FILE: &str = "mcpbay.sqlite";

/// Holds the pages that a large transaction comes back to. A small one uses only what it touches.
const WRITE_CACHE_KIB: i64 = 48 << 10;

pub fn folder(state: &State) -> PathBuf {
    state.dir().join(FOLDER)
}

pub fn exists(state: &State) -> bool {
    folder(state).join(FILE).exists()
}

pub fn run<T>(state: &State, access: Access, work: impl FnOnce(&Sql) -> Result<T>) -> Result<T> {
    let unusable = || format!("cannot use the store in {}", folder(state).display());
    transact(&mut connect(state).with_context(unusable)?, access, work)
}

fn connect(state: &State) -> Result<Connection> {
    let folder = state.folder(FOLDER)?;
    let mut connection = Connection::open(folder.join(FILE))?;
    connection.busy_timeout(PATIENCE)?;
    connection.pragma_update(None, "secure_delete", true)?;
    if !migrations::are_applied(&Sql(&connection)) {
        // SQLite does not wait for its turn to change the journal mode.
        let turn = File::create(folder.join("migration.lock"))?;
        turn.lock()?;
        connection.pragma_update(None, "journal_mode", "wal")?;
        transact(&mut connection, Access::Migrate, migrations::apply)?;
    }
    Ok(connection)
}

fn transact<T>(
    connection: &mut Connection,
    access: Access,
    work: impl FnOnce(&Sql) -> Result<T>,
) -> Result<T> {
    let behavior = if access == Access::Read {
        TransactionBehavior::Deferred
    } else {
        connection.pragma_update(None, "cache_size", -WRITE_CACHE_KIB)?;
        TransactionBehavior::Immediate
    };
    let transaction = connection.transaction_with_behavior(behavior)?;
    let done = work(&Sql(&*transaction))?;
    transaction.commit()?;
    Ok(done)
}

impl Dialect for Connection {
    fn execute(&self, statement: &str, sets: Sets) -> Result<u64> {
        let mut statement = prepare(self, statement)?;
        sets.map(|values| Ok(statement.execute(params_from_iter(values))? as u64)).sum()
    }

    fn query(&self, statement: &str, sets: Sets, visit: Visit) -> Result<()> {
        let mut statement = prepare(self, statement)?;
        for values in sets {
            let mut rows = statement.query(params_from_iter(values))?;
            while let Some(row) = rows.next()? {
                visit(&mut sql::Row::new(Cells::Sqlite(row)))?;
            }
        }
        Ok(())
    }

    fn script(&self, statements: &str) -> Result<()> {
        Ok(self.execute_batch(statements)?)
    }
}

fn prepare<'c>(connection: &'c Connection, statement: &str) -> Result<CachedStatement<'c>> {
    // SQLite numbers `$2` by where it first appears, and its LIKE ignores case.
    Ok(connection.prepare_cached(&statement.replace('$', "?").replace(" ILIKE ", " LIKE "))?)
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(to),
            Self::Number(number) => number.to_sql(to),
            Self::Text(text) => text.to_sql(to),
            Self::Bytes(bytes) => bytes.to_sql(to),
        }
    }
}
