//! The tables that cannot be rebuilt, and so must be copied when the store moves.

use anyhow::Result;

use super::{Row, Sql, Value, insert_statement};

pub(crate) type Rows = Vec<Vec<Value<'static>>>;

/// Describes how to copy one table.
pub(crate) struct Table {
    pub name: &'static str,
    /// What the table holds, for messages to the user.
    pub contents: &'static str,
    pub columns: &'static [&'static str],
    on_conflict: &'static str,
}

pub(crate) static TABLES: [Table; 2] = [
    Table {
        name: "vault",
        contents: "secrets and logins",
        columns: &["owner", "kind", "name", "sealed", "changed"],
        on_conflict: "DO NOTHING",
    },
    Table {
        name: "pins",
        contents: "approvals",
        columns: &["server", "digest", "definition", "seen", "approved"],
        on_conflict: "(server, digest) DO UPDATE SET approved = excluded.approved \
            WHERE pins.approved IS NULL",
    },
];

impl Table {
    pub(crate) fn read(&self, sql: &Sql) -> Result<Rows> {
        let select = format!("SELECT {} FROM {}", self.columns.join(", "), self.name);
        sql.collect(&select, &[], |row| self.read_row(row))
    }

    /// Returns a row's values in the order of [`Self::columns`].
    pub(crate) fn read_row(&self, row: &Row) -> Result<Vec<Value<'static>>> {
        let values = self.columns.iter().map(|&column| match column {
            "sealed" => Ok(row.bytes(column)?.to_vec().into()),
            "changed" | "seen" => Ok(row.integer(column)?.into()),
            "approved" => Ok(row.integer_or_null(column)?.into()),
            _ => Ok(row.string(column)?.to_owned().into()),
        });
        values.collect()
    }

    /// Inserts `rows`, and returns how many were new. Existing rows take precedence.
    pub(crate) fn insert(&self, sql: &Sql, rows: Rows) -> Result<u64> {
        let insert = insert_statement(self.name, self.columns);
        sql.execute_each(&format!("{insert} ON CONFLICT {}", self.on_conflict), rows)
    }
}
