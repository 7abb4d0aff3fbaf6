//! The tables that cannot be rebuilt, and so must be copied when the store moves.

use anyhow::Result;

use super::{Row, Sql, Value};

pub type Rows = Vec<Vec<Value<'static>>>;

/// Describes how to copy one table.
pub struct Table {
    pub name: &'static str,
    /// What the table holds, for messages to the user.
    pub contents: &'static str,
    pub read_row: fn(&mut Row) -> Result<Vec<Value<'static>>>,
    on_conflict: &'static str,
}

pub static TABLES: [Table; 2] = [
    Table {
        name: "vault",
        contents: "secrets and logins",
        read_row: |row| {
            let slot = [text(row)?, text(row)?, text(row)?].into_iter();
            Ok(slot.chain([row.bytes()?.to_vec().into(), row.number()?.into()]).collect())
        },
        on_conflict: "DO NOTHING",
    },
    Table {
        name: "pins",
        contents: "approvals",
        read_row: |row| {
            let version = [text(row)?, text(row)?, text(row)?].into_iter();
            Ok(version.chain([row.number()?.into(), row.number_or_null()?.into()]).collect())
        },
        on_conflict: "(server, digest) DO UPDATE SET approved = excluded.approved \
            WHERE pins.approved IS NULL",
    },
];

impl Table {
    pub fn read(&self, sql: &Sql) -> Result<Rows> {
        sql.collect(&format!("SELECT * FROM {}", self.name), &[], self.read_row)
    }

    /// Inserts `rows`, and returns how many were new. Existing rows take precedence.
    pub fn insert(&self, sql: &Sql, rows: Rows) -> Result<u64> {
        let Self { name, on_conflict, .. } = self;
        let insert =
            format!("INSERT INTO {name} VALUES ($1, $2, $3, $4, $5) ON CONFLICT {on_conflict}");
        sql.execute_each(&insert, rows)
    }
}

fn text(row: &mut Row) -> Result<Value<'static>> {
    Ok(row.text()?.to_owned().into())
}
