//! What the gateway keeps between runs.

mod cache;
mod state;

pub use cache::Cache;
pub use state::State;
