//! The untyped API, of which everything above is a client: gets, writes, queries and transactions.
//!
//! Start at [`Database`]. A model reaches this layer only as data.

mod additions;
mod background;
mod cascade;
mod catalogue;
mod cleanup;
mod contents;
mod declared;
mod delete;
mod draft;
mod handle;
mod ids;
mod lookup;
mod metrics;
mod pending;
mod progress;
mod query;
mod read;
mod restarts;
mod retry;
mod rewrite;
mod scan;
mod settings;
mod store;
mod submit;
mod submit_each;
mod subscriptions;
mod total_locks;
mod transaction;
mod turns;
mod with_rules;
mod write;

pub use self::declared::{DeclaredProperty, DeclaredType};
pub use self::handle::Database;
pub(crate) use self::metrics::{Operation, Timer};
pub use self::progress::{Progress, Watcher, Work};
pub use self::query::{AnyFilter, AnyQuery, Batch, Operator, Page, QueryResult};
pub(crate) use self::query::{Output, Sum, group_of};
pub use self::read::AnyEntity;
pub(crate) use self::rewrite::Rewrite;
pub(crate) use self::scan::{EntityScan, Gets, IndexScan, count};
pub use self::settings::Settings;
pub(crate) use self::store::{IndexProvider, Program, Store};
pub(crate) use self::submit::{Applied, TRANSACTION_CHUNK, chunk_length};
pub(crate) use self::subscriptions::{Consumer, Lease, QueueScan, Terms};
pub use self::transaction::AnyTransaction;
pub(crate) use self::write::write_span;
pub use self::write::{Write, Written};
pub use crate::planning::Aggregation;
