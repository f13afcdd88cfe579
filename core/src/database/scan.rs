//! Reading a whole index or a whole kind, across namespaces, a batch at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::backend::{BATCH_BYTES, Rows, Scan, View};
use crate::catalogue::IndexRef;
use crate::values::{AnyKey, Direction, Error, Result, Stored};

/// How many rows one scan asks for, without their entities and with them.
const ENTRY_BATCH: usize = 1_000;
const ENTITY_BATCH: usize = 128;
/// About how many small entities are worth a commit of their own.
const COMMIT_ENTITIES: usize = 1_000;

/// The entries of an index. Each batch may be read through another view.
pub(crate) struct IndexScan {
    index: IndexRef,
    direction: Direction,
    entities: bool,
    limit: usize,
    /// The least entry that has not been read. It is `None` once the scan has ended.
    pub(crate) from: Option<Vec<u8>>,
    end: Vec<u8>,
}

impl IndexScan {
    pub(crate) fn new(index: IndexRef, direction: Direction, entities: bool) -> Self {
        let limit = if entities { ENTITY_BATCH } else { ENTRY_BATCH };
        Self { index, direction, entities, limit, from: Some(Vec::new()), end: vec![0xff] }
    }

    /// An ascending scan that reads no entities.
    pub(crate) fn of_entries(index: IndexRef) -> Self {
        Self::new(index, Direction::Ascending, false)
    }

    /// Asks for at most this many rows at a time.
    pub(crate) fn in_batches_of(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Keeps to a range of entries.
    pub(crate) fn within(self, Range { start, end }: Range<Vec<u8>>) -> Self {
        Self { from: Some(start), end, ..self }
    }

    pub(crate) async fn next(&mut self, view: &dyn View) -> Result<Option<Rows>> {
        let Some(start) = self.from.take() else { return Ok(None) };
        let Self { index, direction, entities, limit, .. } = *self;
        let scan =
            Scan { direction, end: &self.end, limit, entities, ..Scan::first(index, &start) };
        let found = view.scan(scan).await?;
        self.from = found.last_before_more().map(|last| [last.entry, &[0]].concat());
        Ok(Some(found))
    }

    /// The next batch of a kind's index of keys, whose entries are the keys themselves.
    pub(crate) async fn next_keys(&mut self, view: &dyn View) -> Result<Option<Vec<AnyKey>>> {
        let Some(rows) = self.next(view).await? else { return Ok(None) };
        Ok(Some(rows.iter().map(|row| AnyKey::from_stored(row.entry)).collect()))
    }
}

/// How many entities a kind has. Stray entries count too, if the backend has any.
pub(crate) async fn count(view: &dyn View, keys: IndexRef) -> Result<u64> {
    let mut scan = IndexScan::of_entries(keys);
    let mut count = 0;
    while let Some(rows) = scan.next(view).await? {
        count += rows.len() as u64;
    }
    Ok(count)
}

/// The entities of the first keys: at least one, and then as many as come to about `enough_bytes`.
pub(super) async fn get_first(
    view: &dyn View,
    keys: &[AnyKey],
    enough_bytes: usize,
) -> Result<Vec<Option<Stored>>> {
    let found = view.get_many(keys, enough_bytes).await?;
    if found.len() > keys.len() || (found.is_empty() && !keys.is_empty()) {
        return Err(Error::corrupt("the backend's answer to a batch of gets"));
    }
    Ok(found)
}

/// The entities of some keys, one at a time. They are read about [`BATCH_BYTES`] ahead.
pub(crate) struct Gets<'a> {
    view: &'a dyn View,
    unread: &'a [AnyKey],
    read: VecDeque<Option<Stored>>,
}

impl<'a> Gets<'a> {
    pub(crate) fn new(view: &'a dyn View, keys: &'a [AnyKey]) -> Self {
        Self { view, unread: keys, read: VecDeque::new() }
    }

    /// The entity of the next key, if that has one. Call it once for each key.
    pub(crate) async fn next(&mut self) -> Result<Option<Stored>> {
        if self.read.is_empty() {
            self.read = get_first(self.view, self.unread, BATCH_BYTES).await?.into();
            self.unread = &self.unread[self.read.len()..];
        }
        Ok(self.read.pop_front().flatten())
    }
}

/// The entities of a kind, in key order and about [`BATCH_BYTES`] at a time.
pub(crate) struct EntityScan {
    view: Arc<dyn View>,
    keys: IndexScan,
    /// Keys that a scan gave without their entities, and that have not been read yet.
    unread: Vec<AnyKey>,
}

impl EntityScan {
    pub(crate) fn new(view: Arc<dyn View>, keys: IndexRef) -> Self {
        Self { view, keys: IndexScan::new(keys, Direction::Ascending, true), unread: Vec::new() }
    }

    /// Several batches, as many as are worth a commit.
    pub(crate) async fn next_for_commit(&mut self) -> Result<Option<Vec<(AnyKey, Stored)>>> {
        let Some(mut all) = self.next().await? else { return Ok(None) };
        let is_small = |all: &[(_, Stored)]| {
            let bytes: usize = all.iter().map(|(_, stored)| stored.as_bytes().len()).sum();
            all.len() < COMMIT_ENTITIES && bytes < BATCH_BYTES
        };
        while is_small(&all)
            && let Some(more) = self.next().await?
        {
            all.extend(more);
        }
        Ok(Some(all))
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<(AnyKey, Stored)>>> {
        if self.unread.is_empty() {
            let Some(rows) = self.keys.next(&*self.view).await? else { return Ok(None) };
            let mut rows = Vec::from_iter(rows.iter());
            rows.dedup_by(|a, b| a.entry == b.entry);
            for row in &rows {
                self.unread.push(AnyKey::from_bytes(row.entry)?);
            }
            if rows.iter().all(|row| row.stored.is_some()) {
                let entities = rows.iter().map(|row| row.stored.map(Stored::to_shared)).collect();
                return Ok(Some(self.pair_with_keys(entities)));
            }
        }
        let entities = get_first(&*self.view, &self.unread, BATCH_BYTES).await?;
        Ok(Some(self.pair_with_keys(entities)))
    }

    /// Takes the first unread keys, whose entities these are. A stray entry has no entity.
    fn pair_with_keys(&mut self, entities: Vec<Option<Stored>>) -> Vec<(AnyKey, Stored)> {
        let keys = self.unread.drain(..entities.len());
        keys.zip(entities).filter_map(|(key, stored)| Some((key, stored?))).collect()
    }
}
