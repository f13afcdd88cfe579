//! Reading a whole index or a whole kind, across namespaces, a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Rows, Scan, View};
use crate::catalogue::IndexRef;
use crate::values::{AnyKey, Direction, Result, Stored};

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
        let (end, limit) = (&self.end, if entities { 128 } else { 1_000 });
        let scan = Scan { direction, end, limit, entities, ..Scan::first(index, &start) };
        let found = view.scan(scan).await?;
        self.from = found.last_before_more().map(|last| [last.entry, &[0]].concat());
        Ok(Some(found))
    }
}

/// How many entities a kind has. Where a view is not exact, it may have fewer.
pub(crate) async fn count(view: &dyn View, keys: IndexRef) -> Result<u64> {
    let (mut scan, mut count) = (IndexScan::new(keys, Direction::Ascending, false), 0);
    while let Some(rows) = scan.next(view).await? {
        count += rows.len() as u64;
    }
    Ok(count)
}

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
            all.len() < 1_000
                && all.iter().map(|(_, it)| it.as_bytes().len()).sum::<usize>() < 1 << 20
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
        let stored =
            match rows.into_iter().map(|row| row.stored.map(|it| Some(it.to_shared()))).collect() {
                Some(carried) => carried,
                None => self.view.get_many(&keys).await?,
            };
        Ok(Some(
            keys.into_iter().zip(stored).filter_map(|(key, stored)| Some((key, stored?))).collect(),
        ))
    }
}
