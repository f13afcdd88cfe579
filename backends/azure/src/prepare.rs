//! Turning a mutation into row writes, and writing its index rows ahead of the entity.
//!
//! Ancestor rows are written in one batch with their entity. Every other index row lies in another
//! partition, so it is written first. Its key ends in a *stamp*: the sequence number that the
//! entity will have if its write commits. A crash therefore leaves a stray row, which readers skip,
//! and never an entity that an index lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use kinstore_core::Result;
use kinstore_core::backend::{
    Catalogue, Change, Entry, EntryParts, IndexClass, IndexRef, Mutation, Stored,
};
use kinstore_core::manifest::Direction;

use crate::entity::{EntityRow, Meta};
use crate::names::{self, RowName};
use crate::rules::Rule;
use crate::service::{Cells, Verb, Write, pack_each};
use crate::store::{Store, nothing_changed};

/// An ancestor index's rows hold copies of an entity if those total at most this many bytes.
/// Writers work out from this which stored rows have a copy, so it is part of the format.
const MAX_COPIED_BYTES: usize = 4_096;

/// A mutation as the row writes that carry it out. They are valid only while the entity's row is
/// still `old`.
pub(crate) struct PreparedMutation {
    /// The entity's row as it was read.
    pub(crate) old: EntityRow,
    /// The row's new metadata.
    pub(crate) meta: Meta,
    /// The new entity, or `None` for a tombstone.
    pub(crate) stored: Option<Stored>,
    /// The partition of its index rows.
    pub(crate) shard: String,
    /// The index rows to write before the entity.
    pub(crate) ahead: Vec<Write>,
    /// The keys of the index rows to delete after the commit.
    pub(crate) outdated: Vec<String>,
    /// The entity's own row, and then the ancestor rows to write or delete with it.
    pub(crate) writes: Vec<Write>,
    /// Ancestor rows without a copy of the entity, which make a reader get the entity's own row.
    /// A commit in steps writes them for the new entries, and over the old copies, so that queries
    /// are right whichever way it is decided.
    pub(crate) pointers: Vec<Write>,
}

impl Store {
    /// Returns a catalogue that knows every index that these rows are in, reloading it if needed.
    pub(crate) async fn catalogue_for<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a EntityRow>,
    ) -> Result<Arc<Catalogue>> {
        let catalogue = self.catalogue();
        let is_stale = rows.into_iter().any(|row| row.is_ahead_of(&catalogue));
        if is_stale && Rule::Generation.holds() {
            self.reload_catalogue().await
        } else {
            Ok(catalogue)
        }
    }

    /// Works out a mutation's row writes. Returns `None` if there is nothing to write.
    pub(crate) fn prepare(
        &self,
        mutation: &Mutation,
        old: EntityRow,
        catalogue: &Catalogue,
    ) -> Result<Option<PreparedMutation>> {
        let change = mutation.apply(old.stored.as_ref(), catalogue)?;
        let generation = catalogue.generation(&old.key.kind());
        let is_modified = change.stored != old.stored;
        let is_behind = old.meta.generation < generation
            && (old.stored.is_some() || Rule::RewriteAbsent.holds());
        let needs_reindex = mutation.is_reindex() && is_behind;
        if !is_modified && !needs_reindex {
            return Ok(None);
        }

        let mut meta = old.meta.clone();
        meta.sequence = old.meta.next_sequence()?;
        meta.generation = generation;
        meta.stamps.clear();
        if is_modified {
            meta.remember(self.new_id());
        }
        let shard = names::shard_of(change.kind, &old.key, self.layout.shards);
        let mut prepared = PreparedMutation {
            old,
            meta,
            stored: change.stored.clone(),
            shard,
            ahead: Vec::new(),
            outdated: Vec::new(),
            writes: Vec::new(),
            pointers: Vec::new(),
        };
        prepared.add_key_index(Entry { index: change.kind, bytes: mutation.key().as_bytes() });
        prepared.add_other_indexes(&change, is_modified);
        prepared.add_entity_row()?;
        Ok(Some(prepared))
    }

    /// Writes the index rows that go before the entities. Returns false if a fence refused some,
    /// in which case the mutations must be prepared again.
    pub(crate) async fn write_ahead(&self, prepared: &[&PreparedMutation]) -> Result<bool> {
        let mut by_fence = BTreeMap::<_, Vec<_>>::new();
        for mutation in prepared {
            let fence = (&mutation.shard, mutation.meta.generation);
            by_fence.entry(fence).or_default().extend_from_slice(&mutation.ahead);
        }
        let mut sending = Vec::new();
        for ((shard, generation), writes) in by_fence {
            for batch in pack_each(writes) {
                sending.push(self.send_fenced(shard, generation, batch));
            }
        }
        let applied = try_join_all(sending).await.map_err(nothing_changed)?;
        Ok(!applied.contains(&false))
    }

    /// Sends a batch that is applied only if the shard's fence is at `generation`.
    async fn send_fenced(
        &self,
        shard: &str,
        generation: u32,
        mut batch: Vec<Write>,
    ) -> Result<bool> {
        if Rule::Fence.holds() {
            batch.push(Write::marking(names::fence(generation), Verb::Merge(None), "passed"));
        }
        if self.send(shard, &batch).await?.is_applied() {
            return Ok(true);
        }
        // Either the fence has not been raised to this generation yet, or the catalogue is stale.
        self.raise_fence(shard.to_owned(), generation).await?;
        self.reload_catalogue().await?;
        Ok(false)
    }
}

impl PreparedMutation {
    /// The key index has this one entry while the entity exists.
    fn add_key_index(&mut self, entry: Entry<'_>) {
        let before = self.old.stored.is_some().then_some(entry);
        let after = self.stored.is_some().then_some(entry);
        self.add_global(entry.index, before.as_slice(), after.as_slice());
    }

    fn add_other_indexes(&mut self, change: &Change<'_>, is_modified: bool) {
        let old_entries = if is_modified { &change.before } else { &*change.after };
        let all_entries = old_entries.iter().chain(change.after.iter());
        let indexes: BTreeSet<_> = all_entries.map(|entry| entry.index).collect();
        for index in indexes {
            // An index that is being built may not have reached the entity yet.
            let is_listed = self.old.meta.stamps.contains_key(&index.id);
            let before = if is_listed { old_entries.of_index(index).collect() } else { Vec::new() };
            let after: Vec<_> = change.after.of_index(index).collect();
            match index.class {
                IndexClass::Ancestor => self.add_ancestors(index, &before, &after),
                _ => self.add_global(index, &before, &after),
            }
        }
    }

    /// Call this last, since the row's metadata has the stamp of every index.
    fn add_entity_row(&mut self) -> Result<()> {
        let mut write = self.old.replace(&self.meta, self.stored.as_ref())?;
        if self.stored.is_none() && self.old.etag.is_some() && !Rule::Tombstones.holds() {
            write.verb = Verb::Delete(self.old.etag.clone());
        }
        self.writes.insert(0, write);
        Ok(())
    }

    /// An entity's rows in one index share a stamp, so all are written anew if any entry differs.
    fn add_global(&mut self, index: IndexRef, before: &[Entry<'_>], after: &[Entry<'_>]) {
        let old_stamp = self.old.meta.stamps.get(&index.id).copied().unwrap_or_default();
        let stamp =
            if before == after || !Rule::Stamps.holds() { old_stamp } else { self.meta.sequence };
        if !after.is_empty() {
            self.meta.stamps.insert(index.id, stamp);
        }
        if before == after {
            return;
        }
        for entry in before {
            let is_kept = stamp == old_stamp && after.contains(entry);
            if !is_kept {
                self.outdated.extend(global_rows(*entry, old_stamp).map(|row| row.key));
            }
        }
        for entry in after {
            self.ahead.extend(global_rows(*entry, stamp));
        }
    }

    fn add_ancestors(&mut self, index: IndexRef, before: &[Entry<'_>], after: &[Entry<'_>]) {
        if !after.is_empty() {
            self.meta.stamps.insert(index.id, self.meta.sequence);
        }
        let old_copy = copy_if_small(self.old.stored.as_ref(), before.len());
        let new_copy = copy_if_small(self.stored.as_ref(), after.len());
        for entry in after {
            let is_new = before.binary_search(entry).is_err();
            if is_new || old_copy != new_copy {
                self.writes.push(ancestor_row(*entry, Verb::Upsert, new_copy.clone()));
            }
            if is_new {
                self.pointers.push(ancestor_row(*entry, Verb::Upsert, None));
            }
        }
        for entry in before {
            let is_gone = after.binary_search(entry).is_err();
            if is_gone {
                self.writes.push(ancestor_row(*entry, Verb::Delete(None), None));
            }
            if old_copy.is_some() {
                self.pointers.push(ancestor_row(*entry, Verb::Upsert, None));
            }
        }
    }
}

/// The copy of an entity that each of its `rows` in an ancestor index holds, if they hold one.
fn copy_if_small(stored: Option<&Stored>, rows: usize) -> Option<Bytes> {
    let bytes = stored?.as_bytes();
    (bytes.len() * rows <= MAX_COPIED_BYTES).then(|| Bytes::copy_from_slice(bytes))
}

fn ancestor_row(entry: Entry<'_>, verb: Verb, copy: Option<Bytes>) -> Write {
    let prefix = names::entries(entry.index, Direction::Ascending);
    let RowName { key, name } = names::row(&prefix, entry.bytes, None);
    Write { key, verb, cells: Cells { name, data: copy, ..Cells::default() } }
}

/// The service scans only upwards, so an entry of a built-in index has a row for each direction.
fn global_rows(entry: Entry<'_>, stamp: u64) -> impl Iterator<Item = Write> {
    let row = |direction, bytes: &[u8]| {
        let prefix = names::entries(entry.index, direction);
        let RowName { key, name } = names::row(&prefix, bytes, Some(stamp));
        Write { key, verb: Verb::Upsert, cells: Cells { name, ..Cells::default() } }
    };
    let mut rows = vec![row(Direction::Ascending, entry.bytes)];
    if entry.index.class == IndexClass::BuiltIn {
        let parts = EntryParts::new(entry.bytes, Direction::Ascending);
        let mirrored: Vec<_> = parts.mirrored().collect();
        rows.push(row(Direction::Descending, &mirrored));
    }
    rows.into_iter()
}
