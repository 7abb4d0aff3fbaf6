//! What the gateway keeps between runs: the state folder, the master key, the SQL database, the
//! encrypted vault and the cache.

mod cache;
mod database;
mod key;
mod migrations;
mod postgres;
mod sql;
mod sqlite;
mod state;
mod tables;
mod transfer;
mod vault;

pub use cache::Cache;
pub use database::Database;
pub use key::{KeyCount, MasterKey};
pub use postgres::is_outage;
pub use sql::{Row, Sql, Value, storable};
pub use sqlite::Damaged;
pub use state::{State, sync_folder};
pub use vault::{Record, Slot, Stored, Vault};
