//! Removing what crashes, conflicts and deletes leave behind.
//!
//! An index row may be deleted only when its entity does not list it *and* never can, because the
//! entity's sequence number has reached the row's stamp. An ancestor row has no stamp, and is
//! deleted in a batch that is conditional on its entity's row.
//! Tombstones go after a day, far longer than any request stays in flight.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use kinstore_core::backend::{Catalogue, Entries, Entry, EntryParts, IndexClass, IndexRef};
use kinstore_core::manifest::Direction;
use kinstore_core::{AnyKey, Result};

use crate::entity::{CommitStatus, EntityRow, Undecided};
use crate::names::{self, HEAD, RECORD};
use crate::rules::Rule;
use crate::scan::bytes_of;
use crate::service::{Row, Span, Verb, Write};
use crate::store::{Store, corrupt};

pub(crate) const TOMBSTONE_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
const PAGE: usize = 256;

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
    /// Returns how many rows it removed.
    pub(crate) async fn vacuum(&self) -> Result<u64> {
        let mut removed = 0;
        let mut resume = None;
        loop {
            let page = self.page(None, PAGE, resume).await?;
            let (index_rows, others): (Vec<_>, Vec<_>) =
                page.rows.into_iter().partition(|row| row.key.starts_with('x'));
            removed += self.vacuum_index_rows(index_rows).await?;
            for row in others {
                removed += self.vacuum_row(row).await?;
            }
            resume = page.resume;
            if resume.is_none() {
                return Ok(removed);
            }
        }
    }

    async fn vacuum_index_rows(&self, rows: Vec<Row>) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        // The catalogue is read after the rows, so an index that it lacks has been dropped.
        let catalogue = self.reload_catalogue().await?;
        let mut by_entity = BTreeMap::<_, Vec<_>>::new();
        let mut dropped = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            match IndexRow::parse(row.key.clone(), &bytes_of(&row)?, &catalogue)? {
                Some(mut parsed) => {
                    if Rule::StraysByEtag.holds() {
                        parsed.etag = Some(row.etag);
                    }
                    let owner = catalogue.owner(parsed.entry())?;
                    by_entity.entry((row.partition, owner)).or_default().push(parsed);
                }
                None => dropped.entry(row.partition).or_default().push(row.key),
            }
        }
        let mut removing = Vec::new();
        for ((partition, key), rows) in &by_entity {
            removing.push(self.remove_strays(partition, key, rows, InProgress::Interrupt));
        }
        let mut removed = try_join_all(removing).await?.into_iter().sum();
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

    /// Vacuums any row but an index row. The letters are those of [`names`].
    async fn vacuum_row(&self, row: Row) -> Result<u64> {
        if row.partition.starts_with('t') {
            return self.vacuum_commit(&row.partition).await;
        }
        let is_in_group = row.partition.starts_with('g');
        let is_old = row.age >= TOMBSTONE_LIFE;
        let is_garbage = if is_in_group && names::is_entity(&row.key) {
            let key = AnyKey::from_bytes(&bytes_of(&row)?)?;
            let entity = EntityRow::parse(key, row.clone())?;
            let entity = self.resolve(entity, Undecided::Await).await?;
            is_old && entity.stored.is_none()
        } else if is_old && row.key.starts_with('c') {
            !self.is_part_in_use(&row.key).await?
        } else if is_old && is_in_group && row.key == HEAD {
            // Entities' rows sort before the head, so their old tombstones are gone by now.
            self.first_rows(&row.partition, "e".."f", 1).await?.is_empty()
        } else {
            false
        };
        if !is_garbage {
            return Ok(0);
        }
        let delete = Write::bare(row.key, Verb::Delete(Some(row.etag)));
        let sent = self.send(&row.partition, &[delete]).await?;
        Ok(u64::from(sent.is_applied()))
    }

    /// Waits for a commit to be decided, and removes its rows. If it committed, its marks are
    /// resolved first, since that needs the record and the staged entities.
    async fn vacuum_commit(&self, partition: &str) -> Result<u64> {
        let id = u64::from_str_radix(&partition[1..], 16).map_err(|_| corrupt())?;
        let status = self.commit_status(id, Undecided::Await).await?;
        let staged = self.first_rows(partition, "s".."t", usize::MAX).await?;
        let mut row_keys = Vec::new();
        if status == CommitStatus::Committed {
            for row in &staged {
                let key = AnyKey::from_bytes(&bytes_of(row)?)?;
                self.load(&key, Undecided::Await).await?;
            }
            row_keys.push(RECORD.to_owned());
        }
        row_keys.extend(staged.into_iter().map(|row| row.key));
        let removed = row_keys.len() as u64;
        self.delete_all(partition, row_keys).await?;
        Ok(removed)
    }

    /// Reads a range until it has at least `limit` rows, or the range ends.
    async fn first_rows(
        &self,
        partition: &str,
        keys: Range<&str>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let span = Span {
            partition: partition.to_owned(),
            keys: keys.start.to_owned()..keys.end.to_owned(),
        };
        let mut page = self.page(Some(&span), limit, None).await?;
        while page.rows.len() < limit && page.resume.is_some() {
            let next = self.page(Some(&span), limit, page.resume).await?;
            page.rows.extend(next.rows);
            page.resume = next.resume;
        }
        Ok(page.rows)
    }
}
