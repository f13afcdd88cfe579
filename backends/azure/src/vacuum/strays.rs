//! Removing index rows that their entities do not list.
//!
//! An index row may be deleted only when its entity does not list it *and* never can, because the
//! entity's sequence number has reached the row's stamp. An ancestor row has no stamp, and is
//! deleted in a batch that is conditional on its entity's row.

use std::collections::BTreeMap;

use kinstore_core::backend::{Catalogue, Entries, Entry, EntryParts, IndexClass, IndexRef};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Result};

use super::listed::Listed;
use super::sum_concurrently;
use crate::entity::{EntityRow, Undecided};
use crate::names;
use crate::rules::Rule;
use crate::scan::bytes_of;
use crate::service::{Row, Verb, Write};
use crate::store::{Store, corrupt};

/// An index row, with its entry in ascending form, as core gives an entity's entries.
struct IndexRow {
    key: String,
    /// The ETag that a vacuum read. A writer that removes its own rows has none.
    etag: Option<String>,
    index: IndexRef,
    entry: Vec<u8>,
}

/// What to do about an index row that a write in progress could still make valid.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InProgress {
    /// Leave the row.
    Leave,
    /// Raise the entity's sequence number, so that the write must retry, and delete the row.
    Interrupt,
}

impl IndexRow {
    /// Returns `None` for a row of an index that has been dropped.
    fn parse(key: String, bytes: &[u8], catalogue: &Catalogue) -> Result<Option<Self>> {
        let (id, direction) = names::index_of(&key).ok_or_else(corrupt)?;
        let entry = match direction {
            Direction::Ascending => bytes.to_vec(),
            Direction::Descending => EntryParts::new(bytes, direction).mirrored().collect(),
        };
        let Some((_, index)) = catalogue.index(id) else {
            return Ok(None);
        };
        Ok(Some(Self { key, etag: None, index, entry }))
    }

    fn entry(&self) -> Entry<'_> {
        Entry { index: self.index, bytes: &self.entry }
    }

    fn stamp(&self) -> Option<u64> {
        if self.index.class == IndexClass::Ancestor { None } else { names::stamp_of(&self.key) }
    }

    /// Whether this is one of the entity's current rows, given the entity's `entries`.
    fn is_listed(&self, entity: &EntityRow, entries: &Entries) -> bool {
        let Some(&current_stamp) = entity.meta.stamps.get(&self.index.id) else { return false };
        if self.stamp().is_some_and(|stamp| stamp != current_stamp) {
            return false;
        }
        self.index.class == IndexClass::Keys || entries.contains(self.entry())
    }
}

impl Store {
    /// Removes those of the index rows that are strays, and counts them. It reads an entity only
    /// for a row that is not known to be `listed`.
    pub(super) async fn vacuum_index_rows(
        &self,
        rows: Vec<Row>,
        listed: &mut Listed,
    ) -> Result<u64> {
        let mut catalogue = self.catalogue();
        let is_unknown = |row: &Row| {
            names::index_of(&row.key).is_none_or(|(id, _)| catalogue.index(id).is_none())
        };
        if rows.iter().any(is_unknown) {
            // This catalogue is read after the rows, so an index that it lacks has been dropped.
            catalogue = self.reload_catalogue().await?;
        }
        let mut suspects = BTreeMap::<_, Vec<_>>::new();
        let mut dropped = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            let parsed = IndexRow::parse(row.key.clone(), &bytes_of(&row)?, &catalogue)?;
            let Some(mut parsed) = parsed else {
                dropped.entry(row.partition).or_default().push(row.key);
                continue;
            };
            if listed.check_off(parsed.entry(), parsed.stamp()) {
                continue;
            }
            if Rule::StraysByEtag.holds() {
                parsed.etag = Some(row.etag);
            }
            let owner = catalogue.owner(parsed.entry())?;
            suspects.entry((row.partition, owner)).or_default().push(parsed);
        }
        let mut removing = Vec::new();
        for ((partition, key), rows) in &suspects {
            removing.push(self.remove_strays(partition, key, rows, InProgress::Interrupt));
        }
        let mut removed = sum_concurrently(removing).await?;
        for (partition, keys) in dropped {
            removed += keys.len() as u64;
            self.delete_all(&partition, keys).await?;
        }
        Ok(removed)
    }

    /// Removes the index rows written ahead of a mutation that did not commit. It keeps any that
    /// the entity lists, since the writer that won may have written the same rows.
    pub(crate) async fn remove_abandoned(
        &self,
        shard: &str,
        key: &AnyKey,
        writes: Vec<Write>,
    ) -> Result<()> {
        let catalogue = self.catalogue();
        let mut rows = Vec::new();
        for write in writes {
            let bytes = match write.cells.name {
                Some(name) => Vec::from(name),
                None => names::bytes_of(&write.key).ok_or_else(corrupt)?,
            };
            if let Some(row) = IndexRow::parse(write.key, &bytes, &catalogue)? {
                rows.push(row);
            }
        }
        self.remove_strays(shard, key, &rows, InProgress::Leave).await?;
        Ok(())
    }

    /// Of an entity's `rows` in one partition, removes and counts those that it does not list.
    async fn remove_strays(
        &self,
        partition: &str,
        key: &AnyKey,
        rows: &[IndexRow],
        in_progress: InProgress,
    ) -> Result<u64> {
        let entity = self.load(key, Undecided::Await).await?;
        let catalogue = self.catalogue_for([&entity]).await?;
        let entries = match &entity.stored {
            Some(stored) => catalogue.entries(key, stored)?,
            None => Entries::default(),
        };
        let strays: Vec<_> = rows.iter().filter(|row| !row.is_listed(&entity, &entries)).collect();
        if strays.is_empty() {
            Ok(0)
        } else if partition == entity.partition() {
            self.remove_ancestor_strays(&entity, strays).await
        } else {
            self.remove_global_strays(partition, &entity, strays, in_progress).await
        }
    }

    async fn remove_ancestor_strays(
        &self,
        entity: &EntityRow,
        strays: Vec<&IndexRow>,
    ) -> Result<u64> {
        let mut writes = vec![entity.raise_sequence(0)?];
        for row in &strays {
            writes.push(Write::bare(&row.key, Verb::Delete(None)));
        }
        let is_applied = self.send_chained(&entity.partition(), writes).await?;
        Ok(if is_applied { strays.len() as u64 } else { 0 })
    }

    async fn remove_global_strays(
        &self,
        shard: &str,
        entity: &EntityRow,
        mut strays: Vec<&IndexRow>,
        in_progress: InProgress,
    ) -> Result<u64> {
        let highest_stamp = strays.iter().filter_map(|row| row.stamp()).max().unwrap_or_default();
        if highest_stamp > entity.meta.sequence && Rule::SequenceFirst.holds() {
            let mut is_raised = false;
            if in_progress == InProgress::Interrupt {
                let raise = entity.raise_sequence(highest_stamp)?;
                is_raised = self.send(&entity.partition(), &[raise]).await?.is_applied();
            }
            if !is_raised {
                strays.retain(|row| row.stamp() <= Some(entity.meta.sequence));
            }
        }
        // Meanwhile another vacuum may purge the tombstone, and the entity be created again with
        // these same row keys. Deleting by ETag spares the new rows.
        let deletes =
            strays.iter().map(|row| Write::bare(&row.key, Verb::Delete(row.etag.clone())));
        self.send_each(shard, deletes.collect()).await
    }
}
