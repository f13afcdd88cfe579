//! The store as of one commit, from which all reads are served.

mod entities;
mod pace;
mod read_ahead;
mod scans;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use kinstore_core::backend::{Catalogue, Listeners, Rows, Scan, Stored, View};
use kinstore_core::{AnyKey, Error, ErrorKind, Result};
use parking_lot::RwLock;
use tokio::task::coop::consume_budget;

use self::pace::Pace;
use self::read_ahead::ReadAhead;
use crate::cache::Caches;
use crate::engine::{Engine, Snapshot, unavailable};
use crate::upkeep::Upkeep;

/// What readers and the committer share.
pub(crate) struct Shared {
    /// The latest state, until the store is closed.
    pub(crate) published: RwLock<Option<Published>>,
    /// The epoch of the latest state's catalogue, which can be read without the lock.
    pub(crate) epoch: AtomicU64,
    pub(crate) caches: Caches,
    pub(crate) listeners: Arc<Listeners>,
    pub(crate) pace: Pace,
    pub(crate) upkeep: Upkeep,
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
    read_ahead: ReadAhead,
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
        let read_ahead = ReadAhead::default();
        Arc::new_cyclic(|this| Self {
            sequence,
            catalogue,
            snapshot,
            shared,
            read_ahead,
            this: this.clone(),
        })
    }

    /// Waits for the reads under way, and fails all later ones.
    pub(crate) fn close(&self) {
        *self.snapshot.write() = None;
    }

    /// Compacts an engine that allows no snapshot meanwhile. Reads of this state wait, and then go
    /// on. Nothing may have been committed since it.
    pub(crate) fn compact(&self, engine: &dyn Engine) -> Result<()> {
        let mut snapshot = self.snapshot.write();
        *snapshot = None;
        let compacted = engine.compact();
        *snapshot = Some(engine.snapshot()?);
        compacted
    }

    /// Whether a read is likely to wait, and so belongs on the blocking pool.
    fn is_slow(&self) -> bool {
        self.shared.pace.is_slow() || self.snapshot.is_locked_exclusive()
    }

    fn read<T>(&self, read: impl FnOnce(&dyn Snapshot) -> Result<T>) -> Result<T> {
        let snapshot = self.snapshot.read();
        read(snapshot.as_deref().ok_or_else(closed)?)
    }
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
        self.load_many(keys, enough_bytes).await
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Rows> {
        consume_budget().await;
        self.load_rows(&scan).await
    }
}
