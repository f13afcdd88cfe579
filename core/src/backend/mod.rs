//! What a backend implements, and what it is given to do so.
//!
//! Core decides which index entries an entity has ([`Mutation::apply`]) and which ranges a query
//! reads ([`Scan`]). A backend decides where the entries are stored, and how a write is made atomic
//! and durable. To a backend, keys, entities and entries are bytes.

mod capabilities;
mod deadline;
mod descending;
mod listeners;
mod long_keys;
mod metrics;
mod scan;

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

pub use self::capabilities::Capabilities;
pub use self::deadline::Deadline;
pub(crate) use self::deadline::ENTITIES_PER_DEADLINE;
pub use self::descending::{ReadStored, scan_descending};
pub use self::listeners::{Listener, Listeners, Notice, Topic};
pub use self::long_keys::LongKeyScan;
pub use self::metrics::Counter;
pub(crate) use self::metrics::{Histogram, set_gauge};
pub use self::scan::{Row, Rows, Scan};
pub use crate::catalogue::{Catalogue, IndexClass, IndexRef, IndexState};
pub use crate::index::{Entries, Entry, EntryParts};
pub use crate::values::Stored;
use crate::values::{AnyKey, Error, Result, ordered};
pub use crate::write::{Change, Mutation};

/// About how many bytes of entities or entries a long job holds at a time.
pub const BATCH_BYTES: usize = 1 << 20;

/// The end of a scan of `prefix`: the first byte string after all that start with it.
pub fn after(prefix: &[u8]) -> Vec<u8> {
    ordered::after(prefix).into_vec()
}

/// A place that keeps entities, their index entries and the catalogue.
///
/// Dropping any of these futures must leave each write whole or absent.
#[async_trait]
pub trait Backend: Debug + Send + Sync + 'static {
    /// How it differs from other backends. Core asks once, when the store is opened.
    fn capabilities(&self) -> Capabilities;

    /// The latest catalogue that this backend has seen.
    fn catalogue(&self) -> Result<Arc<Catalogue>>;

    /// The [epoch](Catalogue::epoch) of [`catalogue`](Self::catalogue). Every get asks for it.
    fn epoch(&self) -> u64 {
        self.catalogue().map_or(0, |catalogue| catalogue.epoch())
    }

    /// The catalogue as it is now, whatever other processes have done to it.
    async fn latest_catalogue(&self) -> Result<Arc<Catalogue>> {
        self.catalogue()
    }

    /// Stores a catalogue whose epoch is one more than the stored one's, and removes the entries
    /// of the indexes that it no longer has, or leaves that to [`vacuum`](Self::vacuum). If another
    /// catalogue was stored first, the backend loads it and fails with
    /// [`Conflict`](crate::ErrorKind::Conflict).
    async fn replace_catalogue(&self, next: Catalogue) -> Result<()>;

    /// Called before a kind's entities are all [reindexed](Mutation::is_reindex). Once this
    /// returns, any process that creates an entity of the kind either follows this catalogue or has
    /// listed its key already.
    async fn begin_build(&self, _kind: &str) -> Result<()> {
        Ok(())
    }

    /// The latest durable write of an entity.
    async fn get(&self, key: &AnyKey) -> Result<Option<Stored>>;

    /// A view that shows every write acknowledged so far. If it is a snapshot, it has that
    /// snapshot's catalogue.
    async fn view(&self) -> Result<Arc<dyn View>>;

    /// A view that is cheap for one read, for a shared backend whose snapshots are costly. It has
    /// the latest catalogue that the backend has seen.
    ///
    /// The view may fail any read with [`Error::view_lost`]. It must do so if it cannot serve the
    /// read from the same snapshot as its earlier reads and its catalogue. Core then starts again
    /// with [`view`](Self::view).
    fn quick_view(&self) -> Option<Arc<dyn View>> {
        None
    }

    /// Applies each mutation, with its index entries, atomically and durably, and returns what
    /// each left stored. They succeed or fail one by one. A key may recur, and its mutations then
    /// apply in order.
    ///
    /// A [reindex](Mutation::is_reindex) may give `None`. It must if scans of the key index come
    /// without entities, since core cannot then size its batches.
    ///
    /// The call returns when the deadline passes. Each unfinished mutation then fails as
    /// [`Unavailable`](crate::ErrorKind::Unavailable), or says that its outcome is unknown.
    async fn write(
        &self,
        mutations: Arc<[Mutation]>,
        deadline: &Deadline,
    ) -> Vec<Result<Option<Stored>>>;

    /// Starts one attempt at a transaction. If the transaction has lost to other processes several
    /// times, `contended` has the keys that it read, in order. A backend may hold off other writers
    /// of these keys for a while.
    async fn begin(&self, contended: &[AnyKey]) -> Result<Arc<dyn Attempt>>;

    /// Adds a listener to the backend's [`Listeners`]. By default nothing wakes it, and core polls.
    fn listen(&self, topic: Topic) -> Listener {
        Arc::<Listeners>::default().add(topic)
    }

    /// For a backend whose views are not snapshots: a hash that every write changes.
    async fn digest(&self) -> Result<Option<[u8; 32]>> {
        Ok(None)
    }

    /// Writes a consistent copy to a path that does not exist yet.
    async fn backup(&self, _to: &Path) -> Result<()> {
        Err(Error::invalid("only a local store can be backed up to a path; export this one"))
    }

    /// Removes what crashes and deletes have left behind, and returns how many rows that was.
    async fn vacuum(&self) -> Result<u64> {
        Ok(0)
    }

    /// Finishes the writes under way and lets go of the store. Later calls fail.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// The store as one query or one transaction reads it.
#[async_trait]
pub trait View: Send + Sync {
    /// The catalogue that the indexes of this view follow.
    fn catalogue(&self) -> Arc<Catalogue>;

    /// The entity of each key, in order. It should stop once those so far come to `enough_bytes`,
    /// and then answers for only the first keys, but for at least one.
    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>>;

    /// The first entries of a range, in the order of their bytes.
    async fn scan(&self, scan: Scan<'_>) -> Result<Rows>;

    /// Lets go of what the view holds, such as a snapshot, a lock or a connection, and aborts an
    /// [`Attempt`] that has not committed. Later reads may fail.
    ///
    /// Core calls this when a transaction ends, since a stream may outlive its transaction and keep
    /// the view from being dropped. Dropping a view must release it too.
    fn release(&self) {}
}

/// A view that remembers what is read through it, and can commit if none of that has changed.
#[async_trait]
pub trait Attempt: View {
    /// Called before each query, with its kind and its ancestor if it has them. Everything under
    /// the ancestor counts as read.
    ///
    /// Without an ancestor, the range that each later scan [covers](Scan::covered) counts as read.
    /// So does every index that the kind [gains](Catalogue::indexes_since) meanwhile, since a query
    /// scans nothing for a kind or a property that the store lacks. And the commit must conflict if
    /// the catalogue [has dropped](Catalogue::has_dropped_since) anything.
    async fn observe(&self, kind: Option<&str>, ancestor: Option<&AnyKey>) -> Result<()>;

    /// Says that these keys almost certainly have no entity, since their ids were just drawn. A
    /// backend whose reads are costly may answer gets of them without reading, provided that the
    /// commit conflicts if one of them did have an entity.
    fn assume_absent(&self, _keys: &[AnyKey]) {}

    /// Applies all the mutations atomically and durably, or none. It fails with
    /// [`Conflict`](crate::ErrorKind::Conflict) unless the outcome is that of running the whole
    /// transaction at one instant.
    ///
    /// Each key comes once, and has been read unless its mutation [commutes](Mutation::commutes).
    /// With no mutations, the result says whether the reads were consistent. The deadline is as for
    /// a [write](Backend::write).
    async fn commit(&self, mutations: Vec<Mutation>, deadline: &Deadline) -> Result<()>;
}
