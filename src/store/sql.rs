//! Runs SQL statements and reads their rows. No code outside `store` knows which database runs
//! them.
//!
//! Write statements in PostgreSQL's syntax (`$1`, `ILIKE`, `BIGINT`, `TEXT`, `BYTEA`), and use only
//! what SQLite supports too. In both, text sorts by its bytes, and only ASCII letters have a case.

use std::{borrow::Cow, time::Duration};

use anyhow::{Context, Result};

/// How long to wait for another gateway's transaction.
pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// What a transaction does, which decides the locks that it takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write(TableGroup),
    Migrate,
}

/// A group of tables with its own write lock and, in SQLite, its own file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TableGroup {
    /// Secrets, logins and approvals.
    Vault,
    /// The audit index. Its transactions can be long, and a login should not wait for them.
    Audit,
}

/// An open transaction.
pub(crate) struct Sql<'a>(pub(super) &'a dyn Dialect);

/// The bound values for each execution of a statement.
pub(super) type ValueSets<'a, 'v> = &'a mut dyn Iterator<Item = Vec<Value<'v>>>;
pub(super) type RowVisitor<'a> = &'a mut dyn FnMut(&Row) -> Result<()>;

/// The operations that each database implements.
pub(super) trait Dialect {
    /// Returns how many rows were changed.
    fn execute(&self, statement: &str, sets: ValueSets) -> Result<u64>;
    fn query(&self, statement: &str, sets: ValueSets, visit: RowVisitor) -> Result<()>;
    fn script(&self, statements: &str) -> Result<()>;
}

impl Sql<'_> {
    /// Runs `statement`, and returns how many rows it changed.
    pub(crate) fn execute(&self, statement: &str, values: &[Value]) -> Result<u64> {
        self.execute_each(statement, [values.to_vec()])
    }

    /// Runs `statement` once for each set of values.
    pub(crate) fn execute_each<'v>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = impl Into<Vec<Value<'v>>>>,
    ) -> Result<u64> {
        self.0.execute(statement, &mut sets.into_iter().map(Into::into))
    }

    /// Visits the rows one at a time, so that memory use does not depend on their number. No other
    /// statement can run until the last row has been visited.
    pub(crate) fn query(
        &self,
        statement: &str,
        values: &[Value],
        visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        self.query_each(statement, [values.to_vec()], visit)
    }

    /// Like [`Self::query`], once for each set of values.
    pub(crate) fn query_each<'v>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = impl Into<Vec<Value<'v>>>>,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        self.0.query(statement, &mut sets.into_iter().map(Into::into), &mut visit)
    }

    pub(crate) fn collect<T>(
        &self,
        statement: &str,
        values: &[Value],
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.query(statement, values, |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }

    /// Returns the single integer that `statement` selects, or `None` if there is no row or it is
    /// NULL.
    pub(crate) fn number(&self, statement: &str, values: &[Value]) -> Result<Option<i64>> {
        let first_column = |row: &Row| row.integer_or_null(&row.columns[0]);
        Ok(self.collect(statement, values, first_column)?.pop().flatten())
    }

    /// Runs several statements that take no values.
    pub(crate) fn script(&self, statements: &str) -> Result<()> {
        self.0.script(statements)
    }
}

/// One row of a result. Columns are read by name, so their order in the statement does not matter.
pub(crate) struct Row<'a> {
    pub(super) cells: Cells<'a>,
    /// The names of the statement's columns, in order.
    pub(super) columns: &'a [String],
}

#[derive(Clone, Copy)]
pub(super) enum Cells<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl<'a> Row<'a> {
    pub(crate) fn integer(&self, column: &str) -> Result<i64> {
        self.integer_or_null(column)?.context("a number is missing in the store")
    }

    pub(crate) fn integer_or_null(&self, column: &str) -> Result<Option<i64>> {
        Ok(match self.cells {
            Cells::Sqlite(row) => row.get_ref(self.index_of(column)?)?.as_i64_or_null()?,
            Cells::Postgres(row) => row.try_get(column)?,
        })
    }

    pub(crate) fn string(&self, column: &str) -> Result<&'a str> {
        self.string_or_null(column)?.context("a text is missing in the store")
    }

    pub(crate) fn string_or_null(&self, column: &str) -> Result<Option<&'a str>> {
        Ok(match self.cells {
            Cells::Sqlite(row) => row.get_ref(self.index_of(column)?)?.as_str_or_null()?,
            Cells::Postgres(row) => row.try_get(column)?,
        })
    }

    pub(crate) fn bytes(&self, column: &str) -> Result<&'a [u8]> {
        Ok(match self.cells {
            Cells::Sqlite(row) => row.get_ref(self.index_of(column)?)?.as_blob()?,
            Cells::Postgres(row) => row.try_get(column)?,
        })
    }

    /// Finds a column among the cached names. rusqlite's own lookup asks SQLite for each name
    /// again, for every cell.
    fn index_of(&self, column: &str) -> Result<usize> {
        let index = self.columns.iter().position(|name| name.eq_ignore_ascii_case(column));
        index.with_context(|| format!("the statement selects no column `{column}`"))
    }
}

/// Returns an `INSERT` statement that takes one value for each of `columns`.
pub(crate) fn insert_statement(table: &str, columns: &[&str]) -> String {
    let values: Vec<_> = (1..=columns.len()).map(|number| format!("${number}")).collect();
    format!("INSERT INTO {table} ({}) VALUES ({})", columns.join(", "), values.join(", "))
}

/// A value that is bound to a statement.
#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Null,
    Number(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

/// Escapes NUL characters, because PostgreSQL rejects them in text and SQLite stops searching at
/// one.
pub(crate) fn storable<'a>(text: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
    let text = text.into();
    if text.contains('\0') { text.replace('\0', r"\u0000").into() } else { text }
}

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(storable(text))
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(storable(text))
    }
}

impl From<Vec<u8>> for Value<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
