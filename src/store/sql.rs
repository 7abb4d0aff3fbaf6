//! Runs SQL statements and reads their rows. No code outside `store` knows which database runs
//! them.
//!
//! Write statements in PostgreSQL's syntax (`$1`, `ILIKE`, `BIGINT`, `TEXT`, `BYTEA`), and use only
//! what SQLite supports too. In both, text sorts by its bytes, and only ASCII letters have a case.

use std::borrow::Cow;

use anyhow::{Context, Result};

use super::{postgres, sqlite};

/// An open transaction.
pub struct Sql<'a>(pub(super) &'a dyn Dialect);

/// The bound values for each execution of a statement.
pub(super) type Sets<'a, 'v> = &'a mut dyn Iterator<Item = Vec<Value<'v>>>;
pub(super) type Visit<'a> = &'a mut dyn FnMut(&mut Row) -> Result<()>;

/// The operations that each database implements.
pub(super) trait Dialect {
    /// Returns how many rows were changed.
    fn execute(&self, statement: &str, sets: Sets) -> Result<u64>;
    fn query(&self, statement: &str, sets: Sets, visit: Visit) -> Result<()>;
    fn script(&self, statements: &str) -> Result<()>;
}

impl Sql<'_> {
    /// Runs `statement`, and returns how many rows it changed.
    pub fn execute(&self, statement: &str, values: &[Value]) -> Result<u64> {
        self.execute_each(statement, [values.to_vec()])
    }

    /// Runs `statement` once for each set of values.
    pub fn execute_each<'v>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = impl Into<Vec<Value<'v>>>>,
    ) -> Result<u64> {
        self.0.execute(statement, &mut sets.into_iter().map(Into::into))
    }

    /// Visits the rows one at a time, so that memory use does not depend on their number. No other
    /// statement can run until the last row has been visited.
    pub fn query(
        &self,
        statement: &str,
        values: &[Value],
        visit: impl FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        self.query_each(statement, [values.to_vec()], visit)
    }

    /// Like [`Self::query`], once for each set of values.
    pub fn query_each<'v>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = impl Into<Vec<Value<'v>>>>,
        mut visit: impl FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        self.0.query(statement, &mut sets.into_iter().map(Into::into), &mut visit)
    }

    pub fn collect<T>(
        &self,
        statement: &str,
        values: &[Value],
        read: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.query(statement, values, |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }

    /// Returns the single integer that `statement` selects, or `None` if there is no row or it is
    /// NULL.
    pub fn number(&self, statement: &str, values: &[Value]) -> Result<Option<i64>> {
        Ok(self.collect(statement, values, |row| row.number_or_null())?.pop().flatten())
    }

    /// Runs several statements that take no values.
    pub fn script(&self, statements: &str) -> Result<()> {
        self.0.script(statements)
    }
}

/// One row of a result. Columns are read by name, so their order in the statement does not matter.
pub struct Row<'a> {
    cells: Cells<'a>,
    columns_read: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Cells<'a> {
    Sqlite(&'a sqlite::Row<'a>),
    Postgres(&'a postgres::Row),
}

impl<'a> Row<'a> {
    pub(super) fn new(cells: Cells<'a>) -> Self {
        Self { cells, columns_read: 0 }
    }

    pub fn number(&mut self) -> Result<i64> {
        self.number_or_null()?.context("a number is missing in the store")
    }

    pub fn number_or_null(&mut self) -> Result<Option<i64>> {
        Ok(match self.column() {
            (Cells::Sqlite(row), at) => row.get_ref(at)?.as_i64_or_null()?,
            (Cells::Postgres(row), at) => row.try_get(at)?,
        })
    }

    pub fn text(&mut self) -> Result<&'a str> {
        self.text_or_null()?.context("a text is missing in the store")
    }

    pub fn text_or_null(&mut self) -> Result<Option<&'a str>> {
        Ok(match self.column() {
            (Cells::Sqlite(row), at) => row.get_ref(at)?.as_str_or_null()?,
            (Cells::Postgres(row), at) => row.try_get(at)?,
        })
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        Ok(match self.column() {
            (Cells::Sqlite(row), at) => row.get_ref(at)?.as_blob()?,
            (Cells::Postgres(row), at) => row.try_get(at)?,
        })
    }

    fn column(&mut self) -> (Cells<'a>, usize) {
        self.columns_read += 1;
        (self.cells, self.columns_read - 1)
    }
}

/// A value that is bound to a statement.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Number(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

/// Escapes NUL characters, because PostgreSQL rejects them in text and SQLite stops searching at
/// one.
pub fn storable<'a>(text: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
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
