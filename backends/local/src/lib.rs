//! kinstore on one machine. Programs reach it through `kinstore::open`.
//!
//! The row layout, the group commit and the caches are written once, over a small ordered
//! key-value `Engine`, of which there are two: RocksDB and redb. One committer writes. After each
//! sync it publishes a new immutable state, and readers use only published states, so they never
//! wait for a write and never see one that is not durable.

mod attempt;
mod backend;
mod cache;
mod commit;
mod engine;
mod history;
mod queue;
mod rows;
mod state;
#[cfg(test)]
mod tests;
mod upkeep;

pub use crate::backend::{LocalBackend, LocalOptions};
