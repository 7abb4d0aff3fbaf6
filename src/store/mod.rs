//! What the gateway keeps between runs.

mod cache;
mod database;
mod migrations;
mod sql;
mod state;
mod vault;

pub use cache::Cache;
pub use database::Database;
pub use sql::{Row, Sql, Value};
pub use state::State;
pub use vault::{Record, Slot, Stored, Vault};
