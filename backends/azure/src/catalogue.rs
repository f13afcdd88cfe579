//! The store's own row, and the fence that keeps writers with an old catalogue out.
//!
//! Every index batch merges into the row named after its kind's generation. Before a build that
//! row is replaced, so a stale writer's batch fails, and it reloads the catalogue.
//!
//! Readers write nothing, so no fence stops them. Each instead trusts a catalogue only for the
//! store's *lease* after reading it, and an index is kept up for longer than that after it last served.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore_core::backend::{Catalogue, IndexClass, IndexRef, IndexState};
use kinstore_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::names::{self, FENCE, STORE, STORE_PARTITION};
use crate::rules::Rule;
use crate::service::{Cells, Row, Verb, Write};
use crate::store::{Store, damaged, from_json, to_json, undecided};

const FORMAT: u32 = 1;
pub(crate) const MAX_SHARDS: u8 = 64;

/// What is fixed when a store is created.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    format: u32,
    pub(crate) shards: u8,
    lease_ms: u64,
}

impl Layout {
    pub(crate) fn new(shards: u8, lease: Duration) -> Self {
        Self { format: FORMAT, shards, lease_ms: lease.as_millis().try_into().unwrap_or(u64::MAX) }
    }

    pub(crate) fn lease(self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }
}

/// The latest catalogue seen.
#[derive(Clone, Default)]
pub(crate) struct Latest {
    catalogue: Arc<Catalogue>,
    etag: String,
    /// When it was asked for. It was the stored one at some time after that.
    asked_at: Option<Instant>,
}

impl Store {
    /// Reads the store's row. If the table is empty and a layout is given, it creates that first.
    pub(crate) async fn open(mut self, layout: Option<Layout>) -> Result<Arc<Self>> {
        let asked_at = Instant::now();
        let mut row = self.get(STORE_PARTITION, STORE).await?;
        if row.is_none() {
            if self.is_empty().await? {
                self.layout = layout
                    .ok_or_else(|| Error::new(ErrorKind::NotFound, "there is no store there"))?;
                // If another process is first, its row serves as well.
                self.put_catalogue(&Catalogue::default(), Verb::Insert).await?;
            }
            row = self.get(STORE_PARTITION, STORE).await?;
        }
        let foreign = || {
            Error::new(
                ErrorKind::Incompatible,
                "the table holds something other than a kinstore store",
            )
        };
        let row = row.ok_or_else(foreign)?;
        match from_json(row.cells.meta.as_ref()).map_err(|_| foreign())? {
            layout @ Layout { format: FORMAT, shards: 1..=MAX_SHARDS, .. } => self.layout = layout,
            Layout { format: FORMAT, .. } => return Err(damaged()),
            Layout { format, .. } => {
                let message = format!(
                    "it has format {format}, and this kinstore reads only format {FORMAT}; upgrade kinstore"
                );
                return Err(Error::new(ErrorKind::Incompatible, message));
            }
        }
        self.adopt(row, asked_at)?;
        Ok(Arc::new(self))
    }

    async fn is_empty(&self) -> Result<bool> {
        let mut page = self.page(None, 1, None).await?;
        while page.rows.is_empty() && page.resume.is_some() {
            page = self.page(None, 1, page.resume).await?;
        }
        Ok(page.rows.is_empty())
    }

    pub(crate) fn catalogue(&self) -> Arc<Catalogue> {
        self.latest.lock().catalogue.clone()
    }

    pub(crate) async fn reload_catalogue(&self) -> Result<Arc<Catalogue>> {
        let asked_at = Instant::now();
        self.adopt(self.get(STORE_PARTITION, STORE).await?.ok_or_else(damaged)?, asked_at)
    }

    /// Called after reading an index, to be sure that every writer was still keeping it up.
    pub(crate) async fn confirm(&self, index: IndexRef) -> Result<()> {
        let Latest { catalogue, asked_at, .. } = self.latest.lock().clone();
        let is_leased =
            asked_at.is_some_and(|it| it.elapsed() < self.layout.lease()) || !Rule::Lease.holds();
        // A key index is never dropped.
        if index.class == IndexClass::Keys
            || is_leased && catalogue.state(index) == Some(IndexState::Ready)
        {
            return Ok(());
        }
        self.reload_catalogue().await?.state(index).map(drop).ok_or_else(dropped)
    }

    /// Replies may arrive out of order, so an older catalogue never replaces a newer.
    fn adopt(&self, row: Row, asked_at: Instant) -> Result<Arc<Catalogue>> {
        let catalogue = Catalogue::from_bytes(&row.cells.data.unwrap_or_default())?;
        let mut latest = self.latest.lock();
        if catalogue.epoch() >= latest.catalogue.epoch() {
            *latest =
                Latest { catalogue: catalogue.into(), etag: row.etag, asked_at: Some(asked_at) };
        }
        Ok(latest.catalogue.clone())
    }

    async fn put_catalogue(&self, catalogue: &Catalogue, verb: Verb) -> Result<bool> {
        let meta = Some(to_json(&self.layout)?);
        let cells = Cells { meta, data: Some(catalogue.to_bytes()?.into()), ..Cells::default() };
        let sent =
            self.send(STORE_PARTITION, &[Write { key: STORE.to_owned(), verb, cells }]).await;
        Ok(sent.map_err(undecided)?.is_applied())
    }

    /// A conflict with its own lost reply is harmless: the caller finds its change made.
    pub(crate) async fn replace_catalogue(&self, next: &Catalogue) -> Result<()> {
        let Latest { catalogue: before, etag, .. } = self.latest.lock().clone();
        let is_stored = next.epoch() == before.epoch() + 1
            && self.put_catalogue(next, Verb::Replace(etag)).await?;
        self.reload_catalogue().await?;
        if !is_stored {
            return Err(Error::new(ErrorKind::Conflict, "the catalogue has changed"));
        }
        // The first write would do this otherwise.
        let mut changed: Vec<_> = next.indexes().map(|(kind, _)| kind).collect();
        changed.dedup();
        changed.retain(|kind| next.generation(kind) != before.generation(kind));
        try_join_all(changed.into_iter().map(|kind| self.raise_fences(kind))).await.map(drop)
    }

    /// Brings each shard's fence up to the kind's generation in the latest catalogue seen.
    pub(crate) async fn raise_fences(&self, kind: &str) -> Result<()> {
        let catalogue = self.catalogue();
        let Some(keys) = catalogue.keys_of(kind) else { return Ok(()) };
        let raise = |shard| self.raise_fence(names::shard(keys, shard), catalogue.generation(kind));
        try_join_all((0..self.layout.shards).map(raise)).await.map(drop).map_err(undecided)
    }

    /// The row with the fixed name only ever rises, so no late request can bring an old fence back.
    pub(crate) async fn raise_fence(&self, partition: String, generation: u32) -> Result<()> {
        loop {
            let row = self.get(&partition, FENCE).await?;
            let current: Option<u32> =
                row.as_ref().map(|row| from_json(row.cells.meta.as_ref())).transpose()?;
            if current >= Some(generation) {
                return Ok(());
            }
            let cells = Cells { meta: Some(to_json(&generation)?), ..Cells::default() };
            let mut writes = vec![
                Write {
                    key: FENCE.to_owned(),
                    verb: Verb::over(row.as_ref().map(|row| &row.etag)),
                    cells,
                },
                Write::bare(names::fence(generation), Verb::Upsert),
            ];
            writes.extend(current.map(|old| Write::bare(names::fence(old), Verb::Delete(None))));
            if self.send(&partition, &writes).await?.is_applied() {
                return Ok(());
            }
        }
    }
}

pub(crate) fn dropped() -> Error {
    Error::new(ErrorKind::Unavailable, "an index that this query reads has just been dropped")
}
