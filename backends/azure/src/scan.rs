//! Reading a range of an index: one partition under an ancestor, and otherwise each shard.

use bytes::Bytes;
use futures_util::future::try_join_all;
use kinstore_core::backend::{self, CutScan, IndexClass, IndexRef, Rows, Scan, Stored};
use kinstore_core::{AnyKey, Result};

use crate::catalogue::index_dropped;
use crate::entity::{EntityRow, Undecided};
use crate::names::{self, CUT};
use crate::service::{Row, Span};
use crate::store::{Store, corrupt};

/// The most entities, of up to a megabyte each, that one page is asked for.
const ENTITY_PAGE: usize = 128;

/// The key or the entry that a row is named after.
pub(crate) fn bytes_of(row: &Row) -> Result<Bytes> {
    row.cells
        .name
        .clone()
        .or_else(|| names::bytes_of(&row.key).map(Bytes::from))
        .ok_or_else(corrupt)
}

impl Store {
    pub(crate) async fn scan_index(&self, scan: Scan<'_>, undecided: Undecided) -> Result<Rows> {
        let catalogue = self.catalogue();
        let kind = catalogue
            .indexes()
            .find(|(_, index)| *index == scan.index)
            .ok_or_else(index_dropped)?
            .0;
        let prefix = names::entries(scan.index, scan.direction);
        let rows = match (scan.index.class, scan.ancestor) {
            (IndexClass::Keys, Some(ancestor)) => {
                self.scan_entities(scan, kind, ancestor, undecided).await
            }
            (IndexClass::Ancestor, Some(ancestor)) => {
                entries(scan, self.read_range(names::group(ancestor), &prefix, scan).await?)
            }
            (IndexClass::Ancestor, None) => Err(corrupt()),
            _ => {
                self.scan_shards(scan, catalogue.keys_of(kind).ok_or_else(corrupt)?, &prefix).await
            }
        }?;
        self.check_not_dropped(scan.index).await.map(|()| rows)
    }

    async fn scan_shards(&self, scan: Scan<'_>, kind: IndexRef, prefix: &str) -> Result<Rows> {
        let shards = (0..self.layout.shards)
            .map(|shard| self.read_range(names::shard(kind, shard), prefix, scan));
        let shards = try_join_all(shards).await?;
        // Past the end of a shard that has more, the others' rows might not come next.
        let horizon = shards
            .iter()
            .filter(|it| it.more)
            .filter_map(|it| it.rows.last())
            .map(|(entry, _)| entry)
            .min()
            .cloned();
        let mut rows: Vec<_> = shards.into_iter().flat_map(|shard| shard.rows).collect();
        rows.retain(|(entry, _)| horizon.as_ref().is_none_or(|horizon| entry <= horizon));
        rows.sort_by(|(a, _), (b, _)| a.cmp(b));
        entries(scan, Read { rows, more: horizon.is_some() })
    }

    /// The entities under an ancestor lie together in its partition, among their tombstones.
    async fn scan_entities(
        &self,
        scan: Scan<'_>,
        kind: &str,
        ancestor: &AnyKey,
        undecided: Undecided,
    ) -> Result<Rows> {
        let (prefix, mut start, mut limit) =
            (names::entities(kind), scan.start.to_vec(), scan.limit.min(ENTITY_PAGE));
        loop {
            let read = self
                .read_range(names::group(ancestor), &prefix, Scan { start: &start, limit, ..scan })
                .await?;
            start = read.rows.last().map_or(start, |(key, _)| [key, &[0][..]].concat());
            let resolve = async |(key, row): (Bytes, Row)| {
                let row = self
                    .resolve(EntityRow::parse(AnyKey::from_bytes(&key)?, row)?, undecided)
                    .await?;
                Ok::<_, kinstore_core::Error>(row.stored.map(|stored| (key, stored)))
            };
            let mut resolving = Vec::new();
            for row in read.rows {
                resolving.push(resolve(row));
            }
            let mut rows = Rows::default();
            rows.set_more(read.more);
            for (key, stored) in try_join_all(resolving).await?.into_iter().flatten() {
                rows.push(backend::Row {
                    entry: &key[scan.shared..],
                    stored: Some(stored.borrowed()),
                });
            }
            if !rows.is_empty() || !read.more {
                return Ok(rows);
            }
            limit = (limit * 4).min(ENTITY_PAGE);
        }
    }

    /// Reads until it has `limit` rows and all that share the last one's cut, or the range ends.
    async fn read_range(&self, partition: String, prefix: &str, scan: Scan<'_>) -> Result<Read> {
        let span = Span { partition, keys: names::range(prefix, scan.start..scan.end) };
        if span.keys.is_empty() {
            return Ok(Read { rows: Vec::new(), more: false });
        }
        let mut cut_scan = CutScan::new(scan, CUT);
        let mut resume = None;
        while let Some(wanted) = cut_scan.wanted() {
            let page = self.page(Some(&span), wanted, resume).await?;
            let rows = page.rows.into_iter().map(|row| Ok((bytes_of(&row)?, row)));
            cut_scan.add_page(rows.collect::<Result<Vec<_>>>()?, page.resume.is_some());
            resume = page.resume;
        }
        let (rows, more) = cut_scan.finish();
        Ok(Read { rows, more })
    }
}

/// Rows in the order of their bytes.
struct Read {
    rows: Vec<(Bytes, Row)>,
    more: bool,
}

fn entries(scan: Scan<'_>, read: Read) -> Result<Rows> {
    let mut rows = Rows::default();
    rows.set_more(read.more);
    for (entry, row) in &read.rows {
        let stored = row.cells.data.as_deref().map(Stored::from_bytes).transpose()?;
        rows.push(backend::Row { entry: &entry[scan.shared..], stored });
    }
    Ok(rows)
}
