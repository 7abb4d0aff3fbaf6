//! What the gateway keeps between runs.

mod cache;
mod database;
mod migrations;
mod postgres;
mod sql;
mod sqlite;
mod state;
mod transfer;
mod vault;

pub use cache::Cache;
pub use database::Database;
pub use postgres::is_outage;
pub use sql::{Row, Sql, Value, storable};
pub use state::State;
pub use vault::{Record, Slot, Stored, Vault};
