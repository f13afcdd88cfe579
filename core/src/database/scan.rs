//! Reading a whole index or a whole kind, across namespaces, a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Rows, Scan, View};
use crate::catalogue::IndexRef;
use crate::values::{AnyKey, Direction, Result, Stored};

/// How many rows one scan asks for, without their entities and with them.
const ENTRY_BATCH: usize = 1_000;
const ENTITY_BATCH: usize = 128;
/// About how much is worth a commit of its own.
const COMMIT_ENTITIES: usize = 1_000;
const COMMIT_BYTES: usize = 1 << 20;

/// The entries of an index. Each batch may be read through another view.
pub(crate) struct IndexScan {
    index: IndexRef,
    direction: Direction,
    entities: bool,
    /// The least entry that has not been read, until the end.
    pub(crate) from: Option<Vec<u8>>,
    end: Vec<u8>,
}

impl IndexScan {
    pub(crate) fn new(index: IndexRef, direction: Direction, entities: bool) -> Self {
        Self { index, direction, entities, from: Some(Vec::new()), end: vec![0xff] }
    }

    /// Keeps to a range of entries.
    pub(crate) fn within(self, Range { start, end }: Range<Vec<u8>>) -> Self {
        Self { from: Some(start), end, ..self }
    }

    pub(crate) async fn next(&mut self, view: &dyn View) -> Result<Option<Rows>> {
        let Some(start) = self.from.take() else { return Ok(None) };
        let Self { index, direction, entities, .. } = *self;
        let limit = if entities { ENTITY_BATCH } else { ENTRY_BATCH };
        let scan =
            Scan { direction, end: &self.end, limit, entities, ..Scan::first(index, &start) };
        let found = view.scan(scan).await?;
        self.from = found.last_before_more().map(|last| [last.entry, &[0]].concat());
        Ok(Some(found))
    }
}

/// How many entities a kind has. Stray entries count too, if the backend has any.
pub(crate) async fn count(view: &dyn View, keys: IndexRef) -> Result<u64> {
    let mut scan = IndexScan::new(keys, Direction::Ascending, false);
    let mut count = 0;
    while let Some(rows) = scan.next(view).await? {
        count += rows.len() as u64;
    }
    Ok(count)
}

/// The entities of a kind, in key order.
pub(crate) struct EntityScan {
    view: Arc<dyn View>,
    keys: IndexScan,
}

impl EntityScan {
    pub(crate) fn new(view: Arc<dyn View>, keys: IndexRef) -> Self {
        Self { view, keys: IndexScan::new(keys, Direction::Ascending, true) }
    }

    /// Several batches, as many as are worth a commit.
    pub(crate) async fn many(&mut self) -> Result<Option<Vec<(AnyKey, Stored)>>> {
        let Some(mut all) = self.next().await? else { return Ok(None) };
        let is_small = |all: &[(_, Stored)]| {
            let bytes: usize = all.iter().map(|(_, stored)| stored.as_bytes().len()).sum();
            all.len() < COMMIT_ENTITIES && bytes < COMMIT_BYTES
        };
        while is_small(&all)
            && let Some(more) = self.next().await?
        {
            all.extend(more);
        }
        Ok(Some(all))
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<(AnyKey, Stored)>>> {
        let Some(rows) = self.keys.next(&*self.view).await? else { return Ok(None) };
        let mut rows = Vec::from_iter(rows.iter());
        rows.dedup_by(|a, b| a.entry == b.entry);
        let keys =
            rows.iter().map(|row| AnyKey::from_bytes(row.entry)).collect::<Result<Vec<_>>>()?;
        let entities = if rows.iter().all(|row| row.stored.is_some()) {
            rows.iter().map(|row| row.stored.map(Stored::to_shared)).collect()
        } else {
            self.view.get_many(&keys, usize::MAX).await?
        };
        // A stray entry has no entity.
        let found = keys.into_iter().zip(entities).filter_map(|(key, stored)| Some((key, stored?)));
        Ok(Some(found.collect()))
    }
}
