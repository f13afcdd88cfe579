//! The store as of one commit, and all reading of it.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::FutureExt;
use kinstore_core::backend::{Catalogue, Rows, Scan, Stored, View, scan_descending};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::RwLock;
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use crate::cache::{Caches, ScanKey};
use crate::engine::{Snapshot, Way, unavailable};
use crate::pace::{Pace, TimeSlice};
use crate::rows;

/// A cache hit is so cheap that reading the clock after each would slow a batch down.
const HITS_PER_CLOCK_READ: usize = 32;
/// After a scan of this many rows, other tasks get a turn.
const LONG_SCAN: usize = 1_000;

/// What readers and the committer share.
pub(crate) struct Shared {
    /// The latest state, until the store is closed.
    pub(crate) published: RwLock<Option<Published>>,
    /// The epoch of its catalogue, which can be read without the lock.
    pub(crate) epoch: AtomicU64,
    pub(crate) caches: Caches,
    pub(crate) pace: Pace,
    /// Set once the store is being closed.
    pub(crate) stopping: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Published {
    pub(crate) state: Arc<State>,
    /// The committer remembers the keys of later commits while a transaction holds a clone of this.
    pub(crate) transactions: Arc<()>,
}

impl From<Arc<State>> for Published {
    fn from(state: Arc<State>) -> Self {
        Self { state, transactions: Arc::default() }
    }
}

impl Shared {
    #[inline]
    pub(crate) fn state(&self) -> Result<Arc<State>> {
        let published = self.published.read();
        let latest = published.as_ref().ok_or_else(closed)?;
        Ok(latest.state.clone())
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the store has been closed")
}

pub(crate) struct State {
    pub(crate) sequence: u64,
    pub(crate) catalogue: Arc<Catalogue>,
    /// `None` once the store is closed, since a snapshot would keep the engine open.
    snapshot: RwLock<Option<Box<dyn Snapshot>>>,
    shared: Arc<Shared>,
    /// Lets a read that has only `&self` move to the blocking pool.
    this: Weak<Self>,
}

impl State {
    pub(crate) fn new(
        shared: Arc<Shared>,
        sequence: u64,
        catalogue: Arc<Catalogue>,
        snapshot: Box<dyn Snapshot>,
    ) -> Arc<Self> {
        let snapshot = RwLock::new(Some(snapshot));
        Arc::new_cyclic(|this| Self { sequence, catalogue, snapshot, shared, this: this.clone() })
    }

    /// Waits for the reads under way, and fails all later ones.
    pub(crate) fn close(&self) {
        *self.snapshot.write() = None;
    }

    fn read<T>(&self, read: impl FnOnce(&dyn Snapshot) -> Result<T>) -> Result<T> {
        let snapshot = self.snapshot.read();
        read(snapshot.as_deref().ok_or_else(closed)?)
    }

    fn read_entity(&self, key: &AnyKey) -> Result<Option<Stored>> {
        self.read(|snapshot| rows::read_entity(snapshot, &self.catalogue, key))
    }

    /// Reads an entity on this thread, without filling the cache.
    pub(crate) fn peek(&self, key: &AnyKey) -> Result<Option<Stored>> {
        match self.shared.caches.entity(key, self.sequence) {
            Some(stored) => Ok(Some(stored)),
            None => self.read_entity(key),
        }
    }

    /// Reads an entity that is not cached.
    pub(crate) async fn load(&self, key: &AnyKey) -> Result<Option<Stored>> {
        if !self.shared.pace.is_slow() {
            return self.load_here(key);
        }
        let key = key.clone();
        Box::pin(self.on_pool(move |state| state.load_here(&key))).await
    }

    fn load_here(&self, key: &AnyKey) -> Result<Option<Stored>> {
        let stored = self.shared.pace.time(1, || self.read_entity(key))?;
        // Only the latest state may fill the cache: a later commit may have changed this entity.
        if let Some(stored) = &stored
            && let Some(published) = self.shared.published.try_read()
            && published.as_ref().is_some_and(|latest| latest.state.sequence == self.sequence)
        {
            self.shared.caches.fill_entity(key, stored, self.sequence, true);
        }
        Ok(stored)
    }

    /// Reads the first of the keys on this thread, for one [`TimeSlice`]. While reads are slow, it
    /// stops at the first entity that is not cached.
    fn get_many_briefly(&self, keys: &[AnyKey], found: &mut Found) -> Result<()> {
        let mut slice = TimeSlice::default();
        while let Some(key) = found.next_key(keys) {
            if let Some(stored) = self.shared.caches.entity(key, self.sequence) {
                found.push(Some(stored));
                if found.entities.len().is_multiple_of(HITS_PER_CLOCK_READ) && slice.is_over() {
                    break;
                }
            } else if self.shared.pace.is_slow() || slice.is_over() {
                break;
            } else {
                found.push(self.load_here(key)?);
            }
        }
        Ok(())
    }

    /// Reads the rest of the keys on this thread, however long that takes.
    fn get_many_here(&self, keys: &[AnyKey], mut found: Found) -> Result<Found> {
        while let Some(key) = found.next_key(keys) {
            match self.shared.caches.entity(key, self.sequence) {
                Some(stored) => found.push(Some(stored)),
                None => found.push(self.load_here(key)?),
            }
        }
        Ok(found)
    }

    fn scan_here(&self, scan: &Scan<'_>) -> Result<Rows> {
        let read = |snapshot: &dyn Snapshot| match scan.direction {
            Direction::Ascending => rows::read(snapshot, scan, Way::Up),
            Direction::Descending => read_descending(snapshot, scan),
        };
        self.shared.pace.time(scan.limit, || self.read(read))
    }

    async fn scan_on_pool(&self, scan: &Scan<'_>) -> Result<Rows> {
        let Scan { index, direction, shared, limit, entities, is_count, .. } = *scan;
        let start = scan.start.to_vec();
        let end = scan.end.to_vec();
        let read = move |state: &Self| {
            state.scan_here(&Scan {
                index,
                direction,
                start: &start,
                end: &end,
                shared,
                limit,
                ancestor: None,
                entities,
                is_count,
            })
        };
        self.on_pool(read).await
    }

    async fn on_pool<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let state = self.this.upgrade().ok_or_else(closed)?;
        blocking(move || read(&state)).await
    }
}

/// The entities of the first keys of a batch.
struct Found {
    entities: Vec<Option<Stored>>,
    bytes: usize,
    enough_bytes: usize,
}

impl Found {
    fn push(&mut self, stored: Option<Stored>) {
        self.bytes += stored.as_ref().map_or(0, |stored| stored.as_bytes().len());
        self.entities.push(stored);
    }

    /// The key to read next, unless all have been read or there are enough bytes.
    fn next_key<'k>(&self, keys: &'k [AnyKey]) -> Option<&'k AnyKey> {
        let has_enough = !self.entities.is_empty() && self.bytes >= self.enough_bytes;
        keys.get(self.entities.len()).filter(|_| !has_enough)
    }
}

fn read_descending(snapshot: &dyn Snapshot, scan: &Scan<'_>) -> Result<Rows> {
    let read = async |range: &Scan<'_>, direction| match direction {
        Direction::Ascending => rows::read(snapshot, range, Way::Up),
        Direction::Descending => rows::read(snapshot, range, Way::Down),
    };
    // The reads never wait, so one poll finishes it.
    scan_descending(scan, read).now_or_never().ok_or_else(closed)?
}

/// Runs work that waits for the disk on the runtime's blocking pool.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(work).await.map_err(unavailable)?,
        Err(_) => work(),
    }
}

#[async_trait]
impl View for State {
    fn catalogue(&self) -> Arc<Catalogue> {
        self.catalogue.clone()
    }

    async fn get_many(&self, keys: &[AnyKey], enough_bytes: usize) -> Result<Vec<Option<Stored>>> {
        consume_budget().await;
        let mut found = Found { entities: Vec::with_capacity(keys.len()), bytes: 0, enough_bytes };
        self.get_many_briefly(keys, &mut found)?;
        if found.next_key(keys).is_some() {
            let keys = keys.to_vec();
            found = Box::pin(self.on_pool(move |state| state.get_many_here(&keys, found))).await?;
        }
        Ok(found.entities)
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        consume_budget().await;
        let caches = &self.shared.caches;
        let key = ScanKey::of(&scan);
        if let Some(rows) = caches.scan(&key, self.sequence) {
            return Ok(rows);
        }
        let rows = if self.shared.pace.is_slow() {
            Box::pin(self.scan_on_pool(&scan)).await?
        } else {
            self.scan_here(&scan)?
        };
        caches.fill_scan(&key, &rows, self.sequence);
        if rows.found() >= LONG_SCAN {
            yield_now().await;
        }
        Ok(rows)
    }
}
