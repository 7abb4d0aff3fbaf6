//! Recovers secrets, logins and approvals from a damaged file of schema version 4.
//!
//! SQLite refuses a whole file whose first page is damaged or whose end is missing. So a copy of
//! the file gets a new first page, which describes only the tables that are wanted.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::Result;
use rusqlite::Connection;
use tempfile::NamedTempFile;

use super::damage::is_damage;
use crate::store::{
    Sql,
    tables::{Rows, TABLES, Table},
};

const PAGE_BYTES: usize = 4096;

/// Every file of schema 4 was created in one transaction, so its tables begin at the same pages.
const FIRST_PAGE: &str = "
    CREATE TABLE vault (owner, kind, name, sealed, changed);
    CREATE TABLE pins (server, digest, definition, seen, approved);
    PRAGMA writable_schema = ON;
    UPDATE sqlite_schema SET rootpage = CASE name WHEN 'vault' THEN 23 ELSE 25 END";

/// How many row ids of a table may fail to be read before the rest of the table is skipped.
const MAX_FAILURES: usize = 50_000;

/// Returns the rows of each of [`TABLES`] that can still be read. `damaged` is not changed.
pub(crate) fn read(damaged: &Path, scratch_folder: &Path) -> Result<Vec<Rows>> {
    let copy = NamedTempFile::new_in(scratch_folder)?.into_temp_path();
    Connection::open(&copy)?.execute_batch(FIRST_PAGE)?;
    let mut first_page = fs::read(&copy)?;
    first_page.truncate(PAGE_BYTES);
    // Without this count of pages, SQLite goes by the size of the file.
    first_page[28..32].fill(0);
    io::copy(&mut File::open(damaged)?, &mut File::create(&copy)?)?;
    File::options().write(true).open(&copy)?.write_all(&first_page)?;

    let connection = Connection::open(&copy)?;
    // This also lets SQLite open a file that ends before one of its tables begins.
    connection.pragma_update(None, "writable_schema", true)?;
    TABLES.iter().map(|table| read_table(&Sql(&connection), table, damaged)).collect()
}

/// Reads one table. After a failure it tries each following row id, until it is past the damaged
/// page.
fn read_table(sql: &Sql, table: &Table, damaged: &Path) -> Result<Rows> {
    let (name, columns) = (table.name, table.columns.join(", "));
    let select = format!("SELECT {columns}, rowid FROM {name} WHERE rowid >= $1 ORDER BY rowid");
    let (mut rows, mut next, mut failures) = (Vec::new(), 0_i64, 0);
    while failures < MAX_FAILURES {
        let read = sql.query(&select, &[next.into()], |row| {
            rows.push(table.read_row(row)?);
            next = row.integer("rowid")?.saturating_add(1);
            Ok(())
        });
        match read {
            Ok(()) => break,
            Err(error) if !is_damage(&error) => return Err(error),
            Err(_) => (next, failures) = (next.saturating_add(1), failures + 1),
        }
    }
    if failures > 0 {
        tracing::error!(
            "{} is damaged where it held {}: {} could be read, and any others must be set again",
            damaged.display(),
            table.contents,
            rows.len()
        );
    }
    Ok(rows)
}
