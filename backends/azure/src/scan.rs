//! Reading a range of an index: one partition under an ancestor, and otherwise each shard.

use bytes::Bytes;
use futures_util::future::try_join_all;
use kinstore_core::backend::{self, IndexClass, IndexRef, LongKeyScan, Rows, Scan, Stored};
use kinstore_core::{AnyKey, Result};

use crate::catalogue::index_dropped;
use crate::entity::{EntityRow, Undecided};
use crate::names::{self, CUT};
use crate::service::{Row, Span};
use crate::sizes::PAGE_BYTES;
use crate::store::{Store, corrupt};

/// The most entities, of up to a megabyte each, that one page is asked for.
const ENTITY_PAGE: usize = 128;

/// The key or the entry that a row is named after.
pub(crate) fn bytes_of(row: &Row) -> Result<Bytes> {
    match &row.cells.name {
        Some(name) => Ok(name.clone()),
        None => names::bytes_of(&row.key).map(Bytes::from).ok_or_else(corrupt),
    }
}

/// The key of the entity that a row holds, whether the row is its own or a commit has staged it.
pub(crate) fn key_of(row: &Row) -> Result<AnyKey> {
    AnyKey::from_bytes(&bytes_of(row)?)
}

impl Store {
    pub(crate) async fn scan_index(&self, scan: Scan<'_>, undecided: Undecided) -> Result<Rows> {
        let catalogue = self.catalogue();
        let (kind, _) = catalogue.index(scan.index.id).ok_or_else(index_dropped)?;
        let prefix = names::entries(scan.index, scan.direction);
        let rows = match (scan.index.class, scan.ancestor) {
            (IndexClass::Keys, Some(ancestor)) => {
                self.scan_entities(scan, kind, ancestor, undecided).await?
            }
            (IndexClass::Ancestor, Some(ancestor)) => {
                let read = self.read_range(names::group(ancestor), &prefix, scan).await?;
                entries(scan, read)?
            }
            (IndexClass::Ancestor, None) => return Err(corrupt()),
            _ => {
                let key_index = catalogue.keys_of(kind).ok_or_else(corrupt)?;
                self.scan_shards(scan, key_index, &prefix).await?
            }
        };
        self.check_not_dropped(scan.index).await?;
        Ok(rows)
    }

    /// Reads the range in every shard, and merges the rows.
    async fn scan_shards(&self, scan: Scan<'_>, kind: IndexRef, prefix: &str) -> Result<Rows> {
        let reading = (0..self.layout.shards)
            .map(|shard| self.read_range(names::shard(kind, shard), prefix, scan));
        let shards = try_join_all(reading).await?;
        // A shard's unread rows may sort before rows that other shards gave. So the merged rows
        // are complete only up to the earliest point at which an unfinished shard stopped.
        let unfinished = shards.iter().filter(|shard| shard.more);
        let last_rows = unfinished.filter_map(|shard| shard.rows.last());
        let complete_to = last_rows.map(|(entry, _)| entry).min().cloned();

        let mut rows: Vec<_> = shards.into_iter().flat_map(|shard| shard.rows).collect();
        if let Some(complete_to) = &complete_to {
            rows.retain(|(entry, _)| entry <= complete_to);
        }
        rows.sort_by(|(a, _), (b, _)| a.cmp(b));
        entries(scan, Read { rows, more: complete_to.is_some() })
    }

    /// The entities under an ancestor lie together in its partition, among their tombstones. This
    /// reads ever larger pages until it finds an entity, or the range ends.
    async fn scan_entities(
        &self,
        scan: Scan<'_>,
        kind: &str,
        ancestor: &AnyKey,
        undecided: Undecided,
    ) -> Result<Rows> {
        let prefix = names::entities(kind);
        let mut start = scan.start.to_vec();
        let most = self.sizes.page_limit(kind).min(ENTITY_PAGE);
        let mut limit = scan.limit.min(most);
        loop {
            let rest = Scan { start: &start, limit, ..scan };
            let read = self.read_range(names::group(ancestor), &prefix, rest).await?;
            if let Some((last_key, _)) = read.rows.last() {
                start = [last_key, &[0][..]].concat();
            }
            let mut resolving = Vec::new();
            for (key, row) in read.rows {
                resolving.push(self.resolve_scanned(key, row, undecided));
            }
            let mut rows = Rows::default();
            rows.set_more(read.more);
            for (key, entity) in try_join_all(resolving).await? {
                self.sizes.note(&entity);
                if rows.as_bytes().len() >= PAGE_BYTES {
                    rows.set_more(true);
                } else if let Some(stored) = entity.stored {
                    let entry = &key[scan.shared..];
                    rows.push(backend::Row { entry, stored: Some(stored.borrowed()) });
                }
            }
            if !rows.is_empty() || !read.more {
                return Ok(rows);
            }
            limit = (limit * 4).min(most);
        }
    }

    async fn resolve_scanned(
        &self,
        key: Bytes,
        row: Row,
        undecided: Undecided,
    ) -> Result<(Bytes, EntityRow)> {
        let entity = EntityRow::parse(AnyKey::from_bytes(&key)?, row)?;
        let entity = self.resolve(entity, undecided).await?;
        Ok((key, entity))
    }

    /// Reads until it has `limit` rows and all that share the last one's cut, or the range ends.
    async fn read_range(&self, partition: String, prefix: &str, scan: Scan<'_>) -> Result<Read> {
        let span = Span { partition, keys: names::range(prefix, scan.start..scan.end) };
        if span.keys.is_empty() {
            return Ok(Read { rows: Vec::new(), more: false });
        }
        let mut long_key_scan = LongKeyScan::new(scan, CUT);
        let mut resume = None;
        while let Some(wanted) = long_key_scan.wanted() {
            let page = self.page(Some(&span), wanted, resume).await?;
            let mut rows = Vec::new();
            for row in page.rows {
                rows.push((bytes_of(&row)?, row));
            }
            long_key_scan.add_page(rows, page.resume.is_some());
            resume = page.resume;
        }
        let (rows, more) = long_key_scan.finish();
        Ok(Read { rows, more })
    }
}

/// Rows, each with the key or entry that it is named after, in the order of those bytes.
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
