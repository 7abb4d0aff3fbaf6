//! Statements and their values. Nothing outside this module's folder knows which database runs them.
//!
//! Write statements as PostgreSQL spells them (`$1`, `ILIKE`, `BIGINT`, `TEXT`, `BYTEA`), and keep
//! to what SQLite can do too.

use std::borrow::Cow;

use anyhow::{Context, Result};
use rusqlite::{
    CachedStatement, Connection, ToSql, params_from_iter,
    types::{Assign, Null, ValueRef},
};

/// An open transaction.
pub struct Sql<'a>(pub(super) &'a Connection);

impl Sql<'_> {
    /// Returns how many rows it changed.
    pub fn execute(&self, statement: &str, values: &[Value]) -> Result<usize> {
        Ok(self.prepare(statement)?.execute(params_from_iter(values))?)
    }

    /// Runs `statement` once for each set of values.
    pub fn execute_each<'v>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = impl AsRef<[Value<'v>]>>,
    ) -> Result<()> {
        let mut statement = self.prepare(statement)?;
        for values in sets {
            statement.execute(params_from_iter(values.as_ref()))?;
        }
        Ok(())
    }

    /// Visits the rows one at a time, so any number of them fit in memory.
    pub fn query(
        &self,
        statement: &str,
        values: &[Value],
        visit: impl FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        self.query_each(statement, [values], visit)
    }

    /// Like [`Self::query`], once for each set of values.
    pub fn query_each<'v>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = impl AsRef<[Value<'v>]>>,
        mut visit: impl FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.prepare(statement)?;
        for values in sets {
            let mut rows = statement.query(params_from_iter(values.as_ref()))?;
            while let Some(row) = rows.next()? {
                visit(&mut Row { row, column: 0 })?;
            }
        }
        Ok(())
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

    /// The one number that `statement` selects, if any.
    pub fn number(&self, statement: &str, values: &[Value]) -> Result<Option<i64>> {
        Ok(self.collect(statement, values, |row| row.number_or_null())?.pop().flatten())
    }

    /// Runs several statements that take no values.
    pub fn script(&self, statements: &str) -> Result<()> {
        Ok(self.0.execute_batch(statements)?)
    }

    fn prepare(&self, statement: &str) -> Result<CachedStatement<'_>> {
        // SQLite numbers `$2` by where it first appears, and its LIKE ignores case.
        Ok(self.0.prepare_cached(&statement.replace('$', "?").replace(" ILIKE ", " LIKE "))?)
    }
}

/// Gives its columns from left to right.
pub struct Row<'a> {
    row: &'a rusqlite::Row<'a>,
    column: usize,
}

impl<'a> Row<'a> {
    pub fn number(&mut self) -> Result<i64> {
        self.number_or_null()?.context("a number is missing in the store")
    }

    pub fn number_or_null(&mut self) -> Result<Option<i64>> {
        Ok(self.column()?.as_i64_or_null()?)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        self.text_or_null()?.context("a text is missing in the store")
    }

    pub fn text_or_null(&mut self) -> Result<Option<&'a str>> {
        Ok(self.column()?.as_str_or_null()?)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        Ok(self.column()?.as_blob()?)
    }

    fn column(&mut self) -> Result<ValueRef<'a>> {
        self.column += 1;
        Ok(self.row.get_ref(self.column - 1)?)
    }
}

pub enum Value<'a> {
    Null,
    Number(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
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

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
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
