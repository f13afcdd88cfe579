//! The catalogue that a process works by, and the fence that keeps writers with an old one out.
//!
//! Every index batch merges into the row named after its kind's generation. Before a build that
//! row is replaced, so a stale writer's batch fails, and it reloads the catalogue.
//!
//! Readers write nothing, so no fence stops them. Instead each trusts a catalogue only for the
//! store's *lease* after reading it. Writers maintain a dropped index for longer than that.

use std::sync::Arc;

use futures_util::future::try_join_all;
use kinstore_core::backend::{Catalogue, IndexClass, IndexRef, IndexState};
use kinstore_core::{Error, ErrorKind, Result};
use tokio::time::Instant;

use crate::names::{self, FENCE, STORE, STORE_PARTITION};
use crate::root::{Layout, Root, RootMeta};
use crate::rules::Rule;
use crate::service::{Cells, Verb, Write};
use crate::store::{MAX_REQUESTS, Store, corrupt, from_json, nothing_changed, to_json};

/// The latest catalogue seen.
#[derive(Clone, Default)]
pub(crate) struct CachedRoot {
    root: Arc<Root>,
    /// When the request for it began. The lease counts from then, since it was current at some
    /// later moment.
    asked_at: Option<Instant>,
}

impl Store {
    /// Reads the root row. If the table is empty and a layout is given, it creates that row first.
    pub(crate) async fn open(mut self, layout: Option<Layout>) -> Result<Self> {
        let asked_at = Instant::now();
        let mut row = self.get(STORE_PARTITION, STORE).await?;
        if row.is_none() {
            if self.is_empty().await? {
                let meta = RootMeta::new(layout.ok_or_else(no_store)?);
                // If another process is first, its row serves as well.
                self.write_root(&meta, &Catalogue::default(), Verb::Insert).await?;
            }
            row = self.get(STORE_PARTITION, STORE).await?;
        }
        let Some(row) = row.filter(RootMeta::is_in) else {
            let message = "the table holds something other than a kinstore store";
            return Err(Error::new(ErrorKind::Incompatible, message));
        };
        let root = self.read_root(row).await?;
        self.layout = root.meta.layout;
        self.cache_root(root.into(), asked_at);
        Ok(self)
    }

    async fn is_empty(&self) -> Result<bool> {
        let mut page = self.page(None, 1, None).await?;
        while page.rows.is_empty() && page.resume.is_some() {
            page = self.page(None, 1, page.resume).await?;
        }
        Ok(page.rows.is_empty())
    }

    pub(crate) fn catalogue(&self) -> Arc<Catalogue> {
        self.latest.lock().root.catalogue.clone()
    }

    pub(crate) async fn reload_catalogue(&self) -> Result<Arc<Catalogue>> {
        let asked_at = Instant::now();
        let row = self.get(STORE_PARTITION, STORE).await?.ok_or_else(corrupt)?;
        let mut root = self.latest.lock().root.clone();
        if root.etag != row.etag {
            root = self.read_root(row).await?.into();
        }
        Ok(self.cache_root(root, asked_at))
    }

    /// Replies may arrive out of order, so an older catalogue never replaces a newer.
    fn cache_root(&self, root: Arc<Root>, asked_at: Instant) -> Arc<Catalogue> {
        let mut latest = self.latest.lock();
        if root.catalogue.epoch() >= latest.root.catalogue.epoch() {
            *latest = CachedRoot { root, asked_at: Some(asked_at) };
        }
        latest.root.catalogue.clone()
    }

    fn is_leased(&self) -> bool {
        let asked_at = self.latest.lock().asked_at;
        let is_fresh = asked_at.is_some_and(|asked_at| asked_at.elapsed() < self.layout.lease());
        is_fresh || !Rule::Lease.holds()
    }

    /// Reads the catalogue again if its lease has run out.
    pub(crate) async fn renew_lease(&self) -> Result<()> {
        if !self.is_leased() {
            self.reload_catalogue().await?;
        }
        Ok(())
    }

    /// Called after reading an index, to be sure that every writer was still maintaining it.
    pub(crate) async fn check_not_dropped(&self, index: IndexRef) -> Result<()> {
        // A key index is dropped only with its kind, once that has no entities.
        if index.class == IndexClass::Keys {
            return Ok(());
        }
        if self.is_leased() && self.catalogue().state(index) == Some(IndexState::Ready) {
            return Ok(());
        }
        match self.reload_catalogue().await?.state(index) {
            Some(_) => Ok(()),
            None => Err(index_dropped()),
        }
    }

    /// After a lost reply, this may report a conflict with its own write. That is harmless: the
    /// caller then finds that the catalogue already has what it wanted.
    pub(crate) async fn replace_catalogue(&self, next: &Catalogue) -> Result<()> {
        let before = self.latest.lock().root.clone();
        let mut is_stored = false;
        if next.epoch() == before.catalogue.epoch() + 1 {
            let condition = Verb::Replace(before.etag.clone());
            is_stored = self.write_root(&before.meta, next, condition).await?;
        }
        self.reload_catalogue().await?;
        if !is_stored {
            return Err(Error::new(ErrorKind::Conflict, "the catalogue has changed"));
        }
        // Raising the fences now spares each kind's first writer doing so.
        let mut changed: Vec<_> = next.indexes().map(|(kind, _)| kind).collect();
        changed.dedup();
        changed.retain(|kind| next.generation(kind) != before.catalogue.generation(kind));
        for kinds in changed.chunks(MAX_REQUESTS) {
            try_join_all(kinds.iter().map(|kind| self.raise_fences(kind))).await?;
        }
        Ok(())
    }

    /// Brings each shard's fence up to the kind's generation in the latest catalogue seen.
    pub(crate) async fn raise_fences(&self, kind: &str) -> Result<()> {
        let catalogue = self.catalogue();
        let Some(key_index) = catalogue.keys_of(kind) else { return Ok(()) };
        let generation = catalogue.generation(kind);
        let raising = (0..self.layout.shards)
            .map(|shard| self.raise_fence(names::shard(key_index, shard), generation));
        try_join_all(raising).await.map_err(nothing_changed)?;
        Ok(())
    }

    /// Replaces the row named after the shard's generation with one named after `generation`. The
    /// same batch raises the number in the [`FENCE`] row, conditional on its ETag, so no late
    /// request can bring an old fence back.
    pub(crate) async fn raise_fence(&self, partition: String, generation: u32) -> Result<()> {
        loop {
            let row = self.get(&partition, FENCE).await?;
            let current: Option<u32> = match &row {
                Some(row) => Some(from_json(row.cells.meta.as_ref())?),
                None => None,
            };
            if current.is_some_and(|current| current >= generation) {
                return Ok(());
            }
            let verb = Verb::if_unchanged(row.as_ref().map(|row| &row.etag));
            let cells = Cells { meta: Some(to_json(&generation)?), ..Cells::default() };
            let mut writes = vec![
                Write { key: FENCE.to_owned(), verb, cells },
                Write::bare(names::fence(generation), Verb::Upsert),
            ];
            if let Some(old) = current {
                writes.push(Write::bare(names::fence(old), Verb::Delete(None)));
            }
            if self.send(&partition, &writes).await?.is_applied() {
                return Ok(());
            }
        }
    }
}

pub(crate) fn index_dropped() -> Error {
    Error::new(ErrorKind::Unavailable, "an index that this query reads has just been dropped")
}

pub(crate) fn no_store() -> Error {
    Error::new(ErrorKind::NotFound, "there is no store there")
}
