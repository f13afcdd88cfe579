//! The rows that one mutation comes to, and writing those that go ahead of it.
//!
//! Ancestor rows change with their entity. Every other index row lies in another partition, so it
//! is written first, under a stamp that the entity takes on if its write lands. A crash therefore
//! leaves a stray row, which readers skip, and never an entity that an index lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use kinstore_core::Result;
use kinstore_core::backend::{
    Catalogue, Entries, Entry, EntryParts, IndexClass, IndexRef, Mutation, Stored,
};
use kinstore_core::manifest::Direction;

use crate::entity::{EntityRow, Meta};
use crate::names;
use crate::rules::Rule;
use crate::service::{Cells, Verb, Write, pack_each};
use crate::store::{Store, nothing_changed};

/// The most that the copies of one entity in one ancestor index may come to. Writers work out
/// from this which rows carry a copy, so it is part of the format.
const MAX_COPIED_BYTES: usize = 4_096;

pub(crate) struct PreparedMutation {
    pub(crate) old: EntityRow,
    pub(crate) meta: Meta,
    pub(crate) stored: Option<Stored>,
    /// The partition of its index rows.
    pub(crate) shard: String,
    /// The index rows to write first, and those to remove afterwards.
    pub(crate) ahead: Vec<Write>,
    pub(crate) outdated: Vec<String>,
    /// The entity's own row, and then the ancestor rows to write or delete with it.
    pub(crate) writes: Vec<Write>,
    /// Ancestor rows, without copies, for every entry that the entity has or will have and that
    /// would otherwise be missing or misleading while a commit is being decided.
    pub(crate) pointers: Vec<Write>,
}

impl Store {
    /// A catalogue that knows every index that these rows are in.
    pub(crate) async fn catalogue_for<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a EntityRow>,
    ) -> Result<Arc<Catalogue>> {
        let catalogue = self.catalogue();
        let is_ahead = rows.into_iter().any(|row| row.is_ahead_of(&catalogue));
        if is_ahead && Rule::Generation.holds() {
            self.reload_catalogue().await
        } else {
            Ok(catalogue)
        }
    }

    /// There is no change if the mutation leaves everything as it is.
    pub(crate) fn prepare(
        &self,
        mutation: &Mutation,
        old: EntityRow,
        catalogue: &Catalogue,
    ) -> Result<Option<PreparedMutation>> {
        let applied = mutation.apply(old.stored.as_ref(), catalogue)?;
        let (is_rewritten, generation) =
            (applied.stored != old.stored, catalogue.generation(&old.key.kind()));
        let is_behind = old.meta.generation < generation
            && (old.stored.is_some() || Rule::RewriteAbsent.holds());
        if !(is_rewritten || mutation.is_reindex() && is_behind) {
            return Ok(None);
        }
        let mut meta = old.meta.clone();
        (meta.sequence, meta.generation, meta.stamps) =
            (meta.sequence + 1, generation, BTreeMap::new());
        if is_rewritten {
            meta.remember(self.new_id());
        }
        let shard = names::shard_of(applied.kind, &old.key, self.layout.shards);
        let (ahead, outdated, writes, pointers) = Default::default();
        let mut prepared = PreparedMutation {
            old,
            meta,
            stored: applied.stored.clone(),
            shard,
            ahead,
            outdated,
            writes,
            pointers,
        };

        let own_key = [Entry { index: applied.kind, bytes: mutation.key().as_bytes() }];
        let listed = |stored: &Option<Stored>| &own_key[..usize::from(stored.is_some())];
        prepared.add_global(applied.kind, listed(&prepared.old.stored), listed(&prepared.stored));
        let (before, after): (&Entries, &Entries) =
            (if is_rewritten { &applied.before } else { &applied.after }, &applied.after);
        for index in
            before.iter().chain(after.iter()).map(|entry| entry.index).collect::<BTreeSet<_>>()
        {
            // An index that is being built may not have reached the entity yet.
            let is_listed = prepared.old.meta.stamps.contains_key(&index.id);
            let before: Vec<_> = before.of_index(index).filter(|_| is_listed).collect();
            let after: Vec<_> = after.of_index(index).collect();
            match index.class {
                IndexClass::Ancestor => prepared.add_ancestors(index, &before, &after),
                _ => prepared.add_global(index, &before, &after),
            }
        }
        let mut own = prepared.old.replace(&prepared.meta, prepared.stored.as_ref())?;
        if prepared.stored.is_none() && prepared.old.etag.is_some() && !Rule::Tombstones.holds() {
            own.verb = Verb::Delete(prepared.old.etag.clone());
        }
        prepared.writes.insert(0, own);
        Ok(Some(prepared))
    }

    /// Writes the index rows of these changes. It returns false if they were prepared under a
    /// catalogue that is out of date, and must be prepared again.
    pub(crate) async fn write_ahead(&self, prepared: &[&PreparedMutation]) -> Result<bool> {
        let mut shards = BTreeMap::<_, Vec<_>>::new();
        for mutation in prepared {
            shards
                .entry((&mutation.shard, mutation.meta.generation))
                .or_default()
                .extend_from_slice(&mutation.ahead);
        }
        let mut sending = Vec::new();
        for ((shard, generation), writes) in shards {
            sending.extend(
                pack_each(writes)
                    .into_iter()
                    .map(|batch| self.send_fenced(shard, generation, batch)),
            );
        }
        Ok(try_join_all(sending)
            .await
            .map_err(nothing_changed)?
            .into_iter()
            .all(|is_applied| is_applied))
    }

    async fn send_fenced(
        &self,
        shard: &str,
        generation: u32,
        mut batch: Vec<Write>,
    ) -> Result<bool> {
        let fence = Write::marking(names::fence(generation), Verb::Merge(None), "passed");
        batch.extend(Rule::Fence.holds().then_some(fence));
        if self.send(shard, &batch).await?.is_applied() {
            return Ok(true);
        }
        // Either the fence is ahead of this writer, or whoever changed the catalogue left it behind.
        self.raise_fence(shard.to_owned(), generation).await?;
        self.reload_catalogue().await.map(|_| false)
    }
}

impl PreparedMutation {
    fn add_global(&mut self, index: IndexRef, before: &[Entry<'_>], after: &[Entry<'_>]) {
        let old_stamp = self.old.meta.stamps.get(&index.id).copied().unwrap_or_default();
        let stamp =
            if before == after || !Rule::Stamps.holds() { old_stamp } else { self.meta.sequence };
        if !after.is_empty() {
            self.meta.stamps.insert(index.id, stamp);
        }
        if before != after {
            let is_kept = |entry: &&Entry<'_>| stamp == old_stamp && after.contains(entry);
            self.outdated.extend(
                before
                    .iter()
                    .filter(|it| !is_kept(it))
                    .flat_map(|it| global_rows(*it, old_stamp))
                    .map(|it| it.key),
            );
            self.ahead.extend(after.iter().flat_map(|entry| global_rows(*entry, stamp)));
        }
    }

    fn add_ancestors(&mut self, index: IndexRef, before: &[Entry<'_>], after: &[Entry<'_>]) {
        if !after.is_empty() {
            self.meta.stamps.insert(index.id, self.meta.sequence);
        }
        let copy = |stored: &Option<Stored>, entries: &[_]| {
            let small = stored
                .as_ref()
                .filter(|it| it.as_bytes().len() * entries.len() <= MAX_COPIED_BYTES);
            small.map(|stored| Bytes::copy_from_slice(stored.as_bytes()))
        };
        let (old_copy, new_copy) = (copy(&self.old.stored, before), copy(&self.stored, after));
        let row = |entry: &Entry<'_>, verb, data| {
            let (key, name) =
                names::row(&names::entries(index, Direction::Ascending), entry.bytes, None);
            Write { key, verb, cells: Cells { name, data, ..Cells::default() } }
        };
        for entry in after {
            let is_new = before.binary_search(entry).is_err();
            if is_new || old_copy != new_copy {
                self.writes.push(row(entry, Verb::Upsert, new_copy.clone()));
            }
            self.pointers.extend(is_new.then(|| row(entry, Verb::Upsert, None)));
        }
        for entry in before {
            let is_gone = after.binary_search(entry).is_err();
            self.writes.extend(is_gone.then(|| row(entry, Verb::Delete(None), None)));
            self.pointers.extend(old_copy.is_some().then(|| row(entry, Verb::Upsert, None)));
        }
    }
}

/// The service reads only upwards, so an entry of a built-in index has a row for each direction.
fn global_rows(entry: Entry<'_>, stamp: u64) -> impl Iterator<Item = Write> {
    let mirrored = || {
        (
            Direction::Descending,
            EntryParts::new(entry.bytes, Direction::Ascending).mirrored().collect(),
        )
    };
    let directions = [(Direction::Ascending, entry.bytes.to_vec())].into_iter();
    directions.chain((entry.index.class == IndexClass::BuiltIn).then(mirrored)).map(
        move |(direction, bytes)| {
            let (key, name) =
                names::row(&names::entries(entry.index, direction), &bytes, Some(stamp));
            Write { key, verb: Verb::Upsert, cells: Cells { name, ..Cells::default() } }
        },
    )
}
