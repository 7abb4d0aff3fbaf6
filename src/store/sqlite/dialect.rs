//! Runs statements on an SQLite connection.

use anyhow::Result;
use rusqlite::{
    CachedStatement, Connection, ToSql, params_from_iter,
    types::{Assign, Null},
};

use crate::store::{
    Row, Value,
    sql::{Cells, Dialect, RowVisitor, ValueSets},
};

impl Dialect for Connection {
    fn execute(&self, statement: &str, sets: ValueSets) -> Result<u64> {
        let mut statement = prepare(self, statement)?;
        sets.map(|values| Ok(statement.execute(params_from_iter(values))? as u64)).sum()
    }

    fn query(&self, statement: &str, sets: ValueSets, visit: RowVisitor) -> Result<()> {
        let mut statement = prepare(self, statement)?;
        let columns: Vec<_> = statement.column_names().map(String::from).collect();
        for values in sets {
            let mut rows = statement.query(params_from_iter(values))?;
            while let Some(row) = rows.next()? {
                visit(&Row { cells: Cells::Sqlite(row), columns: &columns })?;
            }
        }
        Ok(())
    }

    fn script(&self, statements: &str) -> Result<()> {
        Ok(self.execute_batch(statements)?)
    }
}

fn prepare<'c>(connection: &'c Connection, statement: &str) -> Result<CachedStatement<'c>> {
    // SQLite would number `$2` by where it first appears, so it becomes `?2`. SQLite's `LIKE`
    // already ignores case.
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
