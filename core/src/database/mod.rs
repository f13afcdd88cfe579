//! The untyped API, of which everything above is a client: gets, writes, queries and transactions.

mod additions;
mod catalogue;
mod contents;
mod delete;
mod draft;
mod handle;
mod open;
mod pending;
mod prepare;
mod progress;
mod read;
mod retry;
mod scan;
mod submit;
mod turns;
mod unique;

pub(crate) use self::handle::Store;
pub use self::handle::{Datastore, Handle, Settings};
pub use self::progress::{Progress, Watcher, Work};
pub(crate) use self::scan::{EntityScan, IndexScan, count};
pub(crate) use self::submit::{TRANSACTION_CHUNK, chunk_length};
