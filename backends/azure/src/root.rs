//! The store's *root* row, which has its format, its layout and its catalogue.
//!
//! A catalogue that is too large for the row is written first as *parts*, under a new random id,
//! and the root then names those. So replacing the root is still the one step that changes it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use kinstore_core::Result;
use kinstore_core::backend::Catalogue;
use serde::{Deserialize, Serialize};

use crate::names::{self, STORE, STORE_PARTITION};
use crate::service::{Cells, Row, Verb, Write};
use crate::store::{Store, corrupt, from_json, nothing_changed, to_json};

pub(crate) const MAX_SHARDS: u8 = 64;
/// The most of a catalogue that one row holds. The simulation's catalogues are small.
const PART_BYTES: usize = if cfg!(test) { 1_200 } else { 640_000 };

/// What is fixed when a store is created.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    pub(crate) shards: u8,
    lease_ms: u64,
}

impl Layout {
    pub(crate) fn new(shards: u8, lease: Duration) -> Self {
        Self { shards, lease_ms: lease.as_millis().try_into().unwrap_or(u64::MAX) }
    }

    pub(crate) fn lease(self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }
}

/// The root row as it was read.
#[derive(Default)]
pub(crate) struct Root {
    pub(crate) etag: String,
    pub(crate) meta: RootMeta,
    pub(crate) catalogue: Arc<Catalogue>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RootMeta {
    format: u32,
    #[serde(flatten)]
    pub(crate) layout: Layout,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parts: Option<Parts>,
    /// What a later release has added. It is written back as it was.
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Parts {
    id: u64,
    count: u16,
}

impl Parts {
    fn keys(self) -> impl Iterator<Item = String> {
        (0..self.count).map(move |number| names::part(self.id, number))
    }
}

impl RootMeta {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { layout, ..Self::default() }
    }

    /// Whether the row has a root's metadata, which tells a store from another program's table.
    pub(crate) fn is_in(row: &Row) -> bool {
        from_json::<Self>(row.cells.meta.as_ref()).is_ok()
    }

    /// Refuses a later format. Every read checks, since another process can raise the format.
    fn parse(row: &Row) -> Result<Self> {
        let meta: Self = from_json(row.cells.meta.as_ref())?;
        if meta.format > Catalogue::LATEST_FORMAT {
            return Err(Catalogue::later_format(meta.format));
        }
        if !(1..=MAX_SHARDS).contains(&meta.layout.shards) {
            return Err(corrupt());
        }
        Ok(meta)
    }
}

impl Store {
    /// Reads a root row's catalogue. If its parts have been removed, it reads the newer root's.
    pub(crate) async fn read_root(&self, mut row: Row) -> Result<Root> {
        loop {
            let meta = RootMeta::parse(&row)?;
            let bytes = match meta.parts {
                Some(parts) => self.read_parts(parts).await?,
                None => row.cells.data.clone(),
            };
            if let Some(bytes) = bytes {
                let catalogue = Catalogue::from_bytes(&bytes)?.into();
                return Ok(Root { etag: row.etag, meta, catalogue });
            }
            // Parts are removed only after the root has stopped naming them.
            let newer = self.get(STORE_PARTITION, STORE).await?;
            row = newer.filter(|newer| newer.etag != row.etag).ok_or_else(corrupt)?;
        }
    }

    /// Returns `None` if a part is missing.
    async fn read_parts(&self, parts: Parts) -> Result<Option<Bytes>> {
        let keys: Vec<_> = parts.keys().collect();
        let rows = try_join_all(keys.iter().map(|key| self.get(STORE_PARTITION, key))).await?;
        let pieces: Option<Vec<_>> = rows.into_iter().map(|row| row?.cells.data).collect();
        Ok(pieces.map(|pieces| pieces.concat().into()))
    }

    /// Writes the root with a new catalogue, keeping the layout of `old`. Returns false if that was
    /// refused. After a lost reply, it may have been applied all the same.
    pub(crate) async fn write_root(
        &self,
        old: &RootMeta,
        catalogue: &Catalogue,
        verb: Verb,
    ) -> Result<bool> {
        let bytes = catalogue.to_bytes()?;
        let mut meta = RootMeta { format: catalogue.format(), parts: None, ..old.clone() };
        let mut cells = Cells::default();
        if bytes.len() <= PART_BYTES {
            cells.data = Some(bytes.into());
        } else {
            meta.parts = Some(self.write_parts(&bytes).await?);
            meta.format = meta.format.max(2);
        }
        cells.meta = Some(to_json(&meta)?);
        let root = Write { key: STORE.to_owned(), verb, cells };
        let sent = self.send(STORE_PARTITION, &[root]).await.map_err(nothing_changed)?;

        let unused = if sent.is_applied() {
            old.parts
        } else if sent.had_lost_reply {
            // The root may name the old parts or the new. Vacuum will remove the unused ones.
            None
        } else {
            meta.parts
        };
        if let Some(parts) = unused {
            let keys = parts.keys().collect();
            self.clean_up(|store| async move { store.delete_all(STORE_PARTITION, keys).await })
                .await;
        }
        Ok(sent.is_applied())
    }

    async fn write_parts(&self, bytes: &[u8]) -> Result<Parts> {
        let mut parts = Parts { id: self.new_id(), count: 0 };
        for piece in bytes.chunks(PART_BYTES) {
            let key = names::part(parts.id, parts.count);
            let cells = Cells { data: Some(Bytes::copy_from_slice(piece)), ..Cells::default() };
            let part = Write { key, verb: Verb::Upsert, cells };
            self.send(STORE_PARTITION, &[part]).await.map_err(nothing_changed)?;
            parts.count += 1;
        }
        Ok(parts)
    }

    /// Whether the root names the part with this row key.
    pub(crate) async fn is_part_in_use(&self, key: &str) -> Result<bool> {
        let row = self.get(STORE_PARTITION, STORE).await?.ok_or_else(corrupt)?;
        let Some(parts) = RootMeta::parse(&row)?.parts else { return Ok(false) };
        Ok(parts.keys().any(|used| used == key))
    }
}
